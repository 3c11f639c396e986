"""Tells from the first token's state whether two sentences mean the same, for `pc`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unicoder.model.config import ModelConfig
from unicoder.model.heads.head import Encoded, Linear, Scored, classify

EVEN = 0.5  # the cosine that speaks for neither answer


def build(config: ModelConfig) -> Linear:
    return Linear(config.hidden, 2)


def side_cosines(states: Tensor, positions: Tensor, rows: Tensor) -> Tensor:
    """Returns the cosine of the two sides' mean states, for the pairs that start at `rows`."""
    sides = (positions[: len(states)] == 0).cumsum(0)  # positions restart at each side
    wanted = sides[rows, None] + torch.arange(2, device=rows.device)  # [P, 2]
    sums = (wanted[..., None] == sides).to(states.dtype) @ states  # [P, 2, h]
    return F.cosine_similarity(sums[:, 0].float(), sums[:, 1].float())


def score(encoded: Encoded) -> Scored:
    model, pairs = encoded.model, encoded.batch.pairs
    logits = model.pair_classifier(encoded.last.index_select(0, pairs.rows)).float()  # [P, 2]
    if weight := model.plan.pair_cosine:
        cosines = side_cosines(encoded.sentence, encoded.batch.positions, pairs.rows)
        logits = logits + F.pad(weight * (cosines[:, None] - EVEN), (1, 0))
    return classify(logits, pairs.labels, pairs.groups, encoded.weights)
