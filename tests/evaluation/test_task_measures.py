"""Our measures, against the libraries and the definitions that the field uses."""

import json

import numpy as np
import pytest
import scipy.stats
import seqeval.metrics
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st

from unicoder.trainer.tasks.classify import Classify, MultiLabel, Score
from unicoder.trainer.tasks.qa import Answer
from unicoder.trainer.tasks.tag import Tag

TAGS = "O", "B-PER", "I-PER", "B-LOC", "I-LOC"
pytestmark = pytest.mark.filterwarnings(
    "ignore"
)  # the oracles', of classes that are never predicted


@given(st.lists(st.lists(st.tuples(*[st.sampled_from(TAGS)] * 2), min_size=1), min_size=1))
def test_entity_f1_is_seqevals(sentences):
    gold, predicted = ([[pair[side] for pair in each] for each in sentences] for side in (0, 1))
    found = Tag(labels=TAGS).measure(
        *([" ".join(tags) for tags in side] for side in (gold, predicted)), "en"
    )
    assert found.percent == pytest.approx(100 * seqeval.metrics.f1_score(gold, predicted))


@given(st.lists(st.tuples(*[st.sampled_from("abc")] * 2), min_size=1))
def test_the_figures_of_classes_are_scikit_learns(pairs):
    gold, predicted = zip(*pairs, strict=True)
    found = Classify(labels="abc").measure(gold, predicted, "en")
    assert found.percent == pytest.approx(100 * sklearn.metrics.accuracy_score(gold, predicted))
    macro = sklearn.metrics.f1_score(gold, predicted, average="macro")
    assert found.others["macro_f1"] == pytest.approx(100 * macro)
    matrix = sklearn.metrics.confusion_matrix(gold, predicted, labels=list("abc")).tolist()
    assert [list(row.values()) for row in found.others["confusion"].values()] == matrix


def test_scores_and_several_labels():
    x, y = np.random.default_rng(0).normal(size=(2, 50))
    found = Score().measure(list(map(str, x)), list(map(str, x + y)), "en")
    assert found.percent == pytest.approx(100 * scipy.stats.pearsonr(x, x + y).statistic)
    found = MultiLabel(labels="abc").measure(["a;b", ";", "c"], ["a", "b", "c"], "en")
    assert found.percent == pytest.approx(100 * 2 * 2 / (3 + 3))


@pytest.mark.parametrize(
    ("language", "answers", "predicted", "f1", "exact"),
    [
        ("en", ["The Eiffel Tower"], "eiffel tower.", 1, 1),
        ("en", ["in Paris", "Paris, France"], "Paris", 2 / 3, 0),
        ("en", ["b b c"], "b d", 2 / 5, 0),
        ("de", ["der Turm"], "„Turm“", 1, 1),
        ("hi", ["the राम।"], "राम", 2 / 3, 0),
        ("zh", ["北京 2008 年"], "北京市", 4 / 7, 0),
        ("en", [], "", 1, 1),
        ("en", [], "Paris", 0, 0),
        ("en", ["Paris"], "", 0, 0),
    ],
)
def test_answers_are_scored_as_squad_and_mlqa_define(language, answers, predicted, f1, exact):
    found = Answer().measure([json.dumps([[0, text] for text in answers])], [predicted], language)
    assert (found.percent, found.others["exact_match"]) == pytest.approx((100 * f1, 100 * exact))


def test_the_interval_of_an_accuracy_is_the_binomial_one():
    found = Classify(labels="ab").measure(["a"] * 1000, ["a"] * 700 + ["b"] * 300, "en")
    assert found.margin == pytest.approx(196 * (0.7 * 0.3 / 1000) ** 0.5, rel=0.1)
