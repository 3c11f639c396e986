"""`unicoder.load`."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import InstanceOf

from unicoder.api.command import command
from unicoder.api.options import AnyModel
from unicoder.errors import UserError, suggest
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.model_files.saved_model import for_inference
from unicoder.trainer.runtime.hardware import DTYPES, native_precisions
from unicoder.trainer.tasks import task_of
from unicoder.trainer.tasks.classify import TextTask
from unicoder.trainer.tokenizer.coverage import count_unreadable


class Model(Embedder):
    """A trained model, which can `embed`; and `predict`, if it was fine-tuned.

    Its `model` is a plain `torch.nn.Module`.
    """

    def embed(
        self,
        sentences: Sequence[str],
        lang: str | None = None,
        layer: int | None = None,
        precision: str = "fp32",
        *,
        prompt: str | None = None,
    ) -> NDArray[np.float32]:
        """Returns [sentences, width], the mean of each sentence's states after block `layer`.

        `precision` is that of the computation: fp32, bf16, fp16, or `auto` for the fastest here.
        With no `layer`, a `sentence-transformers` model gives its own vectors, by its `prompt`.
        """
        if precision == "auto":
            precision = native_precisions(self.model.output_bias.device)[0]
        if precision not in DTYPES:
            raise UserError(f"--precision {precision}: {suggest(precision, ['auto', *DTYPES])}")
        sentences = [text for (text,) in self._checked(sentences, pairs=False)]
        embedder = self if precision == "fp32" else self._rounded(DTYPES[precision])
        return Embedder.embed(embedder, sentences, lang, layer, prompt=prompt)

    @property
    def labels(self) -> tuple[str, ...]:
        return task_of(self.model.config).labels

    def predict(self, texts: Sequence[Sequence[str]], lang: str | None = None) -> list[Any]:
        """Returns a label and its probability for each text or pair; for other tasks, a record."""
        task = task_of(self.model.config)
        if task.one_class:
            rows = self.probabilities(texts, lang)
            return [(task.labels[row.argmax()], float(row.max())) for row in rows]
        return task.predict(self, self._checked(texts, pairs=True), lang)

    def probabilities(
        self, texts: Sequence[Sequence[str]], lang: str | None = None
    ) -> NDArray[np.float32]:
        """Returns each label's probability, [texts, labels]."""
        if not isinstance(task := task_of(self.model.config), TextTask):
            raise UserError("this model's labels mark parts of a text; use `predict`")
        logits, _ = task.logits(self, self._checked(texts, pairs=True), lang)
        return task.activation(logits, self.model.config).numpy()

    def _checked(self, texts: Iterable[Any], pairs: bool) -> list[list[str]]:
        """Returns each row as a list of one text, or of two if `pairs` are allowed."""
        if isinstance(texts, str):
            raise TypeError("give a list of texts, not one string")
        rows = list[list[str]]()
        for text in texts:
            is_pair = pairs and isinstance(text, list | tuple | np.ndarray) and 0 < len(text) <= 2
            parts = list(text) if is_pair else [text]
            if not all(isinstance(part, str) for part in parts):
                raise UserError(
                    f"row {len(rows)} (counted from 0) is {text!r:.60}, which is no text; "
                    'leave it out, or put "" in its place'
                )
            rows.append(parts)
        count_unreadable(self.tokenizer, chain(*rows), "the list")
        return rows

    def _rounded(self, dtype: torch.dtype) -> Embedder:
        """Makes a copy in that precision, which is kept for the next call."""
        copies: dict[torch.dtype, Embedder] = vars(self).setdefault("_copies", {})
        if dtype not in copies:
            device = str(self.model.output_bias.device)
            model = for_inference(self.model.config, self.model.state_dict(), device, dtype)
            copies[dtype] = Embedder(model, self.tokenizer)
        return copies[dtype]


@command
def load(
    model: AnyModel,
    device: Annotated[str | InstanceOf[torch.device] | None, "(default: a GPU, if any)"] = None,
) -> Model:
    """Opens a model in this process, to embed and predict with."""
    if device and not re.fullmatch(r"(cpu|cuda|mps|xpu)(:\d+)?", str(device)):
        raise UserError(f"{device} is no device; give one such as cpu, cuda or cuda:1")
    if str(device).startswith("cuda") and (torch.device(str(device)).index or 0) >= (
        count := torch.cuda.device_count()
    ):
        raise UserError(f"there is no {device}, as torch finds {count} GPUs; see `unicoder doctor`")
    return Model.open(model, str(device) if device else None)
