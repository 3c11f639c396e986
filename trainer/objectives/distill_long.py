"""Distillation on long texts. Ours, and off by default.

    one sequence    <s>  x1  x2  x3  x4 …  </s>

Consecutive sentences are joined, up to the run's length. pretrain/teacher.py keeps the side that
the teacher reads, and adds its vector. A model that is held on sentences alone drifts on documents.
"""

import numpy as np

from unicoder.trainer.data.block import Ints
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.data.objective import Draw


def build(draw: Draw) -> Example:
    sides = enumerate(draw.languages)
    return Example(tuple(segment(tag, draw.start, _text(draw, at), draw.end) for at, tag in sides))


def _text(draw: Draw, side: int) -> Ints:
    rows, room, parts = len(draw.block.sentences) // 2, draw.length - 2, []
    for row in range(draw.number, draw.number + rows):
        parts.append(draw.block.sentence(row % rows, side)[:room])
        if not (room := room - len(parts[-1])):
            break
    return np.concatenate(parts)
