"""Contrastive alignment, as in LaBSE and InfoXLM. Not in the paper, but in our defaults.

    two sequences    <s>  x1  x2  </s>        <s>  y1  y2  y3  </s>

Each is encoded alone, and its mean state must pick out its translation among those of a set of
pairs in the same two languages: see model/heads/contrastive.py. The step plan fixes the sets, so
the loss is the same however ranks and micro-batches share them: see runtime/gradient_cache.py.
"""

from collections.abc import Sequence

import numpy as np
import torch

from unicoder.model.batch import Batch
from unicoder.model.heads.contrastive import NAME, PairSets
from unicoder.trainer.data.example import LONGEST_SIDE, Example, segment, text_hash
from unicoder.trainer.data.objective import Draw, Objective
from unicoder.trainer.data.packing import int64s


def build(draw: Draw) -> Example:
    sides = (
        segment(language, draw.start, draw.block.sentence(draw.number, at)[:LONGEST_SIDE], draw.end)
        for at, language in enumerate(draw.languages)
    )
    return Example(tuple(sides), separate=True)


def collate(batch: Batch, examples: Sequence[Example]) -> Batch:
    pairs = [example for example in examples if example.set_number is not None]
    sets = len({pair.set_number for pair in pairs})
    hashes = int64s([text_hash(side.tokens) for pair in pairs for side in pair.segments])
    vectors = [pair.teacher_vector for pair in pairs if pair.teacher_vector is not None]
    inputs = PairSets(
        texts=hashes.view(sets, len(pairs) // sets if sets else 1, 2),
        teacher_vectors=torch.from_numpy(np.stack(vectors)) if vectors else None,
    )
    return batch.with_extra(NAME, inputs)


OBJECTIVE = Objective(build, "parallel", (NAME,), (collate,), in_sets=True, teacher="pair")
