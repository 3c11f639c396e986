"""Sentence vectors from a stored model."""

from collections.abc import Callable, Iterator, Sequence
from os import PathLike, fspath

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.batch import Batch, Packing
from unicoder.model.config import ModelConfig
from unicoder.model.heads import sentence_means
from unicoder.model.unicoder import Unicoder
from unicoder.trainer.base.console import say
from unicoder.trainer.base.languages import canonical
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.data.packing import pack, to_device
from unicoder.trainer.formats.text import collapse_spaces
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.tokenizer import Tokenizer

BATCH_TOKENS = 8192
Ids = Sequence[int]
Encode = Callable[[Batch, Sequence[int]], list[Tensor]]


class Embedder:
    """`run` computes states in place of the model itself, as an engine that is training it must."""

    def __init__(self, model: Unicoder, tokenizer: Tokenizer, run: Encode | None = None) -> None:
        self.model, self.tokenizer, self._run = model, tokenizer, run or model.encode_layers

    @classmethod
    def open(cls, model: str | PathLike[str], device: str | None = None) -> "Embedder":
        stored = SavedModel(fspath(model))
        return cls(stored.model(device), stored.tokenizer)

    def skips(self, languages: Sequence[str]) -> bool:
        """Whether the model lacks one of them, which it then says."""
        config = self.model.config
        unknown = [lang for lang in languages if lang not in config.languages]
        if lacking := config.language_embeddings and bool(unknown):
            say(f"skipping {'-'.join(languages)}: the model has no {unknown[0]}")
        return lacking

    def embed(
        self, sentences: Sequence[str], lang: str | None = None, layer: int | None = None
    ) -> NDArray[np.float32]:
        """[sentences, hidden]: the mean over `<s> sentence </s>` of the output of block `layer`.

        0 is the embeddings; the default is the model's sentence layer. A sentence is cut to the
        model's positions.
        """
        if isinstance(sentences, str):
            raise TypeError("embed takes a list of sentences, not one string")
        ids = self.tokenizer.encode([collapse_spaces(sentence) for sentence in sentences], lang)
        vectors: NDArray[np.float32] = self.embed_ids(ids, lang, [self.layer(layer)])[0]
        return vectors

    def embed_ids(
        self, sentences: Sequence[Ids], lang: str | None, layers: Sequence[int]
    ) -> NDArray[np.float32]:
        """[layers, sentences, hidden]."""
        vectors = np.empty((len(layers), len(sentences), self.model.config.hidden), np.float32)
        for rows, packing, states in self._batches(sentences, lang, layers):
            means = [sentence_means(layer, packing, len(rows)) for layer in states]
            vectors[:, rows] = torch.stack(means).cpu().numpy()
        return vectors

    def token_states(
        self, sentences: Sequence[Ids], lang: str | None, layers: Sequence[int]
    ) -> list[NDArray[np.float32]]:
        """[layers, tokens, hidden] for each sentence, without the special tokens."""
        found: dict[int, NDArray[np.float32]] = {}
        for rows, packing, states in self._batches(sentences, lang, layers):
            parts = torch.stack(states).float().cpu().split(packing.lengths, dim=1)
            found |= {row: part[:, 1:-1].numpy() for row, part in zip(rows, parts, strict=True)}
        return [found[row] for row in range(len(sentences))]

    @torch.no_grad()
    def _batches(
        self, sentences: Sequence[Ids], lang: str | None, layers: Sequence[int]
    ) -> Iterator[tuple[NDArray[np.intp], Packing, list[Tensor]]]:
        specials, language = self.tokenizer.specials, language_row(self.model.config, lang)
        texts = (np.array(ids[: self.model.config.positions - 2], np.int32) for ids in sentences)
        examples = [
            Example((segment(language, specials.start, text, specials.end),)) for text in texts
        ]
        for rows in by_length([example.length for example in examples]):
            batch = to_device(pack([examples[row] for row in rows]), self.model.output_bias.device)
            yield rows, batch.packing, self._run(batch, layers)

    def layer(self, layer: int | None) -> int:
        """`layer`, checked; or else the default."""
        layers = self.model.config.layers
        if layer is not None and not 0 <= layer <= layers:
            raise UserError(f"--layer {layer}: this model has 0 (the embeddings) to {layers}")
        return self.model.config.sentence_layer if layer is None else layer


def language_row(config: ModelConfig, lang: str | None) -> int:
    if not config.language_embeddings:
        return 0
    if lang is None or canonical(lang) not in config.languages:
        problem = "needs the text's language (--lang)" if lang is None else f"has no {lang}"
        raise UserError(f"this model {problem}; its languages are {', '.join(config.languages)}")
    return config.languages.index(canonical(lang))


def by_length(lengths: Sequence[int]) -> Iterator[NDArray[np.intp]]:
    """By length, as sequences of one length attend together."""
    order = np.argsort(lengths, kind="stable")
    batch_of = np.cumsum(np.array(lengths)[order]) // BATCH_TOKENS
    yield from filter(len, np.split(order, np.flatnonzero(np.diff(batch_of)) + 1))
