"""Matches each sentence's vector with its translation's, for `contrastive`."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.batch import Contrast, Packing
from unicoder.model.config import ModelConfig, SentenceConfig
from unicoder.model.heads.circles import Circle, Words, circles
from unicoder.model.heads.head import Encoded, Linear, Scored, classify

SHARPNESS = 20  # cosines are multiplied by it


def sentence_means(states: Tensor, packing: Packing, count: int, reduce: str = "mean") -> Tensor:
    """Returns the mean state of each of the first `count` sequences, [count, h], in fp32."""
    rows = states[: sum(packing.lengths[:count])].float()
    if not count:
        return rows
    return torch.segment_reduce(rows, reduce, offsets=packing.bounds[: count + 1], unsafe=True)


class SentenceHead(nn.Module):
    """The pooling, dense layers and normalising of a `sentence-transformers` model."""

    def __init__(self, hidden: int, config: SentenceConfig) -> None:
        super().__init__()
        self.config, self.width, self.dense = config, hidden, nn.Sequential()
        for layer in config.dense:
            self.dense.append(Linear(self.width, layer.width, layer.bias))
            self.dense.append(getattr(nn, layer.activation)())
            self.width = layer.width

    def forward(self, states: Tensor, packing: Packing, count: int) -> Tensor:
        """Returns the vector of each of the first `count` sequences, [count, width], in fp32."""
        if self.config.pooling == "cls":
            vectors = states.index_select(0, packing.bounds[:count])
        else:
            vectors = sentence_means(states, packing, count, self.config.pooling)
        if self.config.dense:
            vectors = self.dense(vectors.to(states.dtype))
        return F.normalize(vectors.float(), dim=1) if self.config.normalize else vectors.float()


def build(config: ModelConfig) -> SentenceHead | None:
    return SentenceHead(config.hidden, config.sentences) if config.sentences else None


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


def pool_of(model: Any) -> Callable[[Tensor, Packing, int], Tensor]:
    """Returns what makes the model's sentence vectors of its states."""
    return model.sentence or sentence_means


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
