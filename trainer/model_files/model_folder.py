"""A stored model: config.json, the tokenizer, and whole fp32 weights by name."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.trainer import migrations
from unicoder.trainer.base.files import dump_record, parse_record, sha256
from unicoder.trainer.tokenizer import Tokenizer

CONFIG, CONFIG_FORMAT = "config.json", 2
FORMAT = 1  # of the other records
WEIGHTS, PICKLED_WEIGHTS = "model.safetensors", "pytorch_model.bin"  # only others' models have that
CHECKPOINTS, STEP = "checkpoints/step-*", "step.txt"
CHECKSUMS, SCORES = "checksums.json", "scores.json"


@dataclass(frozen=True)
class Checksums:
    sha256: dict[str, str]  # by file name, as in a checkpoint's record


@dataclass(frozen=True)
class Scores:
    """The record beside a model that was chosen by its held-out loss, and not as the last."""

    step: int
    basis: str  # a digest of what the scores were measured on
    values: dict[str, int | float]  # as in that step's line of metrics


def read_scores(folder: Path) -> Scores | None:
    path = folder / SCORES
    return parse_record(path.read_bytes(), Scores, FORMAT, path) if path.exists() else None


def description(config: ModelConfig, tokenizer: Tokenizer) -> dict[str, bytes]:
    """Returns the files that lie beside the weights, by name."""
    return {
        CONFIG: dump_record(config, CONFIG_FORMAT).encode(),
        tokenizer.file_name: tokenizer.content,
    }


def write_model(
    folder: Path,
    config: ModelConfig,
    tokenizer: Tokenizer,
    weights: Mapping[str, Tensor],
    step: int = 0,
    notes: Mapping[str, bytes] | None = None,
) -> None:
    """Makes and fills a new folder. `notes` are further files, by name."""
    folder.mkdir(parents=True)
    (folder / STEP).write_text(f"{step}\n")
    for name, content in {**description(config, tokenizer), **(notes or {})}.items():
        (folder / name).write_bytes(content)
    with writing_tensors(folder):
        safetensors.torch.save_file(dict(weights), folder / WEIGHTS)
    checksums = Checksums({name: sha256(folder / name) for name in (WEIGHTS, tokenizer.file_name)})
    (folder / CHECKSUMS).write_text(dump_record(checksums, FORMAT))


def verify(folder: Path, prefix: str) -> None:
    """Checks the files whose names have that prefix. A model of release 0.1.0 has no checksums."""
    for record in filter(Path.exists, (folder / CHECKSUMS, folder / "checkpoint.json")):
        checksums = parse_record(record.read_bytes(), Checksums, FORMAT, record)
        for name, digest in checksums.sha256.items():
            if name.startswith(prefix) and sha256(folder / name) != digest:
                raise UserError(
                    f"{folder / name} is damaged: its checksum is not the one in {record.name}; "
                    "restore it, or use another checkpoint"
                )


@contextmanager
def writing_tensors(folder: Path) -> Iterator[None]:
    """Turns Rust libraries' errors for a full disk into ours, and lets others read their files."""
    try:
        yield
    except Exception as error:  # `tokenizers` has no narrower kind
        if found := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from None
        raise
    for path in folder.rglob("*.safetensors"):
        path.chmod((folder / CONFIG).stat().st_mode)


def tensor_files(folder: Path, name: str) -> list[Path]:
    """Finds that file, or its numbered parts, but never a copy such as model_old.safetensors."""
    path = folder / name
    parts = folder.glob(f"{path.stem}-[0-9][0-9][0-9][0-9]*{path.suffix}")
    return [path] if path.exists() else sorted(parts)


def fingerprint_of(folder: Path) -> str:
    """Hashes a thousand spots in each file of weights, some of which any training changes."""
    digest = hashlib.sha256()
    for path in (*tensor_files(folder, WEIGHTS), *tensor_files(folder, PICKLED_WEIGHTS)):
        with path.open("rb") as file:
            for place in range(1000):
                file.seek(path.stat().st_size * place // 1000)
                digest.update(file.read(64))
    return digest.hexdigest()[:16]


def find_model(path: Path) -> Path:
    """Returns `path` if it is a model; or a run's model, unless a checkpoint is later."""
    stamp, checkpoints = path / "model" / STEP, sorted(path.glob(CHECKPOINTS), reverse=True)
    finished = f"step-{stamp.read_text().strip():0>9}" if stamp.exists() else ""
    later = [folder for folder in checkpoints if folder.name > finished]
    for folder in (path, *later, path / "model"):
        if (folder / CONFIG).is_file():
            return folder
    raise UserError(f"no model in {path}; give a run that has saved, or a folder with a {CONFIG}")


def read_config(folder: Path) -> ModelConfig:
    path = folder / CONFIG
    return parse_record(
        path.read_bytes(), ModelConfig, CONFIG_FORMAT, path, migrations.model_config
    )


def read_tensors(folder: Path, prefix: str = "model") -> Iterator[tuple[str, Tensor]]:
    for path in tensor_files(folder, f"{prefix}.safetensors"):
        try:
            with safetensors.safe_open(path, "pt") as file:
                for name in file.keys():  # noqa: SIM118
                    yield name, file.get_tensor(name)
        except safetensors.SafetensorError as error:
            raise UserError(f"{path} is damaged ({error}); restore it") from None
        except RuntimeError:
            path.stat()  # torch opens the file again, and has no OSError for one that has gone
            raise
