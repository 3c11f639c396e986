"""Assigns a step's examples to the ranks. The step's batch is the same under any assignment.

Assigned in the order in which they are drawn, a rank's examples would come from every language.
In a large job they would lie so far apart that each needs its own block to be read. So languages
whose examples are of similar length swap places, until a rank has runs from a few of them, and from
the same few at every step. A rank keeps its number of examples from each band of lengths, so none
is left with all the long ones.
"""

from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import chain, count

import numpy as np

from unicoder.trainer.data.manifest import Group
from unicoder.trainer.data.order import PhasedMixture

BAND_WIDTH = 0.25  # as a share of the batch's mean length
FEW_RANKS = 16  # up to this many ranks, the order of drawing is as fast, and a little more even


def mean_length(group: Group) -> float:
    return group.tokens / max(1, sum(shard.examples for shard in group.train))


class RankAssigner:
    """Assigns the draws of one objective's `mixture`, whose sources have these mean `lengths`.

    `mean` is the length of the whole batch's mean example. Alternate bands are reversed, by the
    objective's `number`, so that no rank has the longest of every band.
    """

    def __init__(
        self, mixture: PhasedMixture, lengths: Sequence[float], mean: float, number: int
    ) -> None:
        bands: list[list[int]] = []
        for source in sorted(range(len(lengths)), key=lengths.__getitem__):
            if not bands or lengths[source] > lengths[bands[-1][0]] + BAND_WIDTH * mean:
                bands.append([])
            bands[-1].append(source)
        for band in bands[number % 2 :: 2]:
            band.reverse()
        self._mixture, self._line = mixture, [*chain(*bands)]
        self._starts = np.cumsum([0, *map(len, bands[:-1])])
        self._band_of = {source: at for at, band in enumerate(bands) for source in band}

    def assign(self, step: range, first: int) -> Iterator[tuple[int, int]]:
        """Yields a source and a place in it for each of the `step`'s draws, from `first` on."""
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
