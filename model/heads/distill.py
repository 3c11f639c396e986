"""Draws each sentence's vector towards a teacher's, for `distill`."""

import torch
import torch.nn.functional as F

from unicoder.model.batch import Taught
from unicoder.model.heads.head import Encoded, Scored
from unicoder.model.heads.pooling import pool_of

CLOSE = 0.8  # the cosine from which a vector counts as right


def score(encoded: Encoded) -> Scored:
    batch = encoded.batch
    taught = batch.taught or Taught(0, batch.tokens[:0], encoded.weights.new_zeros(0, 1))
    count = taught.first + len(taught.groups)
    vectors = pool_of(encoded.model)(encoded.sentence, batch.packing, count)[taught.first :]
    cosines = F.cosine_similarity(vectors, taught.vectors)
    scores = torch.stack([1 - cosines.detach(), cosines > CLOSE], dim=1)
    return Scored(((1 - cosines) * encoded.weights[taught.groups]).sum(), taught.groups, scores)
