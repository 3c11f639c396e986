"""Distillation from a teacher's sentence vectors. Not in the paper, and off by default.

    distill         <s>  x1  x2  </s>        <s>  y1  y2  y3  </s>
    distill-long    <s>  x1  x2  x3  x4 …  </s>

In `distill` (Reimers and Gurevych, 2020), each side of a pair is encoded alone, and both vectors
are drawn to the teacher's vector of one side. `distill-long` is ours. It joins consecutive
sentences of that side, because a model that is trained on sentences alone drifts on documents.
pretrain/teacher.py adds the teacher's vector to each example.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from unicoder.model.batch import Batch
from unicoder.model.heads.distill import NAME
from unicoder.trainer.data.block import Ints
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.data.objective import Draw, Objective
from unicoder.trainer.objectives.contrastive import build


def build_long(draw: Draw) -> Example:
    sides = (
        segment(language, draw.start, _long_text(draw, side), draw.end)
        for side, language in enumerate(draw.languages)
    )
    return Example(tuple(sides), separate=True)


def _long_text(draw: Draw, side: int) -> Ints:
    rows, room, parts = len(draw.block.sentences) // 2, draw.length - 2, []
    for row in range(draw.number, draw.number + rows):
        parts.append(draw.block.sentence(row % rows, side)[:room])
        if not (room := room - len(parts[-1])):
            break
    return np.concatenate(parts)


def collate(batch: Batch, examples: Sequence[Example]) -> Batch:
    own = [example for example in examples if example.separate and example.set_number is None]
    vectors = np.array([example.teacher_vector for example in own for _ in example.segments])
    return batch.with_extra(NAME, torch.from_numpy(vectors) if own else torch.zeros(0, 1))


OBJECTIVE = Objective(build, "parallel", (NAME,), (collate,), teacher="pair", needs_teacher=True)
LONG_OBJECTIVE = replace(OBJECTIVE, build=build_long, teacher="side")
