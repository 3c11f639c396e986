"""Writes scored pairs, and summarises the scores so that a user can choose a threshold."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unicoder.trainer.evaluation.margin import Floats
from unicoder.trainer.evaluation.thresholds import Threshold
from unicoder.trainer.formats.output import write_records
from unicoder.trainer.formats.tables import Record
from unicoder.trainer.inference.shared_work import Summary

BIN_WIDTH = 0.025
BINS, SAMPLES = 10, 4  # on each side of the threshold


def rounded(scores: Floats) -> NDArray[np.float64]:
    """Returns the scores as they are written, so that the file and the threshold agree."""
    return scores.astype(np.float64).round(4)


def write_table(draft: Path, out: Path, names: Iterable[str], records: Iterable[Record]) -> None:
    """Fills a draft in the format that the name of `out` says."""
    with draft.open("w", encoding="utf-8", newline="") as file:
        write_records(file, out.suffix.lower(), {name: name for name in names}, records)


def summarise(
    threshold: Threshold,
    scores: NDArray[np.float64],
    pairs_at: Callable[[NDArray[np.intp]], Iterable[Sequence[str]]],
) -> Summary:
    """Returns a histogram, whose outer bins are open-ended, and the pairs nearest the threshold."""
    min_score, precision = threshold
    edges = (min_score + BIN_WIDTH * np.arange(-BINS, BINS + 1)).round(4)
    counts = np.bincount(edges.searchsorted(scores, side="right"), minlength=len(edges) + 1)
    below = int((scores < min_score).sum())
    shown = scores.argsort(kind="stable")[max(0, below - SAMPLES) : below + SAMPLES][::-1]
    return {
        "min_score": min_score,
        "expected_precision": None if precision is None else round(100 * precision, 1),
        "pairs": len(scores),
        "kept": len(scores) - below,
        "histogram": [
            {"from": edge, "pairs": count}
            for edge, count in zip([None, *edges.tolist()], counts.tolist(), strict=True)
        ],
        "samples": [
            {"score": score, "pair": list(pair)}
            for score, pair in zip(scores[shown].tolist(), pairs_at(shown), strict=True)
        ],
    }
