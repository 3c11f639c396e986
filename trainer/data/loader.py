"""Builds one rank's slice of a global batch, as micro-batches."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unicoder.model.batch import Batch
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.data.packing import pack
from unicoder.trainer.data.plan import ExampleStreams, Work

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
        return range(total * self.rank // self.ranks, total * (self.rank + 1) // self.ranks)

    def part(self, work: Work) -> Work:
        """Returns this rank's share of a step's work."""
        slots = self.slots(len(work.picks))
        return Work(work.picks[slots.start : slots.stop], work.sets[self.rank :: self.ranks])

    def micro_batches(self, total: int) -> int:
        """Counts the micro-batches in a step, which ZeRO needs to be the same on every rank."""
        return -(-total // (self.ranks * self.micro_batch_size))


@dataclass(frozen=True)
class Load:
    """One rank's micro-batches for a step, with counts of their targets and their cost."""

    batches: list[Batch]
    targets: Tensor  # [objectives, languages] counts; a target's group is its flat index here
    work: Tensor  # [3] tokens encoded, the sum of squared lengths, word targets


def load(examples: ExampleStreams, work: Work, micro_batches: int) -> Load:
    """Builds the examples that `work` names, and packs them into `micro_batches` batches."""
    shape = len(examples.objectives), len(examples.language_ids)
    contrast_group = work.sets[0][0].objective * shape[1] if work.sets else 0
    batches = []
    for number, part in enumerate(np.array_split(np.arange(len(work.picks)), micro_batches)):
        picks = [work.picks[i] for i in part]
        made = [(examples[pick], pick.objective * shape[1]) for pick in picks]
        made.sort(key=lambda entry: -entry[0].length)  # equal lengths attend together
        sets = [[examples[pick] for pick in pairs] for pairs in work.sets[number::micro_batches]]
        if made or sets:
            batches.append(pack([e for e, _ in made], [g for _, g in made], sets, contrast_group))
    return counted(batches, micro_batches, shape)


def counted(batches: list[Batch], micro_batches: int, shape: tuple[int, int]) -> Load:
    """Counts the targets and the cost of `batches`, and adds fillers up to `micro_batches`."""
    targets = torch.zeros(shape[0] * shape[1], dtype=torch.int64)
    for batch in batches:
        groups = [batch.words.groups, batch.pairs.groups, batch.contrast.groups.flatten()]
        targets += torch.cat(groups).bincount(minlength=len(targets))
    lengths = [length for batch in batches for length in batch.packing.lengths]
    words = sum(len(batch.words.rows) for batch in batches)
    cost = torch.tensor([sum(lengths), sum(length**2 for length in lengths), words])
    fillers = [pack([_FILLER]) for _ in range(micro_batches - len(batches))]
    return Load(batches + fillers, targets.view(shape), cost)
