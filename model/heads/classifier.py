"""Labels a text, or a pair of texts, from the first token's state, or from the mean."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.batch import Batch, Packing
from unicoder.model.config import REGRESSION, ModelConfig
from unicoder.model.heads.head import Encoded, Linear, Scored, classify
from unicoder.model.heads.pooling import mean_pool
from unicoder.model.heads.words import OutputTransform


class Classifier(nn.Module):
    """A fine-tuned model's head, in the shape that `transformers` gives to its family."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.dropout, self.mean_pooling = config.dropout, config.mean_pooling
        has_dense = "classifier.dense" in config.family.classifier
        self.dense = Linear(config.hidden, config.hidden) if has_dense else None
        self.transform = OutputTransform(config) if config.switches.task_transform else None
        self.scores = Linear(config.hidden, len(config.labels))

    def forward(self, states: Tensor, packing: Packing, count: int) -> Tensor:
        """Returns the logits of each of the first `count` sequences, [count, labels]."""
        if self.mean_pooling:
            x = mean_pool(states, packing, count).to(states.dtype)
        else:
            x = states.index_select(0, packing.bounds[:count])
        x = x if self.transform is None else self.transform(x)
        if self.dense is not None:
            x = self.dense(F.dropout(x, self.dropout, self.training)).tanh()
        logits: Tensor = self.scores(F.dropout(x, self.dropout, self.training))
        return logits.float()


def build(config: ModelConfig) -> Classifier | None:
    return Classifier(config) if config.task_head == "classifier" else None


def score(encoded: Encoded) -> Scored:
    logits = encoded.model.classifier(
        encoded.last, encoded.batch.packing, windows_in(encoded.batch)
    )
    return score_logits(logits, encoded)


def windows_in(batch: Batch) -> int:
    return len(batch.pairs.rows if batch.owners is None else batch.owners)


def score_logits(logits: Tensor, encoded: Encoded) -> Scored:
    """Scores each text's mean over its windows: as one class, a standardised score, or several."""
    pairs, values = encoded.batch.pairs, encoded.batch.values
    if (owners := encoded.batch.owners) is not None:
        shares = F.one_hot(owners, len(pairs.rows)).T.to(logits)
        logits = shares / shares.sum(1, keepdim=True) @ logits
    if not (problem_type := encoded.model.config.problem_type):
        return classify(logits, pairs.labels, pairs.groups, encoded.weights)
    values = torch.zeros_like(logits) if values is None else values  # a batch with no target
    if problem_type == REGRESSION:
        losses = (logits - values).square().mean(1)
        hits = 1 - losses  # whose mean is R²
    else:
        losses = F.binary_cross_entropy_with_logits(logits, values, reduction="none").mean(1)
        hits = ((logits > 0) == values.bool()).float().mean(1)
    scores = torch.stack([losses, hits], dim=1).detach()
    return Scored((losses * encoded.weights[pairs.groups]).sum(), pairs.groups, scores)
