"""The encoder's input, which is the sum of the token, position and language embeddings."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.config import ModelConfig
from unicoder.model.parallel import Embedding, TensorParallel, new_parameter

TOKENS, NEW_ROWS = "embeddings.tokens.weight", "embeddings.new_rows.weight"
Weights = Iterable[tuple[str, Tensor]]


class NewRows(Embedding):
    """Some rows of a frozen token table, kept in a parameter of their own so that they learn.

    They stand in for the table's own in training. A stored model has them back in the table.
    """

    ids: Tensor

    def __init__(self, rows: Sequence[int], width: int) -> None:
        super().__init__(len(rows), width)
        self.rows = sorted(rows)
        self.register_buffer("ids", torch.tensor(self.rows), persistent=False)

    def patched_lookup(self, looked_up: Tensor, tokens: Tensor) -> Tensor:
        """Replaces the table's vectors [T, h] of those `tokens` that are among these rows."""
        places = torch.searchsorted(self.ids, tokens).clamp(max=len(self.rows) - 1)
        return torch.where((self.ids[places] == tokens)[:, None], self(places), looked_up)

    def patched_table(self, table: Embedding) -> Tensor:
        """Returns this rank's part of the table, with these rows in their places."""
        first, stop = (bisect_left(self.rows, end) for end in (table.share.start, table.share.stop))
        rows = table.parallel.fan_out(self.weight)[first:stop]
        return table.weight.index_copy(0, self.ids[first:stop] - table.share.start, rows)

    def from_stored(self, weights: Weights) -> Iterator[tuple[str, Tensor]]:
        for name, weight in weights:
            yield name, weight
            if name == TOKENS:
                yield NEW_ROWS, weight[self.rows]

    def to_stored(self, weights: Weights) -> Iterator[tuple[str, Tensor]]:
        """The `weights` are in the model's order, in which these rows come before the table."""
        for name, weight in weights:
            if name == NEW_ROWS:
                rows = weight
            else:
                yield name, weight.index_copy(0, self.ids, rows) if name == TOKENS else weight


class Embeddings(nn.Module):
    def __init__(
        self, config: ModelConfig, parallel: TensorParallel, new_rows: Sequence[int] = ()
    ) -> None:
        super().__init__()
        switches, hidden = config.switches, config.hidden
        self.new_rows = NewRows(new_rows, hidden) if new_rows else None
        self.tokens = Embedding(config.vocab_size, hidden, parallel)
        self.first_position = 2 if switches.roberta_input else 0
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
        if self.new_rows is not None:
            total = self.new_rows.patched_lookup(total, tokens)
        if self.positions is not None:
            total = total + self.positions(positions + self.first_position)
        if self.token_type is not None:
            if types is None or self.types == 1:
                total = total + self.token_type[:1]
            else:
                total = total + F.embedding(types, self.token_type)
        return total if self.languages is None else total + self.languages(languages)
