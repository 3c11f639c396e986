"""One sequence as an objective makes it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unicoder.trainer.data.block import Ints

STREAM_LENGTH = 256  # tokens in a sequence of mlm or xmlm
SIDE_LENGTH = 128  # the most tokens on each side of a pair, with its delimiters
LONGEST_SIDE = SIDE_LENGTH - 2  # without them
_NONE = np.zeros(0, np.int32)


class Segment(NamedTuple):
    """A run of tokens in one language."""

    tokens: Ints
    language: int


@dataclass(frozen=True)
class Example:
    """One sequence for the model to read, with what it must predict."""

    segments: tuple[Segment, ...]
    target_places: Ints = field(default_factory=lambda: _NONE)  # counted over all the segments
    target_tokens: Ints = field(default_factory=lambda: _NONE)
    label: int | None = None  # for the first token's state: 1 for a translation, or a class
    recover_from: Segment | None = None  # the translation that word recovery attends to
    values: Sequence[float] | None = None  # a target that is no class: a score, or 0 and 1
    continues: bool = False  # whether it is a further window of the labelled text before it
    second: int = 0  # if not 0, the index at which BERT's second token type begins
    teacher_vector: NDArray[np.float32] | None = None  # of one of its segments
    separate: bool = False  # whether each segment is encoded alone, and scored by its vector
    set_number: int | None = None  # which of its micro-batch's sets it is in, if any
    objective: str = ""  # the name of the one that made it
    first_group: int = 0  # a target's group is this, plus the id of its language
    restarts: bool = True  # whether positions start from 0 in each segment, or run on

    @property
    def length(self) -> int:
        return sum(len(segment.tokens) for segment in self.segments)

    @property
    def size(self) -> int:
        """Its `length`, plus that of the translation which word recovery attends to."""
        return self.length + (len(self.recover_from.tokens) if self.recover_from else 0)


def segment(language: int, *parts: Ints | int) -> Segment:
    """Joins runs of tokens and single tokens into one segment."""
    return Segment(np.concatenate([[p] if isinstance(p, int) else p for p in parts]), language)


def text_hash(tokens: Ints) -> int:
    """Returns 63 bits that tell a sentence from any other, in any process."""
    digest = hashlib.blake2b(tokens.astype("<i4").tobytes(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1
