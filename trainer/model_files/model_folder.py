"""A stored model: config.json, the tokenizer, and whole fp32 weights by name."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.trainer.base.files import atomic_output, dump_record, parse_record
from unicoder.trainer.tokenizer import Tokenizer

CONFIG, FORMAT = "config.json", 1
WEIGHTS, PICKLED_WEIGHTS = "model.safetensors", "pytorch_model.bin"  # only others' models have that
CHECKPOINTS, STEP = "checkpoints/step-*", "step.txt"


def description(config: ModelConfig, tokenizer: Tokenizer) -> dict[str, bytes]:
    """The files beside the weights, by name."""
    return {CONFIG: dump_record(config, FORMAT).encode(), tokenizer.file_name: tokenizer.content}


def save_model(
    folder: Path,
    config: ModelConfig,
    tokenizer: Tokenizer,
    weights: Mapping[str, Tensor],
    step: int = 0,
    notes: Mapping[str, bytes] | None = None,
) -> None:
    with atomic_output(folder) as draft:
        draft.mkdir()
        (draft / STEP).write_text(f"{step}\n")
        for name, content in {**description(config, tokenizer), **(notes or {})}.items():
            (draft / name).write_bytes(content)
        with writing_tensors(draft):
            safetensors.torch.save_file(dict(weights), draft / WEIGHTS)


@contextmanager
def writing_tensors(folder: Path) -> Iterator[None]:
    """safetensors has an error of its own for a full disk, and makes its files private."""
    try:
        yield
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from None
    for path in folder.rglob("*.safetensors"):
        path.chmod((folder / CONFIG).stat().st_mode)


def tensor_files(folder: Path, name: str) -> list[Path]:
    """That file, or else its numbered parts; and never a copy such as model_old.safetensors."""
    path = folder / name
    parts = folder.glob(f"{path.stem}-[0-9][0-9][0-9][0-9]*{path.suffix}")
    return [path] if path.exists() else sorted(parts)


def fingerprint_of(folder: Path) -> str:
    """From a thousand places in each file of weights, of which any training changes some."""
    digest = hashlib.sha256()
    for path in (*tensor_files(folder, WEIGHTS), *tensor_files(folder, PICKLED_WEIGHTS)):
        with path.open("rb") as file:
            for place in range(1000):
                file.seek(path.stat().st_size * place // 1000)
                digest.update(file.read(64))
    return digest.hexdigest()[:16]


def find_model(path: Path) -> Path:
    """A model folder or a checkpoint; or in a run, its model, unless a checkpoint is later."""
    stamp, checkpoints = path / "model" / STEP, sorted(path.glob(CHECKPOINTS), reverse=True)
    finished = f"step-{stamp.read_text().strip():0>9}" if stamp.exists() else ""
    later = [folder for folder in checkpoints if folder.name > finished]
    for folder in (path, *later, path / "model"):
        if (folder / CONFIG).is_file():
            return folder
    raise UserError(f"no model in {path}; give a run that has saved, or a folder with a {CONFIG}")


def read_config(folder: Path) -> ModelConfig:
    return parse_record((folder / CONFIG).read_bytes(), ModelConfig, FORMAT, folder / CONFIG)


def read_tensors(folder: Path, prefix: str = "model") -> Iterator[tuple[str, Tensor]]:
    for path in tensor_files(folder, f"{prefix}.safetensors"):
        try:
            with safetensors.safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118
                    yield name, file.get_tensor(name)
        except safetensors.SafetensorError as error:
            raise UserError(f"{path} is damaged ({error}); restore it") from None
