"""Detects where the two sides of some pairs have slipped out of step by a line or two.

A long sentence has a long translation. So after a slip, one side's lengths follow the other's
neighbours more closely than they follow its own lines.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.trainer.base.workers import in_chunks
from unicoder.trainer.corpus.cleaning import IF_RIGHT
from unicoder.trainer.formats.readers import Row, Source

WINDOW, FEWEST, SHIFTS = 128, 32, (1, -1, 2, -2)
CLOSE, CLOSER = 0.7, 0.4  # the shifted correlation, and its lead over the unshifted


def refusing_slips(source: Source, rows: Iterable[Row]) -> Iterator[Row]:
    """Yields `rows` unchanged, up to the first slip."""
    before, line = np.zeros((0, 2)), 0
    for window in in_chunks(rows, WINDOW):
        lengths = np.log1p([(len(first), len(second)) for first, second in window])
        both, line = np.concatenate([before, lengths]), line + len(window)
        # Windows overlap by half, and the end of the file gets a short one.
        parts = both[-WINDOW * 3 // 2 :][:WINDOW], both[-WINDOW:], both[-FEWEST:]
        if shift := next(filter(None, map(_shift, parts[: 2 + (len(window) < WINDOW)])), 0):
            raise UserError(
                f"the two sides of {source} seem to slip by {abs(shift)} line(s) near line "
                f"{line - len(both) + _onset(both, shift) + 1}; look there for a missing or "
                f"divided line, or drop the bad pairs with --filter-with MODEL. {IF_RIGHT}"
            )
        before = lengths
        yield from window


def _shift(lengths: NDArray[np.float64]) -> int:
    """Returns the number of lines by which the two sides seem to have slipped, or 0."""
    x, y = lengths.T
    if len(x) < FEWEST or (own := _correlation(x, y)) > 1 - CLOSER:
        return 0
    best, shift = max((_correlation(x[2:-2], np.roll(y, -shift)[2:-2]), shift) for shift in SHIFTS)
    return shift if best > max(CLOSE, own + CLOSER) else 0


def _correlation(x: NDArray[np.float64], y: NDArray[np.float64]) -> float:
    x, y = x - x.mean(), y - y.mean()
    return float(x @ y / (np.sqrt((x @ x) * (y @ y)) + 1e-9))


def _onset(lengths: NDArray[np.float64], shift: int) -> int:
    """Finds where a slip begins: the lines fit best as they are before it, and shifted after."""
    x, y = (lengths - lengths.mean(0)).T
    return int(np.cumsum([0, *(abs(x - y) - abs(x - np.roll(y, -shift)))]).argmin())
