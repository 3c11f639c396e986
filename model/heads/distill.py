"""Draws each sentence's vector towards a teacher's, for `distill`."""

import torch
import torch.nn.functional as F
from torch import Tensor

from unicoder.model.heads.head import Encoded, Scored
from unicoder.model.heads.pooling import pool_of

NAME = "distill"
CLOSE = 0.8  # the cosine from which a vector counts as right


def score(encoded: Encoded) -> Scored:
    batch = encoded.batch
    teacher_vectors: Tensor = batch.extras[NAME]  # [N, width], of the last N scored sentences
    count = len(batch.sentence_groups)
    own = slice(count - len(teacher_vectors), count)
    vectors = pool_of(encoded.model)(encoded.sentence, batch.packing, count)[own]
    cosines, groups = F.cosine_similarity(vectors, teacher_vectors), batch.sentence_groups[own]
    scores = torch.stack([1 - cosines.detach(), cosines > CLOSE], dim=1)
    return Scored(((1 - cosines) * encoded.weights[groups]).sum(), groups, scores)
