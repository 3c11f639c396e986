import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unicoder
from tests.corpora import sentences, write
from tests.prose import EN, FR
from unicoder.trainer.evaluation import pair_scores
from unicoder.trainer.evaluation.pair_scores import faulty, length_factors, windows

X, Y, Z = (sentences(letters, 100, words=(20, 30)) for letters in ("en", "ru", "el"))
SPOILT = {3: Y[4], 10: X[10], 20: Y[20][:35], 30: Z[30], 40: "", 50: X[50].upper() + "."}
NOISY = [SPOILT.get(number, text) for number, text in enumerate(Y)]


@pytest.fixture
def corpus(tmp_path):
    return write(tmp_path / "corpus", {"a.ce-fj.fj": X, "a.ce-fj.ce": NOISY})


def rows_of(path):
    return list(csv.reader(path.read_text().splitlines()))


def test_each_kind_of_fault_falls_under_the_threshold_and_nothing_else(corpus, bilingual, tmp_path):
    sides = corpus / "a.ce-fj.fj", corpus / "a.ce-fj.ce"
    result = unicoder.score(*sides, model=bilingual, out=tmp_path / "scores.csv")
    header, *rows = rows_of(tmp_path / "scores.csv")
    assert header == ["score", "fj", "ce"]
    assert [tuple(row[1:]) for row in rows] == list(zip(X, NOISY, strict=True))
    low = [at for at, row in enumerate(rows) if float(row[0]) < result["min_score"]]
    assert low == list(SPOILT)
    assert (result["pairs"], result["kept"]) == (100, 94)

    unicoder.score(tmp_path / "scores.csv", model=bilingual, langs="ce,fj", out=tmp_path / "b.csv")
    for row, again in zip(rows, rows_of(tmp_path / "b.csv")[1:], strict=True):
        assert float(again[0]) == pytest.approx(float(row[0]), abs=0.02)
        assert again[:0:-1] == row  # the sides are swapped, and the earlier score follows them


def test_a_sentence_that_recurs_does_not_lower_its_own_margin(bilingual, tmp_path):
    def scores(repeats):
        write(tmp_path, {"a.fj": X + X[:1] * repeats, "a.ce": Y + Y[:1] * repeats})
        sides, out = (tmp_path / "a.fj", tmp_path / "a.ce"), tmp_path / "out.csv"
        unicoder.score(*sides, model=bilingual, out=out, precision="fp32")
        return [float(row[0]) for row in rows_of(out)[1:101]]

    assert scores(repeats=5) == pytest.approx(scores(repeats=0), abs=2e-4)


@pytest.mark.full
def test_prepare_drops_them_and_filters_again_for_another_threshold(corpus, bilingual, tmp_path):
    def kept(**options):
        common = {"tokenizer": bilingual, "held_out": 0, "out": tmp_path / "data"}
        (group,) = unicoder.prepare(corpus, **common, **options)["groups"]
        return group["sentences"], sum(
            n for why, n in group["dropped"].items() if "scored" in why
        ) or None

    assert kept() == (98, None)
    assert kept(filter_with=bilingual) == (94, 4)
    assert kept(filter_with=bilingual, min_score=0) == (98, None)
    with pytest.raises(unicoder.UserError, match="--filter-with"):
        kept(min_score=1)


def test_the_identifier_is_heeded_unless_it_rejects_nearly_all_of_a_side():
    german = "Die Kinder gehen heute nicht in die Schule, weil es seit gestern sehr stark schneit."
    rows = [*zip(EN, FR, strict=True), *[(EN[0], german)] * 6]
    assert faulty(rows, ["en", "fr"]).tolist() == [False] * len(EN) + [True] * 6
    assert not faulty([(text, german) for text in EN], ["en", "fr"]).any()


@given(st.integers(0, 60))
def test_windows_hold_every_row_in_order_and_none_is_short(count):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pair_scores, "WINDOW", 10)
        found = list(windows(range(count)))
    assert [row for window in found for row in window] == list(range(count))
    assert all(min(count, 5) <= len(window) <= 10 for window in found)


def test_a_side_that_breaks_off_loses_more_unless_its_language_has_no_full_stops():
    rows = [(f"{x}.", f"{x}.") for x in X]
    shorter = X[0][: len(X[0]) - 6]
    stopped, broken = (length_factors([(rows[0][0], shorter + e), *rows[1:]])[0] for e in ".x")
    assert broken < stopped == 1
    assert length_factors([(rows[0][0], shorter), *((f"{x}.", x) for x in X)])[0] == 1
