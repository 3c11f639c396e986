"""Reads a model as `transformers` stores it, in a folder or on the Hugging Face hub."""

import json
import logging
import pickle
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from tqdm.auto import tqdm

from unicoder.errors import UserError
from unicoder.trainer.base.launch import Process
from unicoder.trainer.model_files.model_folder import PICKLED_WEIGHTS, WEIGHTS, tensor_files
from unicoder.trainer.tokenizer import Tokenizer
from unicoder.trainer.tokenizer.moses import Moses
from unicoder.trainer.tokenizer.tokenizer_json import TokenizerJson

DESCRIPTION = ["*.json", "merges.txt", "sentencepiece.bpe.model", "vocab.txt"]
# Folders that hold the same model for other runtimes. Those of its modules are numbered.
_OTHER_FOLDERS = "[!0-9]*/*"


def _unpickled_tensors(path: Path) -> dict[str, Tensor]:
    found = torch.load(path, "cpu", weights_only=True)
    if not isinstance(found, dict) or not all(map(torch.is_tensor, found.values())):
        raise pickle.UnpicklingError
    return {str(name): tensor for name, tensor in found.items()}


def require(package: str, purpose: str, extra: str = "hf") -> None:
    if not find_spec(package):
        raise UserError(f"{purpose} needs {package}: pip install 'unicoder-trainer[{extra}]'")


def is_hub_name(name: str) -> bool:
    has_the_form = re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name)
    return bool(has_the_form) and not Path(name.partition("/")[0]).exists()


class _TerminalBar(tqdm):  # type: ignore[type-arg]
    """A progress bar that stays out of logs."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["disable"] = None
        super().__init__(*arguments, **options)


def fetch(name: str, patterns: list[str]) -> Path:
    """Returns a model's folder, first downloading the matching files if it is on the hub."""
    if not is_hub_name(name):
        return Path(name)
    import huggingface_hub

    try:
        folder = huggingface_hub.snapshot_download(
            name, allow_patterns=patterns, ignore_patterns=_OTHER_FOLDERS, tqdm_class=_TerminalBar
        )
        return Path(folder)
    except (OSError, ValueError) as error:
        raise UserError(
            f"{name} is not a folder here, and the Hugging Face hub did not give it "
            f"({str(error).strip().splitlines()[0]}); "
            "check the name, or download it and give its folder"
        ) from None


@contextmanager
def quietly() -> Iterator[None]:
    """Silences `transformers`' bars and advice, for a caller that checks the outcome itself.

    It silences what `transformers` imports, too: DeepSpeed warns on a machine with no GPU.
    """
    from transformers.utils.logging import set_tqdm_hook

    if not Process.is_ours:
        yield
        return
    level = logging.root.manager.disable
    logging.disable(max(level, logging.WARNING))
    hook = set_tqdm_hook(lambda bar, words, options: bar(*words, **options | {"disable": True}))
    try:
        yield
    finally:
        logging.disable(level)
        set_tqdm_hook(hook)


def read_tokenizer(folder: Path, name: str) -> Tokenizer:
    require("transformers", f"reading {name}")
    from transformers import AutoTokenizer

    try:
        if not any((folder / file).exists() for file in ("tokenizer.json", *DESCRIPTION[1:])):
            raise FileNotFoundError("it has no tokenizer files")  # or it would load as empty
        with quietly():
            theirs = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if hasattr(theirs, "bpe_ranks"):
            return Moses.of(theirs)
        return TokenizerJson(theirs.backend_tokenizer.to_str().encode())
    except Exception as error:  # `transformers` and its libraries raise errors of any kind
        raise UserError(
            f"cannot read the tokenizer of {name}: {str(error).strip()[:300]}"
        ) from None


def read_tensor_files(name: str, subfolder: str = "") -> dict[str, Tensor]:
    """Reads the weights at a model's top, or those of one of its modules, by their own names."""
    for file, read in ((WEIGHTS, load_file), (PICKLED_WEIGHTS, _unpickled_tensors)):
        weights: dict[str, Tensor] = {}
        folder = fetch(name, [str(Path(subfolder, file.replace(".", "*.")))]) / subfolder
        for path in tensor_files(folder, file):
            try:
                weights |= read(path)
            except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError):
                raise UserError(f"{path} is damaged, or holds more than tensors") from None
        if weights:
            return weights
    where = Path(name, subfolder)
    raise UserError(f"{where} has no weights: expected {WEIGHTS} or {PICKLED_WEIGHTS}")


def read_description(path: Path) -> dict[str, object] | None:
    """Returns the content of a config.json that `transformers` wrote, or else None."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) and "model_type" in content else None
