"""Matches each sentence's mean state with its translation's, for `contrastive`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unicoder.model.batch import Contrast, Packing
from unicoder.model.heads.head import Encoded, Scored, classify

SHARPNESS = 20  # cosines are multiplied by it


def sentence_means(states: Tensor, packing: Packing, count: int) -> Tensor:
    """Returns the mean state of each of the first `count` sequences, [count, h], in fp32."""
    rows = states[: sum(packing.lengths[:count])].float()
    if not count:
        return rows
    return torch.segment_reduce(rows, "mean", offsets=packing.bounds[: count + 1], unsafe=True)


def contrast_logits(states: Tensor, packing: Packing, contrast: Contrast, margin: float) -> Tensor:
    """Scores each sentence against every sentence on the other side of its set, [C, P, 2, P].

    The right answer for pair p is p. As in LaBSE, it must win by a `margin` of cosine.
    """
    means = sentence_means(states, packing, contrast.groups.numel())
    x, y = F.normalize(means, dim=1).view(*contrast.groups.shape, means.shape[1]).unbind(2)
    own = torch.eye(x.shape[1], dtype=torch.bool, device=x.device)
    scores = (SHARPNESS * (x @ y.mT - margin * own)).masked_fill(
        ~(own | contrast.rivals), -torch.inf
    )
    return torch.stack([scores, scores.mT], dim=2)


def score(encoded: Encoded) -> Scored:
    batch, groups = encoded.batch, encoded.batch.contrast.groups
    margin = encoded.model.plan.margin
    logits = contrast_logits(encoded.sentence, batch.packing, batch.contrast, margin)
    answers = torch.arange(groups.shape[1], device=groups.device)[:, None].expand_as(groups)
    return classify(logits.flatten(0, 2), answers.flatten(), groups.flatten(), encoded.weights)
