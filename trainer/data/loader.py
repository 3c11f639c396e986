"""Builds one rank's slice of a global batch, as micro-batches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from unicoder.model.batch import Batch
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.data.packing import pack
from unicoder.trainer.data.plan import BatchIds, ExampleStreams, ShardOffsets, share_of

# For a rank with nothing left to do, which must still join the others' collectives.
_FILLER = Example((segment(0, 0),))


@dataclass(frozen=True)
class Slicing:
    """How a batch of any size is shared among any number of data-parallel ranks."""

    rank: int
    ranks: int
    micro_batch_size: int

    def slots(self, total: int) -> range:
        """Returns this rank's places in a batch of `total` sequences."""
        return share_of(total, self.rank, self.ranks)

    def part(self, work: BatchIds) -> BatchIds:
        """Returns this rank's share of a step's work."""
        slots = self.slots(len(work.singles))
        return BatchIds(work.singles[slots.start : slots.stop], work.sets[self.rank :: self.ranks])

    def divides(self, set_size: int, total: int) -> bool:
        """Tells whether a set is larger than a micro-batch, or than a rank's share of `total`."""
        return set_size > min(self.micro_batch_size, -(-total // self.ranks))

    def micro_batches(self, total: int) -> int:
        """Counts the micro-batches in a step, which ZeRO needs to be the same on every rank."""
        return -(-total // (self.ranks * self.micro_batch_size))


@dataclass(frozen=True)
class LocalBatch:
    """One rank's micro-batches for a step, with counts of their targets and their cost."""

    batches: list[Batch]
    targets: Tensor  # [objectives, languages] counts; a target's group is its flat index here
    cost: Tensor  # [3] tokens encoded, the sum of squared lengths, word targets
    shard_offsets: ShardOffsets | None = None  # if the step's contrastive sets are divided


def load(
    examples: ExampleStreams, work: BatchIds, micro_batches: int, gist: bool = False
) -> LocalBatch:
    """Builds the examples that `work` names, and packs them into `micro_batches` batches."""
    shape = len(examples.objectives), len(examples.language_ids)
    contrast_group = work.sets[0][0].objective * shape[1] if any(work.sets) else 0
    batches = []
    for picks, sets in _parts(work, micro_batches):
        made = [(examples[pick], pick.objective * shape[1]) for pick in picks]
        made.sort(key=lambda entry: -entry[0].length)  # equal lengths attend together
        pairs = [[examples[pick] for pick in members] for members in sets]
        if made or any(pairs):
            singles, groups = [e for e, _ in made], [g for _, g in made]
            batches.append(pack(singles, groups, pairs, contrast_group, bool(work.seats), gist))
    return replace(local_batch(batches, micro_batches, shape, gist), shard_offsets=work.seats)


def _parts(work: BatchIds, count: int) -> Iterator[BatchIds]:
    """Deals the work into micro-batches. Divided pairs fill the first, which are encoded twice."""
    pairs = work.sets[0] if work.seats else []
    for number, part in enumerate(np.array_split(np.arange(len(pairs) + len(work.singles)), count)):
        picks = [work.singles[place - len(pairs)] for place in part if place >= len(pairs)]
        own_pairs = [pairs[place] for place in part if place < len(pairs)]
        yield BatchIds(picks, [own_pairs] if work.seats else work.sets[number::count])


def local_batch(
    batches: list[Batch], micro_batches: int, shape: tuple[int, int], gist: bool = False
) -> LocalBatch:
    """Counts the targets and the cost of `batches`, and adds fillers up to `micro_batches`."""
    targets = torch.zeros(shape[0] * shape[1], dtype=torch.int64)
    for batch in batches:
        targets += torch.cat(batch.groups).bincount(minlength=len(targets))
    lengths = [length for batch in batches for length in batch.packing.lengths]
    words = sum(len(batch.words.rows) for batch in batches)
    cost = torch.tensor([sum(lengths), sum(length**2 for length in lengths), words])
    fillers = [pack([_FILLER], gist=gist) for _ in range(micro_batches - len(batches))]
    return LocalBatch(batches + fillers, targets.view(shape), cost)
