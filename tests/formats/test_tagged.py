"""Tagged words and answer spans, in each form that people have them in."""

import json

import conllu
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.scheme import IOB1, IOB2, IOBES, Entities

from tests.corpora import write
from tests.labelled import squad
from unicoder.errors import UserError
from unicoder.trainer.formats import tag_schemes
from unicoder.trainer.formats.labelled_folder import read_folder
from unicoder.trainer.formats.questions import question_items
from unicoder.trainer.formats.squad import answer_place
from unicoder.trainer.formats.tagged import tagged_items

WORDS = ["Ada", "King", "Bob", "saw", "#", "Rome"]
SCHEMES = {
    "IOB2": "B-PER I-PER B-PER O O B-LOC",
    "IOB1": "I-PER I-PER B-PER O O I-LOC",
    "BIOES": "B-PER E-PER S-PER O O S-LOC",
    "BILOU": "B-PER L-PER U-PER O O U-LOC",
}
LAYOUTS = {
    "two columns": "{word} {tag}",
    "tabs": "{word}\t{tag}\t",
    "CoNLL-2003": "{word} NN I-NP {tag}",
    "Universal NER": "{number}\t{word}\t{tag}\t-\tannotator",
}
TREEBANK = """# text = Vámonos al mar
1-2\tVámonos\t_\t_\t_\t_\t_\t_\t_\t_
1\tVamos\tir\tVERB\t_\t_\t0\troot\t_\t_
2\tnos\tnos\tPRON\t_\t_\t1\tobj\t_\t_
2.1\tgo\t_\tVERB\t_\t_\t_\t_\t_\t_
3\t10 000\t_\tNUM\t_\t_\t1\tobl\t_\t_

"""


def read(tmp_path, lines, columns=()):
    items, _ = tagged_items(write(tmp_path, {"train.txt": lines}) / "train.txt", columns)
    return [(item.first.split("\t"), item.label) for item in items]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_and_scheme_gives_the_same_sentences(tmp_path, layout, scheme):
    rows = enumerate(zip(WORDS, SCHEMES[scheme].split(), strict=True), 1)
    lines = [LAYOUTS[layout].format(number=n, word=word, tag=tag) for n, (word, tag) in rows]
    opening = ["-DOCSTART- -X- -X- O", "", "# sent_id = 1"]
    assert read(tmp_path, [*opening, *lines, "", " ", *lines]) == [(WORDS, SCHEMES["IOB2"])] * 2


def test_records(tmp_path):
    record = {"id": 1, "tokens": WORDS, "ner_tags": SCHEMES["BIOES"].split()}
    assert read(tmp_path, [json.dumps(record)]) == [(WORDS, SCHEMES["IOB2"])]
    with pytest.raises(UserError, match=r"line 1: 'Ada' has the tag 3; use a name"):
        read(tmp_path, [json.dumps(record | {"ner_tags": [3] * 6})])


def test_a_treebank_gives_the_words_that_conllu_finds(tmp_path):
    words = conllu.parse(TREEBANK)[0].filter(id=lambda number: isinstance(number, int))
    expected = [word["form"] for word in words], " ".join(word["upos"] for word in words)
    assert read(tmp_path, TREEBANK.encode()) == [expected]
    assert (
        read(tmp_path, TREEBANK.replace("\t_\t_\t_\n", "\tx\t_\t_\n").encode(), ["2", "8"])[0][1]
        == "root obj obl"
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a B-PER", "b O", "c I-PER"], "line 3: in IOB2, I-PER follows O"),
        (["a B-PER", "b I-LOC"], "line 2: in IOB2, I-LOC follows B-PER"),
        (["a S-LOC", "b B-PER", "", "c O"], "line 2: in BIOES, B-PER is not closed"),
        (["a O", "b O", "c PER"], "line 3: the tag 'PER' is neither O nor"),
        (["a O", "b O", "c"], "line 3: 1 column"),
    ],
)
def test_a_wrong_tag_is_named_with_its_line(tmp_path, lines, message):
    with pytest.raises(UserError, match=f"train.txt, {message}"):
        read(tmp_path, lines)


@given(st.lists(st.tuples(st.sampled_from(["", "A", "B"]), st.integers(1, 3)), min_size=1))
def test_each_scheme_marks_the_entities_that_seqeval_finds_in_it(runs):
    written = {IOB1: [], IOB2: [], IOBES: []}
    for (before, _), (kind, size) in zip([("", 0), *runs], runs, strict=False):
        first = "B" if before == kind else "I"
        letters = (
            first + "I" * (size - 1),
            "B" + "I" * (size - 1),
            f"B{'I' * (size - 2)}E" if size > 1 else "S",
        )
        for tags, own in zip(written.values(), letters, strict=True):
            tags += [f"{letter}-{kind}" if kind else "O" for letter in own]
    expected = [(e.tag, e.start, e.end) for e in Entities([written[IOB2]], IOB2).entities[0]]
    for tags in written.values():
        assert not list(tag_schemes.faults(tags, tag_schemes.scheme_of([tags])))
        assert tag_schemes.entities(tag_schemes.as_iob2(tags)) == expected


def questions(tmp_path, **change):
    content = json.loads(squad({"A cat and a dog.": ["cat", "dog"]}))
    content["data"][0]["paragraphs"][0]["qas"][1] |= change
    (tmp_path / "q.json").write_text(json.dumps(content, indent=1))
    return question_items(tmp_path / "q.json")


