"""Sentence vectors from a stored model."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.model.unicoder import Unicoder
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.data.packing import pack, to_device
from unicoder.trainer.languages import canonical
from unicoder.trainer.model_folder import load_model
from unicoder.trainer.tokenizer import Tokenizer

BATCH_TOKENS = 8192


class Embedder:
    def __init__(self, model: Unicoder, tokenizer: Tokenizer) -> None:
        self.model, self.tokenizer = model, tokenizer

    @classmethod
    def open(cls, path: str | PathLike[str], device: str | None = None) -> "Embedder":
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        return cls(*load_model(Path(path), torch.device(device)))

    def knows(self, lang: str) -> bool:
        return not self.model.config.language_embeddings or lang in self.model.config.languages

    def embed(
        self, sentences: Sequence[str], lang: str | None = None, layer: int | None = None
    ) -> NDArray[np.float32]:
        """[sentences, hidden]: the mean over `<s> sentence </s>` of the output of block `layer`.

        0 is the embeddings; the default is two thirds up, where languages are closest. A sentence
        is cut to the model's 512 positions.
        """
        if isinstance(sentences, str):
            raise TypeError("embed takes a list of sentences, not one string")
        ids = self.tokenizer.encode([" ".join(sentence.split()) for sentence in sentences])
        return self.embed_ids([np.array(one, np.int32) for one in ids], lang, layer)

    @torch.no_grad()
    def embed_ids(
        self, sentences: Sequence[NDArray[np.int32]], lang: str | None, layer: int | None
    ) -> NDArray[np.float32]:
        config, specials = self.model.config, self.tokenizer.specials
        language, layer = self._language(lang), self._layer(layer)
        examples = [
            Example((segment(language, specials.start, ids[: config.positions - 2], specials.end),))
            for ids in sentences
        ]
        vectors = np.empty((len(examples), config.hidden), np.float32)
        for rows in _batches([example.length for example in examples]):
            batch = to_device(pack([examples[row] for row in rows]), self.model.output_bias.device)
            states = self.model.encode(batch, layer).float()
            means = torch.segment_reduce(states, "mean", offsets=batch.packing.bounds)
            vectors[rows] = means.cpu().numpy()
        return vectors

    def _language(self, lang: str | None) -> int:
        languages = self.model.config.languages
        if not self.model.config.language_embeddings:
            return 0
        if lang is None or canonical(lang) not in languages:
            problem = "needs the text's language (--lang)" if lang is None else f"has no {lang}"
            raise UserError(f"this model {problem}; its languages are {', '.join(languages)}")
        return languages.index(canonical(lang))

    def _layer(self, layer: int | None) -> int:
        layers = self.model.config.layers
        if layer is not None and not 0 <= layer <= layers:
            raise UserError(f"--layer {layer}: this model has 0 (the embeddings) to {layers}")
        return round(2 * layers / 3) if layer is None else layer


def _batches(lengths: Sequence[int]) -> Iterator[NDArray[np.intp]]:
    """By length, as sequences of one length attend together."""
    order = np.argsort(lengths, kind="stable")
    batch_of = np.cumsum(np.array(lengths)[order]) // BATCH_TOKENS
    yield from filter(len, np.split(order, np.flatnonzero(np.diff(batch_of)) + 1))
