"""Word recovery: predict every token of X from its attention over the translation Y.

    queries    x1  x2  x3        keys       y1  y2
    positions  0   1   2         positions  0   1
    encoder    z1  z2  z3        z_i mixes Y's embeddings: see model/recovery.py
    targets    x1  x2  x3

Nothing is masked, and there are no delimiters. Each pair is used in both directions.
"""

import numpy as np

from unicoder.trainer.data.example import SIDE_LENGTH, Example, Segment
from unicoder.trainer.data.objective import Draw


def build(draw: Draw) -> Example:
    row, side = divmod(draw.number, 2)
    x = Segment(draw.block.sentence(row, side)[:SIDE_LENGTH], draw.languages[side])
    y = Segment(draw.block.sentence(row, 1 - side)[:SIDE_LENGTH], draw.languages[1 - side])
    return Example((x,), np.arange(len(x.tokens), dtype=np.int32), x.tokens, recover_from=y)
