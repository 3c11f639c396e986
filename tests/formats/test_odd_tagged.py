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


@pytest.mark.parametrize("tags", ["b-per i-per o", "B_PER I_PER O", "B-PER L-PER O"])
def test_an_imported_models_tags_mark_entities_in_any_spelling(tags):
    assert entities(tags.split()) == [("PER", 0, 2)]


def test_the_limits_of_a_table_hold_for_conll_and_squad(tmp_path):
    with pytest.raises(UserError, match="line 1: over 16,384 columns"):
        read(tmp_path, ["a" + " O" * 16_384])
    passage = {"context": "a" * (2**24 + 1), "qas": []}
    (tmp_path / "q.json").write_text(json.dumps({"data": [{"paragraphs": [passage]}]}))
    with pytest.raises(UserError, match="passage 1: longer than 16,777,216 characters"):
        question_items(tmp_path / "q.json")


def test_a_score_too_large_for_a_float_is_refused(tmp_path):
    write(tmp_path, {"train.csv": ["text,label", "good,1.5", "bad,1e999"]})
    with pytest.raises(UserError, match=r"example 2: .* not '1e999'"):
        read_labelled(tmp_path, scores=True)
