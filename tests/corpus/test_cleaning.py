import json
import re
from collections import Counter

import pytest

from tests.corpora import epoch, sentences, texts, write
from tests.labelled import squad
from unicoder import UserError
from unicoder.trainer.corpus.misalignment import without_slips
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.formats.readers import Source

EN, RU = sentences("en", 100), sentences("ru", 100)
FAULTS = {
    "empty": ("one side empty", "alone", ""),
    "duplicates": ("a duplicate pair", EN[0].upper(), RU[0]),
    "identical": ("both sides the same", "Paris", "paris"),
    "ratio": ("one side far longer", "Yes.", "да " * 30),
}


@pytest.fixture
def prepare(cli, tmp_path):
    def run(files, *flags):
        corpus = write(tmp_path / "corpus", files)
        flags = "--out", tmp_path / "data", "--workers", 1, "--json", *flags
        code, shown, said = cli("prepare", corpus, *flags)
        assert code == 0, said
        return json.loads(shown)

    return run


@pytest.mark.parametrize("kept", ["", *FAULTS])
def test_each_rule_is_counted_and_can_be_turned_off(prepare, kept):
    rows = [*zip(EN, RU, strict=True), *(fault[1:] for fault in FAULTS.values())]
    files = {"a.en-ru.tsv": map("\t".join, rows[:50]), "b.en-ru.tsv": map("\t".join, rows[50:])}
    (group,) = prepare(files, "--keep", kept)["groups"]
    reasons = {reason: 1 for rule, (reason, *_) in FAULTS.items() if rule != kept}
    assert group["dropped"] == reasons | {"held out, or shares a sentence with a held-out line": 5}
    assert group["sentences"] == 95 + bool(kept)


def test_a_script_that_is_always_shorter_is_not_a_bad_ratio(prepare):
    long = sentences("en", 50, words=(30, 40))
    short = ["".join(chr(0x4E00 + int(w, 36) % 999) for w in line.split()[::2]) for line in long]
    (group,) = prepare({"a.en-zh.en": long, "a.en-zh.zh": short})["groups"]
    assert group["sentences"] + group["held_out_sentences"] == 50


def test_paragraphs_are_split_unless_kept_and_the_report_counts_by_language(prepare):
    files = {"mono/en/a": ["It rains. We stay in."], "mono/zh/a": ["下雨了。我们在家。"]}
    assert [row["sentences"] for row in prepare(files)["by_language"].values()] == [2, 2]
    report = prepare(files, "--keep", "paragraphs")
    english = report["by_language"]["en"]
    assert (english["sentences"], english["unknown_percent"]) == (1, 0)
    assert english["tokens_a_word"] == (report["groups"][0]["tokens"] - 1) / 5


def test_test_sentences_are_removed_and_counted(prepare, tmp_path):
    tests = {"a.txt": [f'<seg id="1">{EN[1].upper()}</seg>'], "b.tsv": [f"ru\t{RU[2]}\tneutral"],
             "c.csv": [f'1,"{EN[3]}"'],
             "d.json": squad({"A cat. In a test.": ["A"]}), "e.train.txt": [EN[4]]}  # fmt: skip
    files = {"a.en-ru.en": EN, "a.en-ru.ru": RU, "mono/en/a": ["Before. In a test. After."]}
    groups = prepare(files, "--exclude", write(tmp_path / "tests", tests))["groups"]
    assert [group["dropped"]["in an excluded set"] for group in groups] == [1, 3]
    dataset = Dataset(str(tmp_path / "data"))
    examples = epoch(dataset, "tlm") + epoch(dataset, "tlm", split="held_out")
    assert set(EN) - {text for e in examples for _, text in texts(dataset, e)} == set(EN[1:4])


def test_a_pair_goes_if_any_of_its_sentences_is_tested_on(prepare, tmp_path):
    tests = write(tmp_path, {"a.json": ['[{"text": "Heading\\nThe cat sat on the mat."}]']})
    files = {"a.en-ru.en": [*EN, "It rained. The cat sat on the mat."], "a.en-ru.ru": [*RU, RU[0]]}
    (group,) = prepare(files, "--exclude", tests / "a.json")["groups"]
    assert group["dropped"]["in an excluded set"] == 1


def test_a_long_document_gives_no_more_than_its_share_to_be_held_out(prepare):
    (group,) = prepare({"documents/a.en-ru.en": EN * 3, "documents/a.en-ru.ru": RU * 3})["groups"]
    assert group["held_out_sentences"] == 15


def slips(first, second):
    rows = list(zip(first, second, strict=False))
    try:
        assert list(without_slips(Source("parallel", (), "", ("a", "b")), rows, Counter())) == rows
    except UserError as error:
        return [int(re.search(r"near line (\d+)", str(error))[1])]
    return []


@pytest.mark.parametrize("line", [1, 70, 250, 385, 950])
def test_a_slip_is_refused_with_its_place(line):
    first, second = (sentences(language, 1000, words=(2, 30)) for language in ("en", "ru"))
    assert slips(first, second) == []
    for sides in (
        (first, second[: line - 1] + second[line:]),
        (first[: line - 1] + first[line:], second),
    ):
        assert slips(*sides) == [pytest.approx(line, abs=3)]
