"""Matches each sentence's vector with its translation's, for `contrastive`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unicoder.model.batch import Contrast
from unicoder.model.heads.head import Encoded, Scored, classify
from unicoder.model.heads.pooling import pool_of
from unicoder.model.heads.sub_batches import Circle, Words, circles

SHARPNESS = 20  # cosines are multiplied by it


def set_logits(vectors: Tensor, contrast: Contrast, margin: float) -> Tensor:
    """Scores each sentence against every sentence on the other side of its set, [C, P, 2, P].

    The right answer for pair p is p. As in LaBSE, it must win by a `margin` of cosine.
    """
    x, y = F.normalize(vectors, dim=1).view(*contrast.groups.shape, vectors.shape[1]).unbind(2)
    own = torch.eye(x.shape[1], dtype=torch.bool, device=x.device)
    scores = (SHARPNESS * (x @ y.mT - margin * own)).masked_fill(
        ~(own | contrast.rivals), -torch.inf
    )
    return torch.stack([scores, scores.mT], dim=2)


def score(encoded: Encoded) -> Scored:
    batch, plan, states = encoded.batch, encoded.model.plan, encoded.sentence
    groups, pool = batch.contrast.groups, pool_of(encoded.model)
    if batch.divided and (gradients := batch.divided.gradients) is not None:
        # Their loss is already counted. This stand-in has the same gradient.
        stand_in = (pool(states, batch.packing, len(gradients)) * gradients).sum()
        if (by_token := batch.divided.by_token) is not None:
            stand_in = stand_in + (states[: len(by_token)] * by_token).sum()
        return Scored(stand_in, groups.flatten(), gradients.new_zeros(0, 2))
    vectors = pool(states, batch.packing, groups.numel())
    logits = set_logits(vectors, batch.contrast, plan.margin)
    answers = torch.arange(groups.shape[1], device=groups.device)[:, None].expand_as(groups)
    scored = classify(logits.flatten(0, 2), answers.flatten(), groups.flatten(), encoded.weights)
    words = Words(states, batch.tokens, batch.packing) if plan.link_weight else None
    if not (len(groups) and (words or batch.teachers is not None)):
        return scored
    pairs = vectors.unflatten(0, (-1, 2))
    further = torch.cat(
        [
            Circle.among(circle, pairs, batch.teachers, words).losses(
                plan.link_weight, plan.anchor_weight
            )
            for circle in circles(*groups.shape[:2])
        ]
    )
    return Scored(
        scored.loss + further @ encoded.weights[scored.groups],
        scored.groups,
        scored.scores + F.pad(further.detach()[:, None], (0, 1)),
    )


def score_some(
    vectors: Tensor, texts: Tensor, rows: Tensor, groups: Tensor, weights: Tensor, margin: float
) -> Scored:
    """Scores the pairs `rows` of one set, whose `vectors` are [P, 2, width] and `texts` [P, 2]."""
    vectors = F.normalize(vectors, dim=2)
    own = rows[:, None, None] == torch.arange(len(vectors), device=rows.device)  # [rows, 1, P]
    rivals = (texts[rows, None] != texts).all(2)[:, None]
    cosines = torch.einsum("rsw,psw->rsp", vectors[rows], vectors.flip(1))
    logits = (SHARPNESS * (cosines - margin * own)).masked_fill(~(own | rivals), -torch.inf)
    return classify(logits.flatten(0, 1), rows.repeat_interleave(2), groups.flatten(), weights)
