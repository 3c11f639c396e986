"""Tells from the first token's state whether two sentences mean the same, for `pc`.

With `--gist`, the cosine of the two sentences' vectors is added to its answer. From scratch, the
first state alone stays at chance.
"""

import torch.nn.functional as F

from unicoder.model.config import ModelConfig
from unicoder.model.heads.bag_of_words import side_means
from unicoder.model.heads.head import Encoded, Linear, Scored, classify

SHARPNESS, UNDECIDED = 10, 0.5  # a cosine adds SHARPNESS × (cosine - UNDECIDED) to the log odds


def build(config: ModelConfig) -> Linear:
    return Linear(config.hidden, 2)


def score(encoded: Encoded) -> Scored:
    model, pairs, sides = encoded.model, encoded.batch.pairs, encoded.batch.judged
    logits = model.pair_classifier(encoded.last.index_select(0, pairs.rows)).float()  # [P, 2]
    if sides and "gist" in model.active:
        vectors = side_means(encoded.sentence, sides)
        cosines = F.cosine_similarity(vectors[::2], vectors[1::2])
        odds = F.pad(SHARPNESS * (cosines[:, None] - UNDECIDED), (1, 0))
        logits = logits.index_add(0, sides.among(pairs), odds)
    return classify(logits, pairs.labels, pairs.groups, encoded.weights)