def test_an_answer_that_is_not_at_its_offset_is_named_with_its_line(tmp_path):
    items, (warning,) = questions(tmp_path, answers=[{"text": "dog", "answer_start": 3}])
    line = (tmp_path / "q.json").read_text().partition("q0-1")[0].count("\n") + 1
    assert f"q.json, line {line}, question q0-1: the answer 'dog' is at 12, and not at 3" in warning
    assert [json.loads(item.label) for item in items] == [[[2, "cat"]], [[12, "dog"]]]
    with pytest.raises(UserError, match=f"line {line}, .*'fox' is not in its passage"):
        questions(tmp_path, answers=[{"text": "fox", "answer_start": 3}])
    assert questions(tmp_path, is_impossible=True)[0][1].label == "[]"
    items, (warning,) = questions(tmp_path, answers=[{"text": "", "answer_start": 0}])
    assert (items[1].label, "the answer is empty" in warning) == ("[]", True)


@pytest.mark.parametrize(
    ("labels", "task", "names", "first"),
    [
        ([f"{n / 7:.2f}" for n in range(1, 40)], "scores", ("score",), "0.14"),
        (["Sport;news", "news", "sport", "sport"], "multilabel", ("news", "sport"), "news;sport"),
        ([[], ["a", "b"], ["b"]], "multilabel", ("a", "b"), ";"),
        (["a;b, c", "a", "b, c"], "multilabel", ("a", "b, c"), "a;b, c"),
        (["[]", "a", "b"], "multilabel", ("a", "b"), ";"),
        (["[other]", "ham", "spam"], "", ("[other]", "ham", "spam"), "[other]"),
        (["1", "1.5", "2"] * 4, "", ("1.5", "1", "2"), "1"),
    ],
)
def test_labels_say_whether_they_are_classes_scores_or_lists(tmp_path, labels, task, names, first):
    rows = [json.dumps({"text": f"text {at}", "label": x}) for at, x in enumerate(labels)]
    found = read_folder(write(tmp_path, {"train.jsonl": rows}), "classify", "en", [], [], print)
    assert (found.task, found.labels, next(iter(found.sets.values()))[0].label) == (
        task,
        names,
        first,
    )


def test_a_word_that_starts_with_a_hash_is_no_comment_and_a_header_is_no_word(tmp_path):
    lines = ["word tag", "# Document ID", "# newdoc", "#NYC B-place", "is O"]
    assert read(tmp_path, lines) == [(["#NYC", "is"], "B-place O")]
    assert read(tmp_path, ["# id = O", "#a=b\tO", "is\tO"]) == [(["#a=b", "is"], "O O")]
    assert read(tmp_path, ["# text = a\tO", "a\tO"]) == [(["a"], "O")]
    assert read(tmp_path, TREEBANK.replace("al mar", "al\tmar").encode())[0][1] == "VERB PRON NUM"


def test_quotes_are_taken_off_only_if_every_cell_has_them(tmp_path):
    expected = [(["Ada", '"'], "B-PER O")]
    assert read(tmp_path, ['"Ada"\t"B-PER"', '""""\t"O"']) == expected
    assert read(tmp_path, ["Ada\tB-PER", '"\tO']) == expected


def test_tags_before_their_words_are_not_taken_for_words(tmp_path):
    lines = [f"NOUN {word}" for word in ("cat", "dog", "owl")]
    with pytest.raises(UserError, match="as in --columns 2,1"):
        read(tmp_path, lines)
    assert read(tmp_path, lines, ["2", "1"]) == [(["cat", "dog", "owl"], "NOUN NOUN NOUN")]


def test_dev_and_test_tags_are_checked_against_the_training_tags(tmp_path):
    files = {"train.txt": ["a B-PER", "b O", "c B-PER", "d B-Per"], "dev.txt": ["a B-PERSON"]}
    said = []
    found = read_folder(write(tmp_path, files), "tag", "en", [], [], said.append)
    assert found.labels == ("B-PER", "O")
    assert any("dev.txt has tags that the training data lacks" in line for line in said)
    with pytest.raises(UserError, match=r"test.txt has tags like 'NOUN'"):
        read_folder(write(tmp_path, {"test.txt": ["a NOUN"]}), "tag", "en", [], [], print)


def test_a_record_for_each_question_reads_as_squad_does(tmp_path):
    items, _ = questions(tmp_path)
    records = [
        {"id": item.id, "question": item.first, "context": item.second}
        | {"answers": {"text": [text], "answer_start": [start]}}
        for item in items
        for start, text in json.loads(item.label)
    ]
    write(tmp_path, {"q.jsonl": list(map(json.dumps, records))})
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "q.parquet")
    assert (
        question_items(tmp_path / "q.jsonl")
        == question_items(tmp_path / "q.parquet")
        == (items, [])
    )


def test_a_file_whose_answers_are_all_empty_has_no_labels(tmp_path):
    items, _ = question_items(write(tmp_path, {"q.json": squad({"A cat.": [""]})}) / "q.json")
    assert [item.label for item in items] == [""]


def test_an_answer_keeps_its_offset_where_its_matches_overlap():
    assert answer_place("in 1000 x", {"text": "00", "answer_start": 5}) == 5


def test_plain_classes_overrules_the_guess(tmp_path):
    write(tmp_path, {"train.tsv": ["text\tlabel", "one\ta;b", "two\ta", "three\tb"]})
    found = read_folder(tmp_path, "classify", "en", [], [], print, plain_classes=True)
    assert (found.task, found.labels) == ("", ("a", "a;b", "b"))
