"""A block of tokenised sentences: one member of a shard, and the unit of reading."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int32]

# A row of a shard's index: where a block's bytes lie in the tar, and what it yields.
INDEX = np.dtype(
    [
        ("offset", "<i8"),
        ("size", "<i8"),
        ("crc32", "<u4"),
        ("examples", "<i8"),
        ("negatives", "<i8"),
    ]
)


@dataclass(frozen=True)
class Block:
    """Tokenised sentences in flat arrays. With two languages, row r is sentences 2r and 2r + 1."""

    tokens: Ints  # every sentence, each followed by </s>
    sentences: Ints  # [sentences + 1] where each starts in `tokens`
    passages: Ints  # [passages + 1] the row at which each document starts
    negatives: Ints  # [n, 2] a row, and the row whose second sentence is its hard negative

    def sentence(self, row: int, side: int) -> Ints:
        """Returns the tokens of one side of a row, without its </s>."""
        start, stop = self.sentences[2 * row + side : 2 * row + side + 2]
        return self.tokens[start : stop - 1]

    def to_bytes(self) -> bytes:
        content = io.BytesIO()
        np.savez(content, **vars(self))
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Block":
        with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
            return cls(**arrays)
