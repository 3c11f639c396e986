"""Whatever a user may give as MODEL: a run, a checkpoint, a model folder, XLM or XLM-R."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.convert.configs import config_from_transformers
from unicoder.model.ops.backends import select_kernels
from unicoder.model.unicoder import OPTIONAL_WEIGHTS, Unicoder
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.manifest import FILE_NAME
from unicoder.trainer.model_files import huggingface
from unicoder.trainer.model_files.model_folder import (
    CONFIG,
    find_model,
    fingerprint_of,
    read_config,
    read_tensors,
)
from unicoder.trainer.tokenizer import Tokenizer, open_tokenizer


class SavedModel:
    """Reads, or downloads, only the parts that are asked for."""

    def __init__(self, name: str) -> None:
        self.name, self._folder = name, find_model(huggingface.fetch(name, huggingface.DESCRIPTION))
        theirs = huggingface.read_description(self._folder / CONFIG)
        self._foreign = theirs is not None
        self.config = (
            config_from_transformers(theirs, name) if theirs else read_config(self._folder)
        )

    @cached_property
    def version(self) -> str:
        """Changes if the name comes to mean a later state of the model."""
        folder = self._folder.resolve()
        if huggingface.is_hub_name(self.name):
            return f"{folder.parent.name}/{folder.name}"  # its commit
        return fingerprint_of(folder)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        if not self._foreign:
            return open_tokenizer(self._folder)
        tokenizer = huggingface.read_tokenizer(self._folder, self.name)
        if len(tokenizer) > self.config.vocab_size:
            raise UserError(f"the tokenizer of {self.name} has more pieces than the model has rows")
        return tokenizer

    def weights(self) -> dict[str, Tensor]:
        """All of them, of the right shapes. A foreign model gets our two small heads, untrained."""
        with torch.device("meta"):
            model = Unicoder(self.config)
        if self._foreign:
            weights = huggingface.read_weights(self.name, self.config)
        else:
            weights = dict(read_tensors(self._folder))
        weights = dict(model.initial_weights(0, only=OPTIONAL_WEIGHTS)) | weights
        for name in _misfits(weights, model.state_dict()):
            raise UserError(f"the weights of {self.name} do not fit its {CONFIG}: {name}")
        return weights

    def model(self, device_name: str | None = None) -> Unicoder:
        """By default on a GPU, if there is one."""
        device = torch.device(device_name or ("cuda" if torch.cuda.is_available() else "cpu"))
        with torch.device("meta"):
            model = Unicoder(self.config, select_kernels("auto", device, torch.float32))
        model.load_state_dict(self.weights(), assign=True)
        return model.to(device).eval()


def _misfits(found: dict[str, Tensor], expected: dict[str, Tensor]) -> Iterator[str]:
    for name in sorted({*found, *expected}):
        if name not in found or name not in expected:
            yield f"{name} is {'unexpected' if name in found else 'missing'}"
        elif found[name].shape != expected[name].shape:
            yield f"{name} is {list(found[name].shape)}, not {list(expected[name].shape)}"


def tokenizer_of(name: str) -> Tokenizer:
    """That of a MODEL, or of prepared data."""
    return (Dataset(name) if Path(name, FILE_NAME).is_file() else SavedModel(name)).tokenizer
