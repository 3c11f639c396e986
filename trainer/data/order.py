"""Endless orders in which any place is found by arithmetic, so that resuming needs no state."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from unicoder.trainer.data.block import Block
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.manifest import Shard

CYCLE = 1 << 16  # shares are met to one part in this many
# Blocks are shuffled among shards of about this size in all, which a remote cache must hold.
OPEN_BYTES, OPEN_SHARDS = 1 << 28, (8, 64)  # the fewest and the most
OPEN_BLOCKS = 8  # examples are shuffled among this many blocks, which memory must hold


class Mixture:
    """Takes turns among several sources, spread as evenly as their shares allow."""

    def __init__(self, shares: Sequence[float]) -> None:
        counts = np.maximum(1, np.round(np.array(shares) / sum(shares) * CYCLE)).astype(np.int64)
        self._counts = counts // np.gcd.reduce(counts)
        sources = np.arange(len(counts)).repeat(self._counts)
        turns = np.concatenate([np.arange(count) for count in self._counts])
        order = ((turns + 0.5) / self._counts[sources]).argsort(kind="stable")
        self._sources, self._turns = sources[order], turns[order]

    @property
    def shares(self) -> list[float]:
        return [float(share) for share in self._counts / self._counts.sum()]

    def __getitem__(self, place: int) -> tuple[int, int]:
        """Returns the source whose turn `place` is, and how many turns it has had before."""
        cycle, slot = divmod(place, len(self._sources))
        source = int(self._sources[slot])
        return source, cycle * int(self._counts[source]) + int(self._turns[slot])


class Stream:
    """The examples of some shards, each once an epoch, in a new order every epoch.

    `unit` is the index's column that counts them, and each counts `repeats` times.
    """

    def __init__(
        self, dataset: Dataset, shards: Sequence[Shard], unit: str, repeats: int, seed: list[int]
    ) -> None:
        self._dataset, self._shards, self._seed = dataset, shards, seed
        self._unit, self._repeats = unit, repeats
        self._counts = repeats * np.array([getattr(shard, unit) for shard in shards], np.int64)
        fitting = OPEN_BYTES * len(shards) // max(1, sum(shard.tar.size for shard in shards))
        self._width, self._start = int(np.clip(fitting, *OPEN_SHARDS)), 0
        self._order = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return int(self._counts.sum())

    def __getitem__(self, place: int) -> tuple[Block, int]:
        """Returns the block that holds the example at `place`, and the example's number in it."""
        if not 0 <= place - self._start < len(self._order):
            self._open_window(place)
        example = self._order[place - self._start]
        member = int(self._firsts.searchsorted(example, side="right")) - 1
        if member not in self._blocks:
            self._blocks[member] = self._dataset.block(*self._members[member])
        return self._blocks[member], int(example - self._firsts[member])

    def _open_window(self, place: int) -> None:
        """Finds the few blocks among which `place` falls, and shuffles their examples."""
        epoch, offset = divmod(place, len(self))
        seed = [*self._seed, epoch]
        shards, offset, seed = _window(self._counts, self._width, offset, seed)
        entries = [
            (self._shards[shard], entry)
            for shard in shards
            for entry in self._dataset.index(self._shards[shard])
        ]
        counts = self._repeats * np.array([entry[self._unit] for _, entry in entries])
        blocks, offset, seed = _window(counts, OPEN_BLOCKS, offset, seed)
        self._members = [entries[block] for block in blocks]
        self._blocks: dict[int, Block] = {}
        self._firsts = np.cumsum([0, *counts[blocks]])
        self._order = np.random.default_rng(seed).permutation(self._firsts[-1])
        self._start = place - offset


def _window(
    counts: NDArray[np.int64], width: int, offset: int, seed: list[int]
) -> tuple[NDArray[np.int64], int, list[int]]:
    """Shuffles the parts, deals them into windows of at most `width`, and finds that at `offset`.

    Returns the window's parts, the offset within it, and a seed of its own.
    """
    order = np.random.default_rng(seed).permutation(len(counts))
    windows = -(-len(order) // width)
    edges = np.arange(windows + 1) * len(order) // windows
    firsts = np.cumsum([0, *counts[order]])[edges]
    number = int(firsts.searchsorted(offset, side="right")) - 1
    # Counted from 1, as numpy takes a seed with a trailing 0 for the same seed.
    return (
        order[edges[number] : edges[number + 1]],
        offset - int(firsts[number]),
        [*seed, number + 1],
    )
