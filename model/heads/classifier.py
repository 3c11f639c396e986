"""Labels a text, or a pair of texts, from the first token's state."""

import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.config import ModelConfig
from unicoder.model.heads.head import Encoded, Linear, Scored, classify


class Classifier(nn.Module):
    """A fine-tuned model's head, in the shape that `transformers` gives to its family."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.dropout = config.dropout
        has_dense = "classifier.dense" in config.family.classifier
        self.dense = Linear(config.hidden, config.hidden) if has_dense else None
        self.scores = Linear(config.hidden, len(config.labels))

    def forward(self, x: Tensor) -> Tensor:
        if self.dense is not None:
            x = self.dense(F.dropout(x, self.dropout, self.training)).tanh()
        logits: Tensor = self.scores(F.dropout(x, self.dropout, self.training))
        return logits.float()


def build(config: ModelConfig) -> Classifier | None:
    return Classifier(config) if config.labels else None


def score(encoded: Encoded) -> Scored:
    pairs = encoded.batch.pairs
    logits = encoded.model.classifier(encoded.last.index_select(0, pairs.rows))  # [P, labels]
    return classify(logits, pairs.labels, pairs.groups, encoded.weights)
