"""The texts are called Fijian and Chechen, which the language identifier does not know."""

import json
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unicoder
from tests.corpora import sentences, write
from tests.job import Job
from unicoder.trainer.evaluation import neighbours
from unicoder.trainer.evaluation.margin import best_matches, search
from unicoder.trainer.formats.pair_file import open_pairs
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.inference.embedder import unit_rows
from unicoder.trainer.inference.lazy_model import LazyModel

X, Y = (sentences(letters, 200, words=(12, 20)) for letters in ("en", "ru"))
X[0] = f"={X[0]}"
IN_EACH_RANK = """
from unicoder.trainer.mining import mine
mine.CHUNK, usual = 16, mine.LazyModel.unit_vectors
mine.LazyModel.unit_vectors = lambda *arguments: print("a part", flush=True) or usual(*arguments)
"""
PLANTED = set(zip(X[:40], Y[:40], strict=True))


@pytest.fixture
def sides(tmp_path):
    files = {"a.txt": ["", *X[:120], *X[:5] * 4, Y[199]], "b.txt": (Y[:40] + Y[120:])[::-1]}
    return [write(tmp_path, files) / name for name in files]


@pytest.fixture
def mine(sides, bilingual, tmp_path, monkeypatch):
    monkeypatch.setattr("unicoder.trainer.mining.mine.CHUNK", 16)
    options = {"model": bilingual, "langs": "fj,ce", "out": tmp_path / "pairs.tsv"}
    return partial(unicoder.mine, *sides, **options, min_score=1.5, precision="fp32")


@pytest.fixture
def embedded(monkeypatch):
    """The number of sentences in each part that is embedded. A part that is `fatal` fails."""

    def counted(self, part, language, vectors=LazyModel.unit_vectors):
        if len(calls) in counted.fatal:
            raise KeyboardInterrupt
        calls.append(len(part))
        return vectors(self, part, language)

    calls, counted.fatal = [], set()
    monkeypatch.setattr(LazyModel, "unit_vectors", counted)
    return calls, counted.fatal


def plainly(x, y):
    """The margin search, written out as in the paper."""
    cosines = x @ y.T
    around = np.sort(cosines)[:, -4:].mean(1)[:, None] + np.sort(cosines.T)[:, -4:].mean(1)
    scores = cosines / np.maximum(around / 2, 1e-6)
    best = {(i, max(np.argsort(cosines[i])[-4:], key=scores[i].item)) for i in range(len(x))}
    best |= {(max(np.argsort(cosines[:, j])[-4:], key=scores[:, j].item), j) for j in range(len(y))}
    found = {}
    for i, j in sorted(best, key=lambda pair: -scores[pair]):
        if all(i != a and j != b for a, b in found):
            found[i, j] = scores[i, j]
    return found


@given(st.integers(1, 30), st.integers(1, 30), st.integers(0, 99))
def test_the_matches_are_those_of_the_formula(first, second, seed):
    rng = np.random.default_rng(seed)
    x, y = (unit_rows(rng.normal(1, 1, (n, 24)).astype(np.float32)) for n in (first, second))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "_ROWS", 7)
        scores, rows, _ = best_matches(neighbours.nearest(x, y, 4), neighbours.nearest(y, x, 4))
    expected = plainly(x, y)
    assert list(map(tuple, rows.tolist())) == list(expected)
    assert scores == pytest.approx(list(expected.values()), abs=1e-5)


@pytest.mark.parametrize("width", [30, 64])
def test_the_index_finds_partners_with_their_true_cosines(width, monkeypatch):
    monkeypatch.setattr(neighbours, "LIST_SIZE", 20)
    rng = np.random.default_rng(0)
    base = unit_rows(rng.normal(size=(3000, width))).astype(np.float16)
    queries = unit_rows(base[:500] + rng.normal(size=(500, width)) * 0.4 / width**0.5)
    cosines, rows = neighbours.approximately(queries, base, 4)
    assert (rows[:, 0] == np.arange(500)).mean() > 0.98
    np.testing.assert_allclose(cosines, (queries[:, None] * base[rows]).sum(2), atol=1e-5)


def test_planted_pairs_are_found_the_best_first_and_prepare_reads_them(mine, tmp_path):
    result = mine()
    header, *rows = (line.split("\t") for line in (tmp_path / "pairs.tsv").read_text().splitlines())
    scores = [float(row[0]) for row in rows]
    assert (header, scores) == (["score", "fj", "ce"], sorted(scores, reverse=True))
    assert f"'{X[0]}" in {row[1] for row in rows}
    assert set(open_pairs([tmp_path / "pairs.tsv"], (), Hints(), print)) == PLANTED
    assert result["kept"] == sum(bar["pairs"] for bar in result["histogram"][11:]) == 40
    assert [tuple(each["pair"]) in PLANTED for each in result["samples"]] == [True] * 4 + [
        False
    ] * 4
    counts = unicoder.prepare(tmp_path / "pairs.tsv", tokenizer=mine.keywords["model"], held_out=0,
                              out=tmp_path / "data")  # fmt: skip
    assert [(g["kind"], g["sentences"]) for g in counts["groups"]] == [("parallel", 40)]


