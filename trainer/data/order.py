"""Endless orders in which any place is found by arithmetic, so that resuming needs no state."""

from bisect import bisect
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unicoder.trainer.data.block import Block
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.example import STREAM_LENGTH
from unicoder.trainer.data.manifest import Shard

CYCLE = 1 << 16  # shares are met to one part in this many
# Blocks are shuffled among shards of about this size in all, which a remote cache must hold.
OPEN_BYTES, OPEN_SHARDS = 1 << 28, (8, 64)  # the fewest and the most
OPEN_BLOCKS = 8  # examples are shuffled among this many blocks, which memory must hold


def capped(weights: Sequence[float], sizes: Sequence[float], most: float) -> list[float]:
    """Turns weights into shares, none of which is over `most` times its share of the `sizes`.

    A source's excess goes to the others, in proportion, as in UniMax (Chung and others).
    """
    total = sum(sizes)
    limits = [most * size / total for size in sizes]
    shares, share_left, weight_left = list(limits), 1.0, sum(weights)
    for at in sorted(range(len(sizes)), key=lambda at: limits[at] / weights[at]):
        shares[at] = min(limits[at], share_left * weights[at] / weight_left)
        share_left, weight_left = share_left - shares[at], weight_left - weights[at]
    return shares


class Mixture:
    """Takes turns among several sources, spread as evenly as their shares allow."""

    def __init__(self, shares: Sequence[float]) -> None:
        counts = np.maximum(1, np.round(np.array(shares) / sum(shares) * CYCLE)).astype(np.int64)
        self._counts = counts // np.gcd.reduce(counts)
        sources = np.arange(len(counts)).repeat(self._counts)
        turns = np.concatenate([np.arange(count) for count in self._counts])
        order = ((turns + 0.5) / self._counts[sources]).argsort(kind="stable")
        self._sources, self._turns = sources[order], turns[order]
        self._slots = sources * len(order) + order.argsort()  # ascending: by source, then by slot

    @property
    def shares(self) -> list[float]:
        return [float(share) for share in self._counts / self._counts.sum()]

    def __getitem__(self, place: int) -> tuple[int, int]:
        """Returns the source whose turn `place` is, and how many turns it has had before."""
        cycle, slot = divmod(place, len(self._sources))
        source = int(self._sources[slot])
        return source, cycle * int(self._counts[source]) + int(self._turns[slot])

    def turns_before(self, place: int) -> NDArray[np.int64]:
        """Counts the turns that each source has had before `place`."""
        cycle, slot = divmod(place, len(self._sources))
        found = self._slots.searchsorted(np.arange(len(self._counts)) * len(self._sources) + slot)
        begun = found - (self._counts.cumsum() - self._counts)
        return np.array(cycle * self._counts + begun, np.int64)


class PhasedMixture:
    """Switches between mixtures of the same sources. A source's count of turns carries over."""

    def __init__(self, by_first_place: Mapping[int, Mixture]) -> None:
        self._firsts, self._mixtures = list(by_first_place), list(by_first_place.values())
        spans = zip(self._mixtures, np.diff(self._firsts), strict=False)
        taken = [mixture.turns_before(int(span)) for mixture, span in spans]
        self._before = np.cumsum([self._mixtures[0].turns_before(0), *taken], axis=0)

    def __getitem__(self, place: int) -> tuple[int, int]:
        """Returns the source whose turn `place` is, and how many turns it has had before."""
        phase = bisect(self._firsts, place) - 1
        source, turn = self._mixtures[phase][place - self._firsts[phase]]
        return source, int(self._before[phase, source]) + turn

    def turns_before(self, place: int) -> NDArray[np.int64]:
        """Counts the turns that each source has had before `place`."""
        phase = bisect(self._firsts, place) - 1
        begun = self._mixtures[phase].turns_before(place - self._firsts[phase])
        return np.array(self._before[phase] + begun, np.int64)


