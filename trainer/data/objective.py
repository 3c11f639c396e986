"""What an objective is to the step plan, and what it is given to make one example."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from unicoder.trainer.data.block import Block
from unicoder.trainer.data.example import STREAM_LENGTH, Example
from unicoder.trainer.data.manifest import Group, Manifest
from unicoder.trainer.data.masking import Masker
from unicoder.trainer.data.packing import Collator
from unicoder.trainer.formats.kinds import Kind

TEXT = {
    "mono": "text in mono/",
    "parallel": "pairs in parallel/",
    "documents": "aligned documents in documents/",
}


@dataclass(frozen=True)
class Draw:
    """Everything that an objective is given to make one example."""

    block: Block
    number: int  # of the example, among those that the block yields for this objective
    languages: Sequence[int]  # the id of each side's language
    mask: Masker
    rng: np.random.Generator  # this example's own
    length: int = STREAM_LENGTH  # the most tokens in a stream
    draws: int = 0  # how often the block is drawn in an epoch; 0 is once for each example

    def among(self, count: int) -> int:
        """Returns which of the block's `count` streams this is.

        An index counts streams of 256 tokens. At another length a block gets its share of the
        draws, which are spread evenly over its streams.
        """
        if self.draws in (0, count):
            return self.number
        return int((self.number + self.rng.random()) * count / self.draws)

    @property
    def start(self) -> int:
        return self.mask.specials.start

    @property
    def end(self) -> int:
        return self.mask.specials.end


@dataclass(frozen=True)
class Objective:
    """An objective's entry in `OBJECTIVES`: how it makes an example, and from what text."""

    build: Callable[[Draw], Example]
    kind: Kind
    heads: tuple[str, ...] = ("words",)  # the model's heads that it trains
    collators: tuple[Collator, ...] = ()  # which add those heads' own inputs to a batch
    unit: str = "examples"  # the count in a shard's index that numbers its draws
    repeats: int = 1  # draws of each unit in an epoch
    in_sets: bool = False  # whether its examples are each other's negatives, and so stay together
    streams: bool = False  # whether its examples are running text, cut at the run's length
    masks: bool = False  # whether it predicts masked tokens
    # What a teacher's vector stands for: both sides of a pair, or only the side that it read.
    teacher: Literal["pair", "side"] | None = None
    needs_teacher: bool = False

    @property
    def needs(self) -> str:
        """The text that it needs, in words for the user."""
        return f"like-sized {TEXT[self.kind]}" if self.unit == "negatives" else TEXT[self.kind]

    def size(self, group: Group) -> int:
        """Counts the units in a group's training text."""
        return sum(getattr(shard, self.unit) for shard in group.train)

    def groups(self, manifest: Manifest, split: str = "train") -> list[Group]:
        """Returns the groups of text from which this objective can make examples."""
        return [
            group
            for group in manifest.groups
            if group.kind == self.kind and any(getattr(s, self.unit) for s in getattr(group, split))
        ]
