"""Predicts tokens through the tied output, for `mlm`, `tlm`, `wr` and `xmlm`."""

import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.config import ModelConfig
from unicoder.model.encoder import Norm
from unicoder.model.heads.head import Encoded, Linear, Scored
from unicoder.model.ops.output_loss import output_loss


class OutputTransform(nn.Module):
    """The dense layer, GELU and LayerNorm that some families put before the tied output."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.dense = Linear(config.hidden, config.hidden, config.switches.biases)
        self.norm = Norm(config)

    def forward(self, x: Tensor) -> Tensor:
        transformed: Tensor = self.norm(F.gelu(self.dense(x)))
        return transformed


def build(config: ModelConfig) -> OutputTransform | None:
    return OutputTransform(config) if config.switches.output_transform else None


def score(encoded: Encoded) -> Scored:
    model, words = encoded.model, encoded.batch.words
    states = encoded.last.index_select(0, words.rows)
    states = states if model.transform is None else model.transform(states)
    table, bias, first = model.output_layer()
    labels, weights = words.labels - first, encoded.weights[words.groups]
    loss, scores = output_loss(states, table, bias, labels, weights, model.kernels, model.parallel)
    return Scored(loss, words.groups, scores)
