"""Masked language model: a stream of sentences in one language, cut at 256 by default.

    tokens     <s>  a  b  c  </s>  d  e  </s>  f  …
    positions   0   1  2  3   4    5  6   7    8

What is cut off opens the next stream, so no text is lost.
"""

from unicoder.trainer.data.block import Block
from unicoder.trainer.data.example import STREAM_LENGTH, Example, segment
from unicoder.trainer.data.objective import Draw


def count(block: Block, length: int = STREAM_LENGTH) -> int:
    """Counts the streams that a block yields."""
    return -(-(len(block.tokens) - 1) // (length - 1))  # a last </s> on its own makes no stream


def build(draw: Draw) -> Example:
    room, number = draw.length - 1, draw.among(count(draw.block, draw.length))  # after <s>
    text = draw.block.tokens[number * room : (number + 1) * room]
    return draw.mask([segment(draw.languages[0], draw.start, text)], draw.rng)
