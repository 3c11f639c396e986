"""Contrastive alignment, as in LaBSE and InfoXLM. Not in the paper, but in our defaults.

    two sequences    <s>  x1  x2  </s>        <s>  y1  y2  y3  </s>

Each is encoded alone, and its mean state must pick out its translation among those of a set of
pairs in the same two languages: see model/heads/contrast.py. The step plan fixes the sets, so
the loss is the same however ranks and micro-batches share them: see runtime/gradient_cache.py.
"""

from unicoder.trainer.data.example import SIDE_LENGTH, Example, segment
from unicoder.trainer.data.objective import Draw


def build(draw: Draw) -> Example:
    texts = (draw.block.sentence(draw.number, side)[: SIDE_LENGTH - 2] for side in (0, 1))
    sides = zip(draw.languages, texts, strict=True)
    return Example(tuple(segment(language, draw.start, text, draw.end) for language, text in sides))
