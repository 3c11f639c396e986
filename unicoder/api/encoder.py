"""Opens the model of a command that only computes with it."""

from collections.abc import Callable, Iterable
from functools import cache
from os import fspath
from typing import TypeVar

import torch

from unicoder.api.options import Precision, StrPath
from unicoder.errors import UserError
from unicoder.trainer.base.gpu import own_device
from unicoder.trainer.evaluation.pair_scores import Scorer
from unicoder.trainer.formats.pair_file import PairFile
from unicoder.trainer.inference.batching import Inference, language_row
from unicoder.trainer.inference.embedder import Embedder, checked_layer, prompt_text
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.runtime.hardware import DTYPES, native_precisions
from unicoder.trainer.runtime.heap import limit_plan_caches
from unicoder.trainer.tokenizer.coverage import count_unreadable

Use = TypeVar("Use", bound=Inference)


class Encoder:
    """A model that is loaded only when it is needed, as the work may be done already."""

    def __init__(
        self,
        model: StrPath,
        layer: int | None,
        precision: Precision,
        shared: bool = True,
        prompt: str | None = None,
    ) -> None:
        """A model whose results are `shared` with other processes must not change meanwhile."""
        self._saved, self._precision, self._shared = SavedModel(fspath(model)), precision, shared
        checked_layer(self._saved.config, layer)
        prompt_text(self._saved.config.sentences if layer is None else None, prompt)
        # All that decides its vectors.
        self.terms = (
            self._saved.identity if shared else None,
            layer,
            precision,
            *filter(None, [prompt]),
        )
        self.scorer: Callable[[], Scorer] = cache(lambda: Scorer(self.embedder(), layer, prompt))

    def check(self, *languages: str | None) -> None:
        for language in languages:
            language_row(self._saved.config, language)

    def count_unreadable(self, texts: Iterable[str], where: object) -> int:
        return count_unreadable(self._saved.tokenizer, texts, where)

    def check_scripts(self, pairs: PairFile) -> None:
        for side, language in enumerate(pairs.languages):
            self.count_unreadable((row[side] for row in pairs), language)

    def embedder(self) -> Embedder:
        return self.opened_as(Embedder)

    def opened_as(self, kind: type[Use]) -> Use:
        saved, device, precision = self._saved, own_device(), self._precision
        name = native_precisions(torch.device(device))[0] if precision == "auto" else precision
        limit_plan_caches()  # or memory would grow with the input, in bf16 and on AMD processors
        model = saved.model(device, DTYPES[name])
        if self._shared and SavedModel(saved.name).version != saved.version:
            raise UserError(f"{saved.name} is still being trained; give one of its checkpoints")
        return kind(model, saved.tokenizer)
