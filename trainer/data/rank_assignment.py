"""Which rank builds which of a step's examples. The step's batch is the same however they fall.

Dealt in turn, a rank's examples would come from every language, and in a large job lie so far apart
that each needs a block of its own to be read. So languages whose examples are of like length trade
places, until a rank has runs from a few of them, and from the same few at every step. It keeps its
number of examples from each band of lengths, so no rank is left with the long ones.
"""

from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import chain, count

import numpy as np

from unicoder.trainer.data.manifest import Group
from unicoder.trainer.data.order import Phased

ALIKE = 0.25  # lengths that differ by under this share of the batch's mean length form a band
FEW_RANKS = 16  # up to this many ranks, dealing in turn is as fast, and a little more even


def mean_length(group: Group) -> float:
    return group.tokens / max(1, sum(shard.examples for shard in group.train))


class RankAssigner:
    """Deals the turns of one objective's `mixture`, whose sources have these mean `lengths`.

    `mean` is the length of the whole batch's mean example. Bands run from short to long and back by
    turns, starting by the objective's `number`, so that no rank has the longest of every band.
    """

    def __init__(self, mixture: Phased, lengths: Sequence[float], mean: float, number: int) -> None:
        bands: list[list[int]] = []
        for source in sorted(range(len(lengths)), key=lengths.__getitem__):
            if not bands or lengths[source] > lengths[bands[-1][0]] + ALIKE * mean:
                bands.append([])
            bands[-1].append(source)
        for band in bands[number % 2 :: 2]:
            band.reverse()
        self._mixture, self._line = mixture, [*chain(*bands)]
        self._starts = np.cumsum([0, *map(len, bands[:-1])])
        self._band_of = {source: at for at, band in enumerate(bands) for source in band}

    def assign(self, step: range, first: int) -> Iterator[tuple[int, int]]:
        """Yields a source and a place in it for each of the `step`'s turns, from `first` on."""
        before, reached, after = (
            self._mixture.turns_before(turn)[self._line] for turn in (step.start, first, step.stop)
        )
        # The step's examples in one line, source after source. Each band is taken in that order.
        ends = (after - before).cumsum()
        taken = np.add.reduceat(reached - before, self._starts)
        cursors = [*map(count, ((ends - after + before)[self._starts] + taken).tolist())]
        stops, shifts = ends.tolist(), (after - ends).tolist()
        for turn in range(first, step.stop):
            spot = next(cursors[self._band_of[self._mixture[turn][0]]])
            at = bisect(stops, spot)
            yield self._line[at], spot + shifts[at]
