"""One rank's slice of a global batch, as micro-batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unicoder.model.batch import Batch
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.data.packing import pack
from unicoder.trainer.data.plan import Examples, Pick

# For a rank with nothing left to do, which must still join the others' collectives.
_FILLER = Example((segment(0, 0),))


@dataclass(frozen=True)
class Slicing:
    """How a batch of any size is shared among any number of data-parallel ranks."""

    rank: int
    ranks: int
    micro_batch_size: int

    def slots(self, total: int) -> range:
        return range(total * self.rank // self.ranks, total * (self.rank + 1) // self.ranks)

    def micro_batches(self, total: int) -> int:
        """The same on every rank, as ZeRO requires."""
        return -(-total // (self.ranks * self.micro_batch_size))


@dataclass(frozen=True)
class Load:
    batches: list[Batch]
    targets: Tensor  # [objectives, languages] how many; a target's group is its flat place here
    work: Tensor  # [3] tokens encoded, the sum of squared lengths, word targets


def load(examples: Examples, picks: Sequence[Pick], micro_batches: int) -> Load:
    shape = len(examples.objectives), len(examples.language_ids)
    batches, targets, lengths = [], torch.zeros(shape[0] * shape[1], dtype=torch.int64), []
    for part in np.array_split(np.arange(len(picks)), micro_batches):
        made = [(examples[picks[i]], picks[i].objective * shape[1]) for i in part]
        lengths += [example.length for example, _ in made]
        made.sort(key=lambda entry: -entry[0].length)  # equal lengths attend together
        batch = pack(*zip(*made, strict=True)) if made else pack([_FILLER])
        targets += torch.cat([batch.words.groups, batch.pairs.groups]).bincount(
            minlength=len(targets)
        )
        batches.append(batch)
    words = sum(len(batch.words.rows) for batch in batches)
    work = torch.tensor([sum(lengths), sum(length**2 for length in lengths), words])
    return Load(batches, targets.view(shape), work)