class Stream:
    """The examples of some shards, each once an epoch, in a new order every epoch.

    `unit` is the index's column that counts them, and each counts `repeats` times. The index counts
    sequences of 256 tokens, so at another `length` the count is scaled.
    """

    def __init__(
        self,
        dataset: Dataset,
        shards: Sequence[Shard],
        unit: str,
        repeats: int,
        seed: list[int],
        length: int = STREAM_LENGTH,
    ) -> None:
        self._dataset, self._shards, self._seed = dataset, shards, seed
        self._unit, self._repeats, self._length = unit, repeats, length
        self._counts = self._draws([getattr(shard, unit) for shard in shards])
        fitting = OPEN_BYTES * len(shards) // max(1, sum(shard.tar.size for shard in shards))
        self._width, self._start = int(np.clip(fitting, *OPEN_SHARDS)), 0
        self._order = np.zeros(0, np.int64)
        self._shards_seed: list[int] = []  # which tells the open shards from any others
        self._blocks: dict[tuple[int, int], Block] = {}  # by their shard and offset

    def _draws(self, counts: ArrayLike) -> NDArray[np.int64]:
        return self._repeats * -(-np.array(counts, np.int64) * STREAM_LENGTH // self._length)

    def __len__(self) -> int:
        return int(self._counts.sum())

    def locate(self, place: int) -> tuple[Block, int, int]:
        """Returns the block at `place`, the example's number in it, and its draws in an epoch."""
        if not 0 <= place - self._start < len(self._order):
            self._open_window(place)
        example = self._order[place - self._start]
        member = int(self._firsts.searchsorted(example, side="right")) - 1
        if (key := self._keys[member]) not in self._blocks:
            self._blocks[key] = self._dataset.block(self._shards[key[0]], self._members[member])
        first, following = self._firsts[member : member + 2]
        return self._blocks[key], int(example - first), int(following - first)

    def _draws_of_blocks(self, index: NDArray[np.void], epoch: int) -> NDArray[np.int64]:
        """Rounds the running sum, so that the blocks' draws add up to their shard's.

        Each block in turn comes first in that sum, so that none is always rounded down to nothing.
        """
        counts = np.roll(index[self._unit], -epoch)
        return np.roll(np.diff(self._draws(np.cumsum([0, *counts]))), epoch)

    def _open_shards(self, shards: NDArray[np.int64], epoch: int) -> None:
        """Reads the indices of the shards among which blocks are shuffled."""
        indices = [self._dataset.index(self._shards[at]) for at in shards]
        self._entries, self._owners = np.concatenate(indices), shards.repeat([*map(len, indices)])
        self._block_draws = np.concatenate([self._draws_of_blocks(each, epoch) for each in indices])

    def _open_window(self, place: int) -> None:
        """Finds the few blocks among which `place` falls, and shuffles their examples."""
        epoch, offset = divmod(place, len(self))
        seed = [*self._seed, epoch]
        shards, offset, seed = _window(self._counts, self._width, offset, seed)
        if seed != self._shards_seed:
            self._open_shards(shards, epoch)
            self._shards_seed = seed
        counts = self._block_draws
        blocks, offset, seed = _window(counts, OPEN_BLOCKS, offset, seed)
        self._members, owners = self._entries[blocks], self._owners[blocks].tolist()
        self._keys = list(zip(owners, self._members["offset"].tolist(), strict=True))
        # A small language has the same blocks in every window.
        self._blocks = {key: self._blocks[key] for key in self._keys if key in self._blocks}
        self._firsts = np.cumsum([0, *counts[blocks]])
        self._order = np.random.default_rng(seed).permutation(self._firsts[-1])
        self._start = place - offset


def _window(
    counts: NDArray[np.int64], width: int, offset: int, seed: list[int]
) -> tuple[NDArray[np.int64], int, list[int]]:
    """Shuffles the parts, cuts them into windows of at most `width`, and finds that at `offset`.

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
