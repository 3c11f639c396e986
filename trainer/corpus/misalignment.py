"""Detects where the two sides of some pairs have slipped out of step by some lines.

A long sentence has a long translation. So after a slip, one side's lengths follow the other's
neighbours more closely than they follow its own lines.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.trainer.base.workers import in_chunks
from unicoder.trainer.formats.readers import Row, Source

IF_RIGHT = "If the file is right as it is, add --keep doubtful"
SHIFTS = [sign * size for size in range(1, 17) for sign in (1, -1)]
BLOCK = 32  # rows; two blocks are compared at a time
MOST_DROPPED = 0.1  # of a source
MIN_CORRELATION, MIN_LEAD = 0.7, 0.4  # of shifted lengths; over that of the unshifted ones


def without_slips(source: Source, rows: Iterable[Row], dropped: Counter[str]) -> Iterator[Row]:
    """Drops the short stretches that have slipped and come back. It refuses any other slip."""
    before, recent, line, lost = list[Row](), np.zeros((0, 2)), 0, 0
    first, is_slipped, was_slipped = (0, 0), False, False  # the first slip's line, and its shift
    for block in in_chunks(rows, BLOCK):
        lengths = np.log1p([(len(x), len(y)) for x, y in before + block])
        line += len(block)
        recent = np.concatenate([recent[-3 * BLOCK :], lengths[len(before) :]])
        if shift := _shift(lengths) or (len(block) < BLOCK and _shift(lengths[-BLOCK:])):
            first = first if first[1] else (line - len(recent) + _onset(recent, shift) + 1, shift)
        is_slipped = bool(shift) or (is_slipped and _correlation(*lengths.T) < 1 - MIN_LEAD)
        if is_slipped or was_slipped:
            lost += len(before)
        else:
            yield from before
        before, was_slipped = block, is_slipped
    if is_slipped or lost > MOST_DROPPED * line:
        raise UserError(
            f"the two sides of {source} seem to slip by {abs(first[1])} line(s) near line "
            f"{first[0]}; look there for a missing or divided line. {IF_RIGHT}"
        )
    dropped["in a stretch whose lines have slipped"] += lost
    yield from before


def _shift(lengths: NDArray[np.float64]) -> int:
    """Returns the number of lines by which the two sides seem to have slipped, or 0."""
    x, y = lengths.T
    if len(x) < BLOCK or (own := _correlation(x, y)) > 1 - MIN_LEAD:
        return 0
    shifts = [shift for shift in SHIFTS if len(x) - abs(shift) >= BLOCK - 2]
    overlaps = {s: (x[:-s], y[s:]) if s > 0 else (x[-s:], y[:s]) for s in shifts}
    best, shift = max((_correlation(*both), shift) for shift, both in overlaps.items())
    return shift if best > max(MIN_CORRELATION, own + MIN_LEAD) else 0


def _correlation(x: NDArray[np.float64], y: NDArray[np.float64]) -> float:
    x, y = x - x.mean(), y - y.mean()
    return float(x @ y / (np.sqrt((x @ x) * (y @ y)) + 1e-9))


def _onset(lengths: NDArray[np.float64], shift: int) -> int:
    """Finds where a slip begins: the lines fit best as they are before it, and shifted after."""
    x, y = (lengths - lengths.mean(0)).T
    return int(np.cumsum([0, *(abs(x - y) - abs(x - np.roll(y, -shift)))]).argmin())
