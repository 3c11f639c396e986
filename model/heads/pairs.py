"""Tells from the first token's state whether two sentences mean the same, for `pc`."""

from unicoder.model.config import ModelConfig
from unicoder.model.heads.head import Encoded, Linear, Scored, classify


def build(config: ModelConfig) -> Linear:
    return Linear(config.hidden, 2)


def score(encoded: Encoded) -> Scored:
    pairs = encoded.batch.pairs
    logits = encoded.model.pair_classifier(encoded.last.index_select(0, pairs.rows))  # [P, 2]
    return classify(logits.float(), pairs.labels, pairs.groups, encoded.weights)
