"""A record keeps its number from the file to the output, and a fault is named for its cause."""

import csv
import json
import resource
from xml.etree import ElementTree

import numpy as np
import pytest

import unicoder
from tests.corpora import sentences, write
from unicoder import UserError

X, Y = (sentences(letters, 30, words=(12, 20)) for letters in ("en", "ru"))
WITH_AN_EMPTY_PAIR = {
    "a.txt": [f"{X[0]} ||| {Y[0]}", " ||| ", f"{X[1]} ||| {Y[1]}"],
    "a.tsv": [f"{X[0]}\t{Y[0]}", "", f"{X[1]}\t{Y[1]}"],
    "a.csv": ["fj,ce", f"{X[0]},{Y[0]}", ",", f"{X[1]},{Y[1]}"],
    "a.jsonl": [json.dumps(r) for r in ({"fj": X[0], "ce": Y[0]}, {}, {"fj": X[1], "ce": Y[1]})],
}
WITH_AN_EMPTY_TEXT = {
    "a.txt": [X[0], "", X[1]],
    "a.csv": ["text", X[0], '""', X[1]],
    "a.tsv": ["id\ttext", f"7\t{X[0]}", "\t", f"9\t{X[1]}"],
    "a.jsonl": [json.dumps(record) for record in ({"text": X[0]}, {}, {"text": X[1]})],
    "a.json": [json.dumps([{"text": X[0]}, {"text": None}, {"text": X[1]}])],
}


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


def diagonal(text):
    return " ".join(f"{n}-{n}" for n in range(len(text.split())))


@pytest.mark.parametrize("name", WITH_AN_EMPTY_PAIR)
def test_an_empty_pair_has_no_links_and_scores_0(bilingual, tmp_path, name):
    file = write(tmp_path, WITH_AN_EMPTY_PAIR) / name
    unicoder.align(file, model=bilingual, langs="fj,ce", out=tmp_path / "links.txt")
    assert (tmp_path / "links.txt").read_text().splitlines() == [diagonal(X[0]), "", diagonal(X[1])]
    unicoder.score(file, model=bilingual, langs="fj,ce", out=tmp_path / "scores.csv")
    _, first, empty, last = rows_of(tmp_path / "scores.csv")
    assert (first[1:], empty, last[1:]) == ([X[0], Y[0]], ["0.0", "", ""], [X[1], Y[1]])


@pytest.mark.parametrize("name", WITH_AN_EMPTY_TEXT)
def test_an_empty_text_has_a_row_of_its_own(bilingual, tmp_path, name):
    unicoder.embed(write(tmp_path, WITH_AN_EMPTY_TEXT) / name, model=bilingual, out=tmp_path / "v")
    expected = unicoder.load(bilingual).embed([X[0], "", X[1]])
    np.testing.assert_allclose(np.load(tmp_path / "v"), expected, atol=1e-5)


def test_score_gives_back_the_other_columns_as_they_were(bilingual, tmp_path):
    others = [[f"00{n}", "-1e-5", " two  spaces "] for n in range(3)]
    with (tmp_path / "a.csv").open("w", newline="") as file:
        rows = ([X[n], Y[n], *others[n]] for n in range(3))
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(
            [["fj", "ce", "ID", "score", "Note"], *rows]
        )
    unicoder.score(tmp_path / "a.csv", model=bilingual, out=tmp_path / "out.csv")
    header, *found = rows_of(tmp_path / "out.csv")
    assert header == ["score", "fj", "ce", "ID", "input_score", "Note"]
    assert [row[1:] for row in found] == [[X[n], Y[n], *others[n]] for n in range(3)]


