"""Tags each word, from the state of one of its pieces."""

import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.config import ModelConfig
from unicoder.model.heads.head import Encoded, Linear, Scored, classify
from unicoder.model.heads.words import OutputTransform


class TokenScores(nn.Module):
    """Scores each token for each label, as `transformers`' classes for tags and for spans do."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.dropout, self.scores = config.dropout, Linear(config.hidden, len(config.labels))
        self.transform = OutputTransform(config) if config.switches.task_transform else None

    def forward(self, x: Tensor) -> Tensor:
        x = x if self.transform is None else self.transform(x)
        logits: Tensor = self.scores(F.dropout(x, self.dropout, self.training))
        return logits.float()


def build(config: ModelConfig) -> TokenScores | None:
    return TokenScores(config) if config.task_head == "tagger" else None


def score(encoded: Encoded) -> Scored:
    words = encoded.batch.words
    logits = encoded.model.tagger(encoded.last.index_select(0, words.rows))  # [N, tags]
    return classify(logits, words.labels, words.groups, encoded.weights)
