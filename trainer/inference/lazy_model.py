"""The model of a command that only runs it: checked at once, and loaded when it is first needed."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from os import PathLike, fspath

import numpy as np
import torch
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.trainer.base.gpu import own_device
from unicoder.trainer.formats.pair_file import PairFile
from unicoder.trainer.formats.texts import Texts
from unicoder.trainer.inference.batching import language_row
from unicoder.trainer.inference.embedder import Embedder, checked_layer, prompt_text, unit_rows
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.runtime.hardware import DTYPES, native_precisions
from unicoder.trainer.runtime.heap import limit_plan_caches
from unicoder.trainer.tokenizer.coverage import count_unreadable


class LazyModel:
    """A stored model, and how to run it. If the work is done already, it is never loaded."""

    def __init__(
        self,
        name: str | PathLike[str],
        precision: str = "auto",
        layer: int | None = None,
        prompt: str | None = None,
    ) -> None:
        self.saved, self.precision = SavedModel(fspath(name)), precision
        self.layer, self.prompt = layer, prompt
        self._version: str | None = None  # of the weights that cached results belong to
        checked_layer(self.saved.config, layer)
        prompt_text(self.saved.config.sentences if layer is None else None, prompt)

    def key(self) -> tuple[object, ...]:
        """Returns all that its outputs depend on. From then on, the model must not change."""
        self._version = self.saved.version
        key = self.saved.identity, self.layer, self.precision
        return (*key, self.prompt) if self.prompt else key

    def check(self, language: str, texts: Iterable[str], where: object) -> None:
        """Refuses a language or a script that the model lacks."""
        language_row(self.saved.config, language)
        count_unreadable(self.saved.tokenizer, texts, where)

    def check_pairs(self, pairs: PairFile) -> None:
        for side, language in enumerate(pairs.languages):
            self.check(language, (row[side] for row in pairs), language)

    def check_texts(self, texts: Texts) -> int:
        """As `check`, for records that name their own languages. It counts the unreadable ones."""
        if self.saved.config.language_embeddings:
            rows = {text.language: text.number for text in texts if any(text.texts)}
            for language, number in rows.items():
                try:
                    language_row(self.saved.config, language)
                except UserError as error:
                    raise UserError(f"{texts.table.place(number)}: {error}") from None
        return count_unreadable(self.saved.tokenizer, texts.strings(), texts.table.file)

    @cached_property
    def embedder(self) -> Embedder:
        saved, device, precision = self.saved, own_device(), self.precision
        if precision == "auto":
            precision = native_precisions(torch.device(device))[0]
        limit_plan_caches()  # or memory would grow with the input, in bf16 and on AMD processors
        model = saved.model(device, DTYPES[precision])
        if self._version and SavedModel(saved.name).version != self._version:
            raise UserError(f"{saved.name} is still being trained; give one of its checkpoints")
        return Embedder(model, saved.tokenizer)

    def unit_vectors(self, sentences: Sequence[str], language: str | None) -> NDArray[np.float32]:
        return unit_rows(self.embedder.embed(sentences, language, self.layer, prompt=self.prompt))
