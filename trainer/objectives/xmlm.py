"""Cross-lingual masked language model: a document whose sentences alternate in language.

    sentence   1             2                 3
    tokens     a  b  </s>    c  d  e  </s>     f  g  …
    positions  0  1   2      0  1  2   3       0  1
    languages  X  X   X      Y  Y  Y   Y       X  X

Each document is used twice, once with each language leading. It is cut at 256 by default, and
what is cut off opens the next sequence.
"""

import numpy as np
from numpy.typing import NDArray

from unicoder.trainer.data.block import Block
from unicoder.trainer.data.example import STREAM_LENGTH, Example, Segment
from unicoder.trainer.data.objective import Draw


def _sequences(block: Block, length: int = STREAM_LENGTH) -> NDArray[np.int64]:
    """Counts the sequences of each document with each language leading, [documents × 2].

    Row r is taken from side (r + lead) % 2.
    """
    lengths = np.diff(block.sentences).reshape(-1, 2)  # [rows, side]
    lengths[1::2] = lengths[1::2, ::-1]  # [rows, lead]
    totals: NDArray[np.int64] = np.add.reduceat(lengths, block.passages[:-1], dtype=np.int64)
    return -(-(totals.ravel() - 1) // length)  # a last </s> on its own makes no sequence


def count(block: Block) -> int:
    """Counts the sequences that a block's documents yield."""
    return int(_sequences(block).sum())


def build(draw: Draw) -> Example:
    block, sequences = draw.block, _sequences(draw.block, draw.length)
    number = draw.among(int(sequences.sum()))
    version = int(sequences.cumsum().searchsorted(number, side="right"))
    document, lead = divmod(version, 2)
    skip, room = int(number - sequences[:version].sum()) * draw.length, draw.length

    segments = []
    for row in range(block.passages[document], block.passages[document + 1]):
        side = (row + lead) % 2
        start, stop = block.sentences[2 * row + side : 2 * row + side + 2].tolist()
        tokens = block.tokens[start + skip : min(stop, start + skip + room)]
        skip, room = max(0, skip - (stop - start)), room - len(tokens)
        if len(tokens):
            segments.append(Segment(tokens, draw.languages[side]))
        if not room:
            break
    return draw.mask(segments, draw.rng)
