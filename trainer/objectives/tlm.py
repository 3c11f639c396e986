"""Translation language model: a sentence and its translation, masked on both sides.

    tokens     <s>  x1  x2  </s>  </s>  y1  y2  y3  </s>
    positions   0   1   2    3     0    1   2   3    4
    languages   X   X   X    X     Y    Y   Y   Y    Y

Either side may come first.
"""

from unicoder.trainer.data.block import Block
from unicoder.trainer.data.example import SIDE_LENGTH, Example, segment
from unicoder.trainer.data.objective import Draw


def count(block: Block) -> int:
    """Counts the sentence pairs in a block."""
    return len(block.sentences) // 2


def build(draw: Draw) -> Example:
    first = int(draw.rng.random() < 0.5)
    x = draw.block.sentence(draw.number, first)[: SIDE_LENGTH - 2]
    y = draw.block.sentence(draw.number, 1 - first)[: SIDE_LENGTH - 2]
    sides = [
        segment(draw.languages[first], draw.start, x, draw.end),
        segment(draw.languages[1 - first], draw.end, y, draw.end),
    ]
    return draw.mask(sides, draw.rng)
