"""Tells from the first token's state whether two sentences mean the same, for `pc`."""

from unicoder.model.config import ModelConfig
from unicoder.model.heads import bag_of_words
from unicoder.model.heads.head import Encoded, Linear, Scored, classify


def build(config: ModelConfig) -> Linear:
    return Linear(config.hidden, 2)


def score(encoded: Encoded) -> Scored:
    model, pairs = encoded.model, encoded.batch.pairs
    logits = model.pair_classifier(encoded.last.index_select(0, pairs.rows)).float()  # [P, 2]
    if bag_of_words.NAME in model.active:
        logits = bag_of_words.with_cosines(logits, encoded)
    return classify(logits, pairs.labels, pairs.groups, encoded.weights)
