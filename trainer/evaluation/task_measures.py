"""The measures that tasks share, each with a confidence interval from the bootstrap."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Claims = set[tuple[Any, ...]]  # what a label says: each is a class, and where it is if that matters
RESAMPLES = 400


class Measured(NamedTuple):
    percent: float
    margin: float  # half the width of the 95% interval
    others: dict[str, Any]  # further figures, for the report


def mean_of(scores: Floats, others: dict[str, Any]) -> Measured:
    return _bootstrap(np.stack([scores, np.ones_like(scores)], 1), _ratio, others)


def correlation(x: Floats, y: Floats) -> Measured:
    """Returns Pearson's r."""
    errors = {"mean_absolute_error": abs(x - y).mean(), "rmse": ((x - y) ** 2).mean() ** 0.5}
    return _bootstrap(np.stack([np.ones_like(x), x, y, x * x, y * y, x * y], 1), _pearson, errors)


def f1_of_sets(
    gold: Sequence[str], predicted: Sequence[str], claims: Callable[[str], Claims]
) -> Measured:
    """Returns the micro-F1 of the labels' `claims`, which is accuracy if each label makes one."""
    sets = [(claims(truth), claims(guess)) for truth, guess in zip(gold, predicted, strict=True)]
    counts = np.array([(2 * len(a & b), len(a) + len(b)) for a, b in sets], float)
    true = Counter(claim[0] for truth, _ in sets for claim in truth)
    claimed = Counter(claim[0] for _, guess in sets for claim in guess)
    right = Counter(claim[0] for truth, guess in sets for claim in truth & guess)
    classes = {
        name: {
            "precision": 100 * right[name] / max(1, claimed[name]),
            "recall": 100 * right[name] / max(1, true[name]),
            "f1": 200 * right[name] / (true[name] + claimed[name]),
            "count": true[name],
        }
        for name in sorted({*true, *claimed})
    }
    macro_f1 = fmean([each["f1"] for each in classes.values()] or [0])
    return _bootstrap(counts, _ratio, {"macro_f1": macro_f1, "classes": classes})


def _ratio(sums: Floats) -> float:
    return float(sums[0] / sums[1]) if sums[1] else 0


def _pearson(sums: Floats) -> float:
    n, x, y, xx, yy, xy = sums
    spread = (n * xx - x * x) * (n * yy - y * y)
    return float((n * xy - x * y) / spread**0.5) if spread > 0 else 0


def _bootstrap(
    counts: Floats, total: Callable[[Floats], float], others: dict[str, Any]
) -> Measured:
    """Applies `total` to the sums of `counts`, [examples, k], and to those of resamples of them."""
    rng = np.random.default_rng(0)
    again = [
        total(counts[rng.integers(len(counts), size=len(counts))].sum(0)) for _ in range(RESAMPLES)
    ]
    return Measured(100 * total(counts.sum(0)), 196 * float(np.std(again)), others)
