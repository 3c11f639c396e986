"""Distillation (Reimers and Gurevych, 2020). Not in the paper, and off by default.

    two sequences    <s>  x1  x2  </s>        <s>  y1  y2  y3  </s>

Each is encoded alone, and the vectors of both are drawn to a teacher's vector of one of them: see
model/heads/distill.py. pretrain/teacher.py computes that vector, and adds it to the example.
"""

from unicoder.trainer.objectives.contrastive import build

__all__ = ["build"]
