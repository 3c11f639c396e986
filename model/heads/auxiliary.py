"""An auxiliary classifier on a text's mean state, which helps the main one to start learning.

A pre-trained encoder's first state says little about the text, so a classifier on it gets a weak
gradient, and sits at chance for hundreds of steps. The mean says more. Nothing uses this head after
training, and no export has it.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.config import ModelConfig
from unicoder.model.heads.classifier import score_logits, windows_in
from unicoder.model.heads.head import Encoded, Scored
from unicoder.model.heads.pooling import mean_pool
from unicoder.model.parallel import new_parameter


class AuxiliaryHead(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.table = new_parameter(len(config.labels), config.hidden)  # which starts at zero
        self.bias = new_parameter(len(config.labels))

    def forward(self, means: Tensor) -> Tensor:
        return F.linear(F.layer_norm(means, means.shape[1:]), self.table.float(), self.bias.float())


def build(config: ModelConfig) -> AuxiliaryHead | None:
    return AuxiliaryHead(config) if config.task_head == "classifier" else None


def score(encoded: Encoded) -> Scored:
    means = mean_pool(encoded.last, encoded.batch.packing, windows_in(encoded.batch))
    return Scored.unreported(score_logits(encoded.model.helper(means), encoded).loss)