def test_it_resumes_and_then_is_up_to_date_until_a_side_changes(mine, sides, embedded, tmp_path):
    calls, fatal = embedded
    fatal.add(10)
    with pytest.raises(KeyboardInterrupt):
        mine()
    assert not (tmp_path / "pairs.tsv").exists()
    fatal.clear()
    assert (mine(), sum(calls)) == (mine(), 121 + 120)
    assert not (tmp_path / ".pairs.tsv.unicoder-work").exists()
    sides[1].write_text(sides[1].read_text() + "\n")
    assert (mine(keep_vectors=True)["kept"], sum(calls)) == (40, 2 * 241)
    assert (mine(min_score=0)["kept"] > 60, sum(calls)) == (True, 2 * 241)


def test_three_ranks_write_what_one_process_does(mine, sides, bilingual, tmp_path):
    flags = *sides, "--model", bilingual, "--langs", "fj,ce", "--min-score", 1.5, "--json"
    job = Job(
        tmp_path / "shared.tsv",
        [*flags, "--precision", "fp32"],
        3,
        partial(exec, IN_EACH_RANK, {}),
        command="mine",
    )
    (printed,) = (json.loads(line) for line in job.finish().log.splitlines() if line[:1] == "{")
    assert printed == mine() | {"out": str(job.out)}
    assert job.out.read_bytes() == (tmp_path / "pairs.tsv").read_bytes()
    assert job.log.count("searching 121 distinct sentences against 120") == 1
    assert job.log.count("a part") == 8 + 8


def test_copies_and_records_in_other_languages_take_no_translations_place(mine, sides, tmp_path):
    records = [{"body": text} for text in [*Y[:40], *X[:10], "\ud83d"]]
    records += [{"body": text, "language": "Greek"} for text in sentences("el", 40, words=(12, 20))]
    write(tmp_path, {"b.jsonl": map(json.dumps, records)})
    unicoder.mine(sides[0], tmp_path / "b.jsonl", columns="body", **mine.keywords)
    assert set(open_pairs([tmp_path / "pairs.tsv"], (), Hints(), print)) == PLANTED


def test_other_pooling_is_another_model(mine, bilingual, tmp_path):
    from sentence_transformers import SentenceTransformer

    SentenceTransformer(str(bilingual), device="cpu").save(str(model := tmp_path / "model"))
    assert mine(model=model)["kept"] == 40
    (model / "1_Pooling/config.json").write_text(
        '{"embedding_dimension": 128, "pooling_mode": "cls"}'
    )
    assert mine(model=model)["kept"] == 0


def test_a_command_does_not_replace_what_another_wrote_meanwhile(mine, monkeypatch, tmp_path):
    def overtaken(*arguments):
        monkeypatch.setattr("unicoder.trainer.mining.mine.search", search)
        mine(min_score=0.5, layer=1)
        return search(*arguments)

    monkeypatch.setattr("unicoder.trainer.mining.mine.search", overtaken)
    with pytest.raises(unicoder.UserError, match="another command has written"):
        mine()
    assert len((tmp_path / "pairs.tsv").read_text().splitlines()) > 60


def test_names_give_the_languages_and_the_table_shows_the_threshold(cli, bilingual, tmp_path):
    write(tmp_path, {"news.fj.txt": X[:30], "news.ce.txt": Y[:30]})
    words = "mine", tmp_path / "news.fj.txt", tmp_path / "news.ce.txt", "--model", bilingual
    code, shown, _ = cli(*words, "--out", tmp_path / "pairs.jsonl")
    assert (code, "30 of 30 pairs reach" in shown, shown.count("--min-score")) == (0, True, 2)
    first = json.loads((tmp_path / "pairs.jsonl").read_text().splitlines()[0])
    assert (first["fj"], first["ce"]) in PLANTED


@pytest.mark.parametrize(
    ("options", "message"),
    [({"langs": ""}, "language of .*a.txt is not clear"), ({"langs": "fj,fj"}, "two different"),
     ({"out": "pairs.xlsx"}, "not written"), ({"layer": 9}, "--layer 9"), ({}, "has no text")],
)  # fmt: skip
def test_mistakes_are_named(mine, sides, options, message, tmp_path):
    if not options:
        sides[1].write_text("\n \n")
    with pytest.raises(unicoder.UserError, match=message):
        mine(**options)
    assert not (tmp_path / "pairs.tsv").exists()
