"""Paraphrase classification: do X and Y mean the same? The first token's state answers.

    tokens     <s>  x1  x2  </s>  y1  y2  y3  </s>
    positions   0   1   2    3    0   1   2    3
    languages   X   X   X    X    Y   Y   Y    Y

Each pair is used twice: as it is, and with the hard negative that corpus/negatives.py chose in
place of one sentence. Either side may come first.
"""

from unicoder.trainer.data.example import SIDE_LENGTH, Example, segment
from unicoder.trainer.data.objective import Draw


def build(draw: Draw) -> Example:
    entry, is_translation = divmod(draw.number, 2)
    row, negative = draw.block.negatives[entry]
    rows = row, row if is_translation else negative
    first = int(draw.rng.random() < 0.5)
    x = draw.block.sentence(rows[first], first)[: SIDE_LENGTH - 2]
    y = draw.block.sentence(rows[1 - first], 1 - first)[: SIDE_LENGTH - 1]
    sides = (
        segment(draw.languages[first], draw.start, x, draw.end),
        segment(draw.languages[1 - first], y, draw.end),
    )
    return Example(sides, label=is_translation)
