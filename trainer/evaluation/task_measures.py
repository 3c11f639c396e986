"""The usual measure of each fine-tuning task, with its confidence interval.

Labels and predictions are strings, as `Item` describes them. A predicted answer is its text.
"""

import json
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unicoder.trainer.formats.labels import classes_in
from unicoder.trainer.formats.tag_schemes import entities, marks_entities

Floats = NDArray[np.float64]
RESAMPLES, MOST_CONFUSED = 400, 100  # the second is the classes of the largest confusion matrix
# What MLQA's scoring takes out. It has no rule for other languages.
ARTICLES = {
    "en": r"\b(a|an|the)\b",
    "es": r"\b(un|una|unos|unas|el|la|los|las)\b",
    "de": r"\b(ein|eine|einen|einem|eines|einer|der|die|das|den|dem|des)\b",
    "vi": r"\b(của|là|cái|chiếc|những)\b",
    "ar": "ال",
}


class Measured(NamedTuple):
    name: str
    percent: float
    margin: float  # half the width of the 95% interval, from resampling the examples
    others: dict[str, Any]


def measure_name(task: str, labels: Sequence[str]) -> str:
    if task == "tag" and marks_entities(labels):
        return "entity F1"
    return {"qa": "F1", "scores": "Pearson's r", "multilabel": "micro-F1"}.get(task, "accuracy")


def measure(
    task: str, labels: Sequence[str], gold: Sequence[str], predicted: Sequence[str], language: str
) -> Measured:
    name, pairs = measure_name(task, labels), list(zip(gold, predicted, strict=True))
    if task == "qa":
        scores = np.array([_answer_scores(*pair, language) for pair in pairs])
        counts = np.stack([scores[:, 0], np.ones(len(pairs))], 1)
        return Measured(
            name, *_resampled(counts, _ratio), {"exact_match": 100 * scores[:, 1].mean()}
        )
    if task == "scores":
        x, y = np.array(pairs, float).T
        sums = np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], 1)
        errors = {"mean_absolute_error": abs(x - y).mean(), "rmse": ((x - y) ** 2).mean() ** 0.5}
        return Measured(name, *_resampled(sums, _pearson), errors)
    # The rest are F1 over sets of things, which is accuracy if each example has one of each.
    things = _things(task, labels)
    sets = [(things(truth), things(guess)) for truth, guess in pairs]
    counts = np.array([(2 * len(a & b), len(a) + len(b)) for a, b in sets], float)
    others = _by_class(sets)
    if not task and len(labels) <= MOST_CONFUSED:
        seen = Counter(pairs)
        others["confusion"] = {
            truth: {guess: seen[truth, guess] for guess in labels} for truth in labels
        }
    return Measured(name, *_resampled(counts, _ratio), others)


def _things(task: str, labels: Sequence[str]) -> Callable[[str], set[tuple[Any, ...]]]:
    """Returns what lists the things that a label claims, each a tuple of its class and place."""
    if task == "tag" and marks_entities(labels):
        return lambda label: set(entities(label.split()))
    if task == "tag":
        return lambda label: {(tag, at) for at, tag in enumerate(label.split())}
    return lambda label: {(each,) for each in (classes_in(label) if task else [label])}


def _by_class(sets: Sequence[tuple[set[Any], set[Any]]]) -> dict[str, Any]:
    true, claimed, right = (
        Counter(thing[0] for some in column for thing in some)
        for column in zip(*((a, b, a & b) for a, b in sets), strict=True)
    )
    classes = {
        name: {
            "precision": 100 * right[name] / max(1, claimed[name]),
            "recall": 100 * right[name] / max(1, true[name]),
            "f1": 200 * right[name] / (true[name] + claimed[name]),
            "count": true[name],
        }
        for name in sorted({*true, *claimed})
    }
    return {"macro_f1": fmean([each["f1"] for each in classes.values()] or [0]), "classes": classes}


def _answer_scores(gold: str, predicted: str, language: str) -> tuple[float, float]:
    """Returns the F1 of the words and the exact match, each against the best of the answers."""
    guess, found = answer_words(predicted, language), []
    truths = [answer_words(text, language) for _, text in json.loads(gold)]
    for truth in list(filter(None, truths)) or [[]]:
        shared, total = (Counter(truth) & Counter(guess)).total(), len(truth) + len(guess)
        found.append((2 * shared / total if total else 1, float(truth == guess)))
    return max(f1 for f1, _ in found), max(exact for _, exact in found)


def answer_words(text: str, language: str) -> list[str]:
    """Normalises as MLQA does: no case, punctuation or articles, and Chinese by character."""
    language = language.partition("-")[0]
    text = "".join(
        c for c in text.lower() if unicodedata.category(c)[0] != "P" and c not in string.punctuation
    )
    text = re.sub(ARTICLES[language], " ", text) if language in ARTICLES else text
    return (re.sub("([\u4e00-\u9fa5])", r" \1 ", text) if language == "zh" else text).split()


def _ratio(sums: Floats) -> float:
    return float(sums[0] / sums[1]) if sums[1] else 0


def _pearson(sums: Floats) -> float:
    n, x, y, xx, yy, xy = sums
    spread = (n * xx - x * x) * (n * yy - y * y)
    return float((n * xy - x * y) / spread**0.5) if spread > 0 else 0


def _resampled(counts: Floats, total: Callable[[Floats], float]) -> tuple[float, float]:
    """Returns the measure of the summed `counts` [examples, k], and its margin, in percent."""
    rng = np.random.default_rng(0)
    again = [
        total(counts[rng.integers(len(counts), size=len(counts))].sum(0)) for _ in range(RESAMPLES)
    ]
    return 100 * total(counts.sum(0)), 196 * float(np.std(again))
