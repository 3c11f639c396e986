"""Turns queries into tokens and vectors, and documents into passages that a model reads whole."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray

from unicoder.model.config import ModelConfig
from unicoder.trainer.inference.batching import in_windows
from unicoder.trainer.inference.embedder import (
    POOLED,
    Embedder,
    max_tokens,
    prompted_ids,
    unit_rows,
)
from unicoder.trainer.tokenizer import Tokenizer

QUERY, DOCUMENT = 0, 1
PROMPTS = ("query",), ("document", "passage", "corpus")  # as `sentence-transformers` chooses them


@dataclass(frozen=True)
class SearchTokenizer:
    """Gives queries and passages their ids, each after its prompt."""

    config: ModelConfig
    tokenizer: Tokenizer
    languages: Sequence[str | None]  # of the queries, and of the documents
    layer: int = POOLED
    prompts: Sequence[str | None] = (None, None)  # in place of the model's own

    def _ids(self, texts: Sequence[str], side: int) -> list[list[int]]:
        own = self.config.sentences if self.layer == POOLED else None
        usual = next((name for name in PROMPTS[side] if own and name in dict(own.prompts)), None)
        prompt = usual if self.prompts[side] is None else self.prompts[side]
        return prompted_ids(self.tokenizer, texts, self.languages[side], own, prompt)

    def queries(self, texts: Sequence[str]) -> list[list[int]]:
        return [ids[: max_tokens(self.config, self.layer)] for ids in self._ids(texts, QUERY)]

    def passages(self, texts: Sequence[str]) -> Iterator[list[list[int]]]:
        """Yields each document's passages: as few as the model can read whole, of equal length."""
        prompt, *encoded = self._ids(["", *texts], DOCUMENT)
        room = max_tokens(self.config, self.layer)
        for ids in encoded:
            shared = takewhile(lambda pair: pair[0] == pair[1], zip(prompt, ids, strict=False))
            opening = [token for token, _ in shared][: room // 2]
            parts = in_windows(ids[len(opening) :], room - len(opening))
            yield [[*opening, *part.tolist()] for part in parts]

    def embed(
        self, model: Embedder, ids: Iterable[Sequence[int]], side: int
    ) -> NDArray[np.float32]:
        return unit_rows(model.embed_ids(list(ids), self.languages[side], [self.layer])[0])
