"""One sequence as an objective makes it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from unicoder.trainer.data.block import Ints

STREAM_LENGTH = 256  # mlm and xmlm
SIDE_LENGTH = 128  # each side of a pair, with its delimiters
_NONE = np.zeros(0, np.int32)


class Segment(NamedTuple):
    """A run of tokens in one language. Positions start from 0 in each."""

    tokens: Ints
    language: int


@dataclass(frozen=True)
class Example:
    segments: tuple[Segment, ...]
    target_places: Ints = field(default_factory=lambda: _NONE)  # counted over all the segments
    target_tokens: Ints = field(default_factory=lambda: _NONE)
    label: int | None = None  # for the first token's state: 1 for a translation, or a class
    recover_from: Segment | None = None  # word recovery's Y

    @property
    def length(self) -> int:
        return sum(len(segment.tokens) for segment in self.segments)


def segment(language: int, *parts: Ints | int) -> Segment:
    """From runs of tokens and single tokens."""
    return Segment(np.concatenate([[p] if isinstance(p, int) else p for p in parts]), language)
