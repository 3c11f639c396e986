"""Computes sentence vectors with a stored model."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.model.heads.contrast import sentence_means
from unicoder.trainer.base.console import say
from unicoder.trainer.base.languages import matching
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.formats.text import collapse_spaces
from unicoder.trainer.inference.batching import Inference, States, language_row

Ids = Sequence[int]


class Embedder(Inference):
    """Gives a vector for each sentence, or for each token."""

    def skips(self, languages: Sequence[str]) -> bool:
        """Tells whether the model lacks one of the languages, and if so says that it is skipped."""
        config = self.model.config
        unknown = [lang for lang in languages if not matching(lang, config.languages)]
        if lacking := config.language_embeddings and bool(unknown):
            say(f"skipping {'-'.join(languages)}: the model has no {unknown[0]}")
        return lacking

    def embed(
        self, sentences: Sequence[str], lang: str | None = None, layer: int | None = None
    ) -> NDArray[np.float32]:
        """Returns a vector for each sentence, [sentences, hidden].

        It is the mean over `<s> sentence </s>` of the output of block `layer`. 0 is the embeddings;
        the default is the model's sentence layer. A sentence is cut to the model's positions.
        """
        if isinstance(sentences, str):
            raise TypeError("embed takes a list of sentences, not one string")
        ids = self.tokenizer.encode([collapse_spaces(sentence) for sentence in sentences], lang)
        vectors: NDArray[np.float32] = self.embed_ids(ids, lang, [self.layer(layer)])[0]
        return vectors

    def embed_ids(
        self, sentences: Sequence[Ids], lang: str | None, layers: Sequence[int]
    ) -> NDArray[np.float32]:
        """Returns the vectors of tokenised sentences at each layer, [layers, sentences, hidden]."""
        vectors = np.empty((len(layers), len(sentences), self.model.config.hidden), np.float32)
        for rows, packing, states in self._batches(sentences, lang, layers):
            means = [sentence_means(layer, packing, len(rows)) for layer in states]
            vectors[:, rows] = torch.stack(means).cpu().numpy()
        return vectors

    def token_states(
        self, sentences: Sequence[Ids], lang: str | None, layers: Sequence[int]
    ) -> list[NDArray[np.float32]]:
        """Returns each sentence's states, [layers, tokens, hidden], without the special tokens."""
        found: dict[int, NDArray[np.float32]] = {}
        for rows, packing, states in self._batches(sentences, lang, layers):
            parts = torch.stack(states).float().cpu().split(packing.lengths, dim=1)
            found |= {row: part[:, 1:-1].numpy() for row, part in zip(rows, parts, strict=True)}
        return [found[row] for row in range(len(sentences))]

    def _batches(
        self, sentences: Sequence[Ids], lang: str | None, layers: Sequence[int]
    ) -> Iterator[States]:
        specials, language = self.tokenizer.specials, language_row(self.model.config, lang)
        texts = (np.array(ids[: self.model.config.positions - 2], np.int32) for ids in sentences)
        examples = [
            Example((segment(language, specials.start, text, specials.end),)) for text in texts
        ]
        return self.states(examples, layers)

    def layer(self, layer: int | None) -> int:
        """Checks that the model has `layer`, and returns it. None means the sentence layer."""
        layers = self.model.config.layers
        if layer is not None and not 0 <= layer <= layers:
            raise UserError(f"--layer {layer}: this model has 0 (the embeddings) to {layers}")
        return self.model.config.sentence_layer if layer is None else layer
