"""The one path from examples to the encoder's states, for any use of a trained model."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from os import PathLike, fspath
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.batch import Batch, Packing
from unicoder.model.config import ModelConfig
from unicoder.model.unicoder import Unicoder
from unicoder.trainer.base.languages import matching
from unicoder.trainer.data.example import Example
from unicoder.trainer.data.packing import pack, to_device
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.tokenizer import Tokenizer

BATCH_TOKENS = 8192
CPU_BATCH_TOKENS = 2048  # larger ones have tensors that malloc maps afresh each time
Encode = Callable[[Batch, Sequence[int]], list[Tensor]]
States = tuple[NDArray[np.intp], Packing, list[Tensor]]  # which examples, where, and by layer


class Inference:
    """A model and its tokenizer. While an engine is training it, `run` computes its states."""

    def __init__(self, model: Unicoder, tokenizer: Tokenizer, run: Encode | None = None) -> None:
        self.model, self.tokenizer, self._run = model, tokenizer, run

    @classmethod
    def open(cls, model: str | PathLike[str], device: str | None = None) -> Self:
        """Loads a stored model and its tokenizer onto `device`."""
        saved = SavedModel(fspath(model))
        return cls(saved.model(device), saved.tokenizer)

    def untrained(self) -> Self:
        """Returns a model of the same shape and tokenizer, as a run from scratch would begin."""
        with torch.device("meta"):
            model = Unicoder(self.model.config, self.model.kernels)
        model.load_state_dict(dict(model.initial_weights(seed=1)), assign=True)
        return type(self)(model.to(self.model.output_bias).eval(), self.tokenizer)

    @torch.no_grad()
    def states(
        self, examples: Sequence[Example], layers: Sequence[int], firsts_only: bool = False
    ) -> Iterator[States]:
        """Encodes the examples in batches, and yields each batch's states after those layers.

        `firsts_only` says that only each sequence's first state will be read.
        """
        device = self.model.output_bias.device
        run = self._run or partial(self.model.encode_layers, firsts_only=firsts_only)
        tokens = CPU_BATCH_TOKENS if device.type == "cpu" else BATCH_TOKENS
        for rows in by_length([example.length for example in examples], tokens):
            batch = to_device(pack([examples[row] for row in rows]), device)
            yield rows, batch.packing, run(batch, layers)

    @torch.no_grad()
    def token_scores(self, examples: Sequence[Example]) -> list[Tensor]:
        """Returns each example's [tokens, labels], from a head that scores every token."""
        config, found = self.model.config, dict[int, Tensor]()
        head = self.model.get_submodule(config.task_head or "")
        for rows, packing, (states,) in self.states(examples, [config.layers]):
            found |= dict(zip(rows, head(states).cpu().split(packing.lengths), strict=True))
        return [found[row] for row in range(len(examples))]


def language_row(config: ModelConfig, lang: str | None) -> int:
    """Returns a language's row in the model's language embeddings, or 0 if it has none."""
    if not config.language_embeddings:
        return 0
    if lang is None or not (own := matching(lang, config.languages)):
        problem = "needs the text's language (--lang)" if lang is None else f"has no {lang}"
        raise UserError(f"this model {problem}; its languages are {', '.join(config.languages)}")
    return config.languages.index(own)


def in_windows(ids: Sequence[int], room: int, fewest: int = 1) -> list[NDArray[np.int32]]:
    """Cuts a text's tokens into windows of equal length, each of at most `room`."""
    return np.array_split(np.array(ids, np.int32), max(fewest, -(-len(ids) // room)))


def by_length(lengths: Sequence[int], tokens: int) -> Iterator[NDArray[np.intp]]:
    """Groups rows into batches by length, as sequences of one length attend together."""
    order = np.argsort(lengths, kind="stable")
    batch_of = np.cumsum(np.array(lengths)[order]) // tokens
    yield from filter(len, np.split(order, np.flatnonzero(np.diff(batch_of)) + 1))
