"""Tells from the first token's state whether two sentences mean the same, for `pc`.

From scratch, the first state alone stays at chance: one bit a pair is too little to learn to match
words from. So with `--pair-cosine`, which is ours, each sentence is read alone up to the sentence
layer, and the cosine of their two vectors is added to the answer. `--gist` does that too.
"""

import torch.nn.functional as F
from torch import Tensor

from unicoder.model.batch import Sides
from unicoder.model.config import ModelConfig
from unicoder.model.heads.contrast import sentence_means
from unicoder.model.heads.head import Encoded, Linear, Scored, classify

SHARPNESS, UNDECIDED = 10, 0.5  # a cosine adds SHARPNESS × (cosine - UNDECIDED) to the log odds


def build(config: ModelConfig) -> Linear:
    return Linear(config.hidden, 2)


def side_means(states: Tensor, sides: Sides) -> Tensor:
    """Returns the mean state of each sentence, [2P, h], a pair's two together."""
    count = len(sides.packing.lengths)
    return sentence_means(states.index_select(0, sides.rows), sides.packing, count)


def score(encoded: Encoded) -> Scored:
    model, pairs, sides = encoded.model, encoded.batch.pairs, encoded.batch.judged
    logits = model.pair_classifier(encoded.last.index_select(0, pairs.rows)).float()  # [P, 2]
    if sides and model.reads_pairs_apart:
        vectors = side_means(encoded.sentence, sides)
        cosines = F.cosine_similarity(vectors[::2], vectors[1::2])
        odds = F.pad(SHARPNESS * (cosines[:, None] - UNDECIDED), (1, 0))
        logits = logits.index_add(0, sides.among(pairs), odds)
    return classify(logits, pairs.labels, pairs.groups, encoded.weights)
