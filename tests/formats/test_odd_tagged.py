"""Labelled files that are unusual, unclear or too large: each is read rightly, or refused."""

import json

import pytest

from tests.corpora import write
from tests.formats.test_tagged import LENA, read
from tests.labelled import read_labelled
from unicoder import UserError
from unicoder.trainer.formats.questions import question_items
from unicoder.trainer.formats.tag_schemes import entities

FILES = {
    "indented": ["\tLena\tB-PER", "\tsings\tO", "", "\tOslo\tB-LOC"],
    "titled": ["Export\t", "", "word\ttag", "Lena\tB-PER", "sings\tO", "", "Oslo\tB-LOC"],
    "from R": ["word\ttag", "1\tLena\tB-PER", "2\tsings\tO", "", "3\tOslo\tB-LOC"],
    "tags before parts of speech": ["Lena B-PER NNP", "sings O VBZ", "", "Oslo B-LOC NNP"],
}


@pytest.mark.parametrize("name", FILES)
def test_unusual_columns(tmp_path, name):
    assert read(tmp_path, FILES[name]) == LENA


@pytest.mark.parametrize("header", ["word tag", "word tag tag", "Sentence # word tag"])
def test_a_header_that_does_not_fit_its_columns_is_a_question(tmp_path, header):
    lines = [header, *FILES["tags before parts of speech"]]
    with pytest.raises(UserError, match=r"does not name each of its 3 columns once.*--columns 1,2"):
        read(tmp_path, lines)
    assert read(tmp_path, lines, "12") == LENA


def test_the_header_flag_says_which_lines_of_conll_are_words(tmp_path):
    lines = ["Corpus of 2020", "Wort\tWortart", "Lena\tPROPN"]
    assert read(tmp_path, lines, name="train.tsv", header=2) == [(["Lena"], "PROPN")]
    assert read(tmp_path, ["word pos", "Lena n"], header=0) == [(["word", "Lena"], "pos n")]


def test_a_row_of_one_word_among_rows_of_sentences_is_a_sentence(tmp_path):
    lines = ["words,tags", "Yes,O", "No,O", "Lena sings,B-PER O", "Oslo,B-LOC"]
    assert read(tmp_path, lines, name="train.csv") == [(["Yes"], "O"), (["No"], "O"), *LENA]
    with pytest.raises(UserError, match=r"line 6: expected a list of words and a tag for each"):
        read(tmp_path, [*lines, "Bob sings too,B-PER O"], name="train.csv")


def test_numbers_choose_the_columns_of_a_table_that_has_a_header(tmp_path):
    lines = ["word,pos,ner", "Lena,PROPN,B-PER", "sings,VERB,O"]
    assert read(tmp_path, lines, "12", "train.csv") == [(["Lena", "sings"], "PROPN VERB")]
    with pytest.raises(UserError, match="name yours with --columns"):
        read(tmp_path, lines, "14", "train.csv")


def test_named_columns_may_hold_empty_lists(tmp_path):
    lines = ["a,b", "['Lena' 'sings'],[ 1  0]", "[],[]", "['Oslo'],[2]"]
    assert read(tmp_path, lines, "ab", "train.csv", tag_names="O,B-PER,B-LOC") == LENA


def test_bare_tags_are_classes_if_the_user_says_so(tmp_path):
    assert read(tmp_path, ["Lena PER", "sings O", "well O"], plain_classes=True)[0][1] == "PER O O"


def test_a_span_may_have_any_label_but_none(tmp_path):
    def record(label):
        return [json.dumps({"text": "won 3", "label": [[4, 5, label]]})]

    assert read(tmp_path, record("result")) == [(["won", "3"], "O B-result")]
    with pytest.raises(UserError, match="4 to 5 has no label"):
        read(tmp_path, record(""))


@pytest.mark.parametrize("tags", ["b-per i-per o", "B_PER I_PER O", "B-PER L-PER O"])
def test_an_imported_models_tags_mark_entities_in_any_spelling(tags):
    assert entities(tags.split()) == [("PER", 0, 2)]


def test_the_limits_of_a_table_hold_for_conll_and_squad(tmp_path):
    with pytest.raises(UserError, match="line 1: over 16,384 columns"):
        read(tmp_path, ["a" + " O" * 16_384])
    with pytest.raises(UserError, match="line 1: longer than 16,777,216 characters"):
        read(tmp_path, ["a" * 10**6 + "\tO"] * 17)
    passage = {"context": "a" * (2**24 + 1), "qas": []}
    (tmp_path / "q.json").write_text(json.dumps({"data": [{"paragraphs": [passage]}]}))
    with pytest.raises(UserError, match="passage 1: longer than 16,777,216 characters"):
        question_items(tmp_path / "q.json")


def test_a_score_too_large_for_a_float_is_refused(tmp_path):
    write(tmp_path, {"train.csv": ["text,label", "good,1.5", "bad,1e999"]})
    with pytest.raises(UserError, match=r"example 2: .* not '1e999'"):
        read_labelled(tmp_path, scores=True)


@pytest.mark.parametrize("word", ["", "_"])
def test_tags_whose_words_are_withheld_are_refused(tmp_path, word):
    with pytest.raises(UserError, match="every word is empty"):
        read(tmp_path, ["word,tag", f"{word},B-PER", f"{word},O"], name="train.csv")
