"""A block of tokenised sentences: one member of a shard, and the unit of reading."""

import io
import math
import re
import struct
from dataclasses import dataclass, fields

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
_NPY_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00..{'descr': '(?P<type><i[48])', 'fortran_order': False, "
    rb"'shape': \((?P<shape>[\d, ]+)\), } *\n",
    re.DOTALL,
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
        """Views the arrays in place, as `np.load` would take ten times as long.

        In a large job a rank takes few examples from each block, so this is much of its cost.
        """
        arrays, at = {}, 0
        for _ in fields(cls):
            name_size, extra_size = struct.unpack_from("<2H", content, at + 26)  # a zip member's
            name = content[at + 30 : at + 30 + name_size].decode().removesuffix(".npy")
            at += 30 + name_size + extra_size
            if not (header := _NPY_HEADER.match(content, at)):
                raise ValueError(f"{name} is not an array of integers")
            shape = [int(size) for size in header["shape"].split(b",") if size]
            array = np.frombuffer(content, header["type"].decode(), math.prod(shape), header.end())
            arrays[name], at = array.reshape(shape), header.end() + array.nbytes
        return cls(**arrays)
