"""Finds where an answer starts and ends, among the tokens of its sequence.

A target's row is the right token, and its label says which of the two it is: 0 or 1.
"""

import torch

from unicoder.model.config import ModelConfig
from unicoder.model.heads.head import Encoded, Scored, classify
from unicoder.model.heads.tagger import TokenScores


def build(config: ModelConfig) -> TokenScores | None:
    return TokenScores(config) if config.task_head == "span" else None


def score(encoded: Encoded) -> Scored:
    words, packing = encoded.batch.words, encoded.batch.packing
    logits, bounds = encoded.model.span(encoded.last), packing.bounds.long()  # [T, 2]
    sequences = torch.searchsorted(bounds, words.rows, right=True) - 1
    firsts, ends = bounds[sequences], bounds[sequences + 1]
    rows = firsts[:, None] + torch.arange(
        max(packing.lengths), device=bounds.device
    )  # [N, longest]
    among = logits[rows.clamp(max=len(logits) - 1), words.labels[:, None]]
    among = among.masked_fill(rows >= ends[:, None], -torch.inf)
    return classify(among, words.rows - firsts, words.groups, encoded.weights)
