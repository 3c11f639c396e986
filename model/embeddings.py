"""The encoder's input, which is the sum of the token, position and language embeddings."""

from torch import Tensor, nn

from unicoder.model.config import ModelConfig
from unicoder.model.parallel import Embedding, TensorParallel, new_parameter


class Embeddings(nn.Module):
    def __init__(self, config: ModelConfig, parallel: TensorParallel) -> None:
        super().__init__()
        self.tokens = Embedding(config.vocab_size, config.hidden, parallel)
        self.first_position = 2 * config.switches.roberta_input
        self.positions = Embedding(self.first_position + config.positions, config.hidden)
        self.token_type = new_parameter(1, config.hidden) if config.switches.roberta_input else None
        self.languages = (
            Embedding(len(config.languages), config.hidden) if config.language_embeddings else None
        )

    def forward(self, tokens: Tensor, positions: Tensor, languages: Tensor) -> Tensor:
        total: Tensor = self.tokens(tokens) + self.positions(positions + self.first_position)
        total = total if self.token_type is None else total + self.token_type  # [T, h]
        return total if self.languages is None else total + self.languages(languages)
