"""What helps a user to choose a threshold: a histogram, and the pairs on either side of it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unicoder.trainer.evaluation.margin import Floats
from unicoder.trainer.evaluation.thresholds import Threshold

STEP, BINS, SAMPLES = 0.025, 10, 4  # there are so many bins, and pairs, on each side


def rounded(scores: Floats) -> NDArray[np.float64]:
    """Returns the scores as they are written, so that the file and the threshold agree."""
    return scores.astype(np.float64).round(4)


def around(
    chosen: Threshold, scores: NDArray[np.float64], pair_at: Callable[[int], Sequence[str]]
) -> dict[str, Any]:
    """Summarises the scores. The histogram's first and last bins hold all that is beyond them."""
    threshold = chosen.score
    edges = (threshold + STEP * np.arange(-BINS, BINS + 1)).round(4)
    counts = np.bincount(edges.searchsorted(scores, side="right"), minlength=len(edges) + 1)
    order, below = scores.argsort(kind="stable"), int((scores < threshold).sum())
    shown = order[max(0, below - SAMPLES) : below + SAMPLES][::-1].tolist()
    return {
        "min_score": threshold,
        "expected_precision": None
        if chosen.precision is None
        else round(100 * chosen.precision, 1),
        "pairs": len(scores),
        "kept": len(scores) - below,
        "histogram": [
            {"from": edge, "pairs": count}
            for edge, count in zip([None, *edges.tolist()], counts.tolist(), strict=True)
        ],
        "samples": [{"score": float(scores[at]), "pair": list(pair_at(at))} for at in shown],
    }
