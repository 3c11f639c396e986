"""What an objective is given to make one example."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unicoder.trainer.data.block import Block
from unicoder.trainer.data.masking import Masker


@dataclass(frozen=True)
class Draw:
    block: Block
    number: int  # of the example, among those that the block yields for this objective
    languages: Sequence[int]  # the id of each side's language
    mask: Masker
    rng: np.random.Generator  # this example's own

    @property
    def start(self) -> int:
        return self.mask.specials.start

    @property
    def end(self) -> int:
        return self.mask.specials.end
