"""Builds one rank's slice of a global batch, as micro-batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from unicoder.model.batch import Batch
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.data.packing import Collator, pack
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

    def part(self, ids: BatchIds) -> BatchIds:
        """Returns this rank's share of a batch whose sets stay whole."""
        slots = self.slots(len(ids.singles))
        return BatchIds(ids.singles[slots.start : slots.stop], ids.sets[self.rank :: self.ranks])

    def must_shard(self, set_size: int, total: int) -> bool:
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
    shard_offsets: ShardOffsets | None = None  # if the step's sets are sharded


def load(examples: ExampleStreams, ids: BatchIds, micro_batches: int) -> LocalBatch:
    """Builds the examples that `ids` names, and packs them into `micro_batches` batches."""
    batches = []
    for part in _micro_batch_ids(ids, micro_batches):
        built = [examples[each] for each in part.singles]
        built.sort(key=lambda example: -example.length)  # equal lengths attend together
        for number, members in enumerate(part.sets):
            built += [replace(examples[each], set_number=number) for each in members]
        if built:
            batches.append(pack(built, examples.collators))
    shape = len(examples.objectives), len(examples.language_ids)
    local = local_batch(batches, micro_batches, shape, examples.collators)
    return replace(local, shard_offsets=ids.shard_offsets)


def _micro_batch_ids(ids: BatchIds, count: int) -> Iterator[BatchIds]:
    """Splits a rank's examples. Sharded pairs are encoded twice, so they fill the first parts."""
    pairs = ids.sets[0] if ids.shard_offsets else []
    for number, part in enumerate(np.array_split(np.arange(len(pairs) + len(ids.singles)), count)):
        singles = [ids.singles[place - len(pairs)] for place in part if place >= len(pairs)]
        own_pairs = [pairs[place] for place in part if place < len(pairs)]
        yield BatchIds(singles, [own_pairs] if ids.shard_offsets else ids.sets[number::count])


def local_batch(
    batches: list[Batch],
    micro_batches: int,
    shape: tuple[int, int],
    collators: Sequence[Collator] = (),
) -> LocalBatch:
    """Counts the targets and the cost of `batches`, and adds fillers up to `micro_batches`."""
    targets = torch.zeros(shape[0] * shape[1], dtype=torch.int64)
    for batch in batches:
        targets += torch.cat(batch.groups).bincount(minlength=len(targets))
    lengths = [length for batch in batches for length in batch.packing.lengths]
    words = sum(len(batch.words.rows) for batch in batches)
    cost = torch.tensor([sum(lengths), sum(length**2 for length in lengths), words])
    fillers = [pack([_FILLER], collators) for _ in range(micro_batches - len(batches))]
    return LocalBatch(batches + fillers, targets.view(shape), cost)
