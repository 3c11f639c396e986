"""The encoder's input: token + position + language."""

from torch import Tensor, nn

from unicoder.model.config import ModelConfig
from unicoder.model.parallel import Embedding, TensorParallel


class Embeddings(nn.Module):
    def __init__(self, config: ModelConfig, parallel: TensorParallel) -> None:
        super().__init__()
        self.tokens = Embedding(config.vocab_size, config.hidden, parallel)
        self.positions = Embedding(config.positions, config.hidden)
        self.languages = (
            Embedding(len(config.languages), config.hidden) if config.language_embeddings else None
        )

    def forward(self, tokens: Tensor, positions: Tensor, languages: Tensor) -> Tensor:
        total: Tensor = self.tokens(tokens) + self.positions(positions)  # [T, h]
        return total if self.languages is None else total + self.languages(languages)
