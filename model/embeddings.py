"""The encoder's input, which is the sum of the token, position and language embeddings."""

import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.config import ModelConfig
from unicoder.model.parallel import Embedding, TensorParallel, new_parameter


class Embeddings(nn.Module):
    def __init__(self, config: ModelConfig, parallel: TensorParallel) -> None:
        super().__init__()
        switches, hidden = config.switches, config.hidden
        self.tokens = Embedding(config.vocab_size, hidden, parallel)
        self.first_position = 2 * switches.roberta_input
        rows = self.first_position + config.positions
        self.positions = None if switches.rotary else Embedding(rows, hidden)
        self.types = 2 if switches.segments else int(switches.roberta_input)
        self.token_type = new_parameter(self.types, hidden) if self.types else None
        self.languages = (
            Embedding(len(config.languages), hidden) if config.language_embeddings else None
        )

    def forward(
        self, tokens: Tensor, positions: Tensor, languages: Tensor, types: Tensor | None = None
    ) -> Tensor:
        total: Tensor = self.tokens(tokens)  # [T, h]
        if self.positions is not None:
            total = total + self.positions(positions + self.first_position)
        if self.token_type is not None:
            table = self.token_type
            total = total + (
                table[:1] if types is None or self.types == 1 else F.embedding(types, table)
            )
        return total if self.languages is None else total + self.languages(languages)