@pytest.mark.parametrize("space", ["\xa0", "\u202f", "\u2007"])
@pytest.mark.parametrize("names", [["a.fj", "a.ce"], ["a.fj-ce.tsv"], ["a.fj-ce.jsonl"]])
def test_a_no_break_space_does_not_part_words(bilingual, tmp_path, space, names):
    (a, b, c, *_), last = X[0].split(), Y[0].split()[2]
    first = f"{a}{space}{b} {c}"
    files = {"a.fj": [first], "a.ce": [last], "a.fj-ce.tsv": [f"{first}\t{last}"]}
    write(tmp_path, files | {"a.fj-ce.jsonl": [json.dumps({"fj": first, "ce": last})]})
    unicoder.align(*(tmp_path / name for name in names), model=bilingual, out=tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_text() == "1-0\n"


def test_the_picture_is_well_formed_whatever_the_words(bilingual, tmp_path):
    write(tmp_path, {"a.fj": [f"{X[0]} a\ufffeb \uffff \x01"], "a.ce": Y[:1]})
    sides, picture = (tmp_path / "a.fj", tmp_path / "a.ce"), tmp_path / "a.svg"
    unicoder.align(*sides, model=bilingual, out=tmp_path / "out.txt", picture=picture)
    assert {*X[0].split(), "a\ufffdb"} <= set(ElementTree.parse(picture).getroot().itertext())


def test_a_last_row_in_an_unknown_language_is_refused_before_the_model_is_loaded(
    foreign, tmp_path, monkeypatch
):
    rows, flags = ["text,language", "A cat.,en", ","], {"out": tmp_path / "v.npy"}
    file = write(tmp_path, {"a.csv": rows}) / "a.csv"
    assert unicoder.embed(file, model=foreign["xlm"], **flags)["vectors"] == 2
    write(tmp_path, {"a.csv": [*rows, "Paka.,sw"]})
    monkeypatch.delattr("unicoder.trainer.model_files.saved_model.SavedModel.model")
    with pytest.raises(UserError, match=r"a\.csv, (line|row) 4: this model has no sw"):
        unicoder.embed(file, model=foreign["xlm"], **flags)


def test_an_output_of_mine_with_no_pairs_is_said_to_have_none(bilingual, tmp_path):
    write(tmp_path, {"a.fj": X, "a.ce": Y})
    mined = tmp_path / "corpus/parallel/mined.tsv"
    unicoder.mine(tmp_path / "a.fj", tmp_path / "a.ce", model=bilingual, out=mined, min_score=99)
    assert mined.read_text() == "score\tfj\tce\n"
    with pytest.raises(UserError, match=r"mined\.tsv.* no pairs"):
        unicoder.prepare(tmp_path / "corpus", out=tmp_path / "data")
    with pytest.raises(UserError, match=r"mined\.tsv.* no pairs"):
        unicoder.score(mined, model=bilingual, out=tmp_path / "scores.tsv")


@pytest.mark.parametrize("room", [1000, 6000], ids=["for the text", "for the vectors"])
def test_mine_names_a_lack_of_room_and_then_resumes(bilingual, tmp_path, monkeypatch, capsys, room):
    """A limit on the size of files fails a write halfway, as a full disk does.

    It must cut short neither a .pyc nor pytest's captured output, which `capsys` keeps in memory.
    """
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    write(tmp_path, {"a.fj": X, "a.ce": Y})
    sides, out = (tmp_path / "a.fj", tmp_path / "a.ce"), tmp_path / "out.tsv"
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(UserError, match=r"cannot write .*: File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, usual[1]))
        try:
            unicoder.mine(*sides, model=bilingual, out=out)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert not out.exists()
    assert unicoder.mine(*sides, model=bilingual, out=out)["kept"] == 30


def test_columns_picks_the_pair_of_a_table_with_no_header(bilingual, tmp_path):
    file = write(tmp_path, {"a.tsv": [f"n{n}\t{X[n]}\t{Y[n]}" for n in range(2)]}) / "a.tsv"
    flags = {"model": bilingual, "columns": "2,3", "langs": "fj,ce"}
    unicoder.align(file, out=tmp_path / "out.txt", **flags)
    assert (tmp_path / "out.txt").read_text().splitlines() == list(map(diagonal, X[:2]))
    unicoder.score(file, out=tmp_path / "out.csv", **flags)
    _, *found = rows_of(tmp_path / "out.csv")
    assert [row[1:] for row in found] == [[X[n], Y[n], f"n{n}"] for n in range(2)]


def test_mine_keeps_the_ids_of_bucc_and_of_a_table_and_its_output_still_reads(bilingual, tmp_path):
    records = [{"id": n, "text": Y[n]} for n in reversed(range(30))]
    lines = [f"fj-{n:09}\t{X[n]}" for n in range(30)]
    write(tmp_path, {"a.fj": lines, "a.ce.jsonl": map(json.dumps, [records[0], {}, *records[1:]])})
    sides, out = (tmp_path / "a.fj", tmp_path / "a.ce.jsonl"), tmp_path / "out.csv"
    unicoder.mine(*sides, model=bilingual, columns="2,text", out=out, min_score=1)
    header, *found = rows_of(out)
    assert header == ["score", "fj", "ce", "id1", "id2"]
    expected = [[X[n], Y[n], f"fj-{n:09}", str(n)] for n in range(30)]
    assert sorted(row[1:] for row in found) == sorted(expected)
    assert unicoder.align(out, model=bilingual, out=tmp_path / "links.txt")["pairs"] == 30
