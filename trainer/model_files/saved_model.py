"""Whatever a user may give as MODEL: a run, a checkpoint, a model folder or a hub name."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.model.convert import LANGUAGE_MODEL, from_transformers
from unicoder.model.convert.configs import config_from_transformers
from unicoder.model.ops.backends import select_kernels
from unicoder.model.unicoder import OPTIONAL_WEIGHTS, Unicoder
from unicoder.trainer.base import gpu
from unicoder.trainer.base.files import DRAFT, reading_patiently
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.manifest import FILE_NAME
from unicoder.trainer.model_files import huggingface
from unicoder.trainer.model_files.model_folder import (
    CHECKPOINTS,
    CONFIG,
    STEP,
    find_model,
    fingerprint_of,
    read_config,
    read_tensors,
    verify,
)
from unicoder.trainer.model_files.sentence_model import dense_weights, with_sentences
from unicoder.trainer.tokenizer import Tokenizer, open_tokenizer, parse_tokenizer
from unicoder.trainer.tokenizer.tokenizer_json import TokenizerJson

Part = TypeVar("Part")


class SavedModel:
    """A model by its name. Only the parts that are asked for are read, or downloaded."""

    def __init__(self, name: str) -> None:
        self.name, self._root = name, huggingface.fetch(name, huggingface.DESCRIPTION)
        theirs = self._read(lambda folder: huggingface.read_description(folder / CONFIG))
        self._foreign = theirs is not None
        if theirs:
            encoder = config_from_transformers(theirs, name)
            self.config = with_sentences(encoder, find_model(self._root), name)
        else:
            self.config = self._read(read_config)

    def _read(self, read: Callable[[Path], Part]) -> Part:
        """Reads from the latest state of a run, and again if training replaces that meanwhile."""
        while True:
            before = self._states()
            try:
                return reading_patiently(lambda: read(find_model(self._root)))
            except (UserError, OSError):
                if self._states() == before:
                    raise

    def _states(self) -> list[Path]:
        """Lists what comes or goes when a run saves."""
        patterns = CHECKPOINTS, f".model.*{DRAFT}", f"model/{STEP}"
        return sorted(path for pattern in patterns for path in self._root.glob(pattern))

    @cached_property
    def version(self) -> str:
        """Changes if the name comes to mean a later state of the model."""
        if huggingface.is_hub_name(self.name):
            folder = self._root.resolve()
            return f"{folder.parent.name}/{folder.name}"  # its commit
        return self._read(fingerprint_of)

    @cached_property
    def identity(self) -> tuple[object, ...]:
        """All that decides its vectors: its weights, its settings and its tokenizer."""
        dense = []
        if not huggingface.is_hub_name(self.name):  # whose commit covers its dense layers too
            dense = self._read(lambda folder: [*map(fingerprint_of, sorted(folder.glob("*Dense")))])
        return self.version, self.config, self.tokenizer.vocabulary, dense

    @cached_property
    def tokenizer(self) -> Tokenizer:
        if not self._foreign:
            return self._read(_checked_tokenizer)
        tokenizer = huggingface.read_tokenizer(find_model(self._root), self.name)
        if len(tokenizer) > self.config.vocab_size:
            raise UserError(f"the tokenizer of {self.name} has more pieces than the model has rows")
        return tokenizer

    def weights(self) -> dict[str, Tensor]:
        """Reads and checks every weight. An optional head that it lacks is initialised afresh."""
        with torch.device("meta"):
            model = Unicoder(self.config)
        if self._foreign:
            theirs = huggingface.read_tensor_files(self.name)
            weights = from_transformers(self.config, theirs, self.name)
            if self.config.sentences:
                weights |= dense_weights(find_model(self._root), self.name)
            if "output_bias" not in weights:
                weights |= model.initial_weights(0, only=LANGUAGE_MODEL)
        else:
            weights = self._read(_checked_weights)
        weights = dict(model.initial_weights(0, only=OPTIONAL_WEIGHTS)) | weights
        self._check_shapes(weights, model.state_dict())
        return weights

    def _check_shapes(self, found: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
        problem = f"the weights of {self.name} do not fit its {CONFIG}"
        for name in sorted({*found, *expected}):
            if name not in found or name not in expected:
                raise UserError(
                    f"{problem}: {name} is {'unexpected' if name in found else 'missing'}"
                )
            if found[name].shape != expected[name].shape:
                shapes = f"{list(found[name].shape)}, not {list(expected[name].shape)}"
                raise UserError(f"{problem}: {name} is {shapes}")

    def model(self, device_name: str | None = None, dtype: torch.dtype = torch.float32) -> Unicoder:
        """Builds the model for inference, by default on a GPU if there is one."""
        return for_inference(self.config, self.weights(), device_name, dtype)


def for_inference(
    config: ModelConfig, weights: dict[str, Tensor], device_name: str | None, dtype: torch.dtype
) -> Unicoder:
    device = torch.device(device_name or gpu.default_device(training=False))
    with torch.device("meta"):
        model = Unicoder(config, select_kernels("auto", device, dtype))
    model.load_state_dict(weights, assign=True)
    return model.to(device, dtype).eval()


def _checked_tokenizer(folder: Path) -> Tokenizer:
    verify(folder, "tokenizer")
    return open_tokenizer(folder)


def _checked_weights(folder: Path) -> dict[str, Tensor]:
    verify(folder, "model")
    weights = dict(read_tensors(folder))
    (folder / CONFIG).stat()  # raises if a checkpoint was removed before all its parts were read
    return weights


def tokenizer_of(name: str) -> Tokenizer:
    """Opens the tokenizer of a MODEL or of prepared data, or a tokenizer.json by itself."""
    if (path := Path(name)).is_file() and path.suffix == ".json":
        return parse_tokenizer(TokenizerJson.file_name, path.read_bytes(), path)
    return (Dataset(name) if Path(name, FILE_NAME).is_file() else SavedModel(name)).tokenizer
