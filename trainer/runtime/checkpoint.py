"""A checkpoint holds whole tensors by name, and so resumes on any layout.

saving.py writes one. Its record lists a checksum for every file, so later damage is found before
anything is loaded.
"""

import hashlib
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.base import files
from unicoder.trainer.base.console import say
from unicoder.trainer.model_files.model_folder import CHECKPOINTS
from unicoder.trainer.runtime.run_folder import outputs_of

RECORD, FORMAT = "checkpoint.json", 1
STATES = {"model": "weight", "adam-mean": "exp_avg", "adam-square": "exp_avg_sq"}  # by file name


@dataclass
class Counters:
    """The engine's state that is not a tensor."""

    updates: int = 0  # Adam's own count of steps
    skipped: int = 0
    skipped_in_a_row: int = 0
    loss_scaler: dict[str, int | float] = field(default_factory=dict)  # of fp16


@dataclass(frozen=True)
class Checkpoint:
    step: int
    tokens: int
    counters: Counters
    settings: dict[str, Any]
    data: dict[str, str]  # fingerprints
    sha256: dict[str, str] = field(default_factory=dict)  # by file name


def folder_of(run: Path, step: int) -> Path:
    return run / CHECKPOINTS.replace("*", f"{step:09}")


def saved_steps(run: Path) -> list[int]:
    numbers = (path.name.removeprefix("step-") for path in run.glob(CHECKPOINTS))
    return sorted(int(number) for number in numbers if number.isdecimal())


def read_record(folder: Path) -> Checkpoint:
    return files.parse_record((folder / RECORD).read_bytes(), Checkpoint, FORMAT, folder / RECORD)


def newest_intact(run: Path, set_aside: bool = True, up_to: int | None = None) -> Checkpoint | None:
    """Finds the newest checkpoint that is intact. Damaged ones after it are renamed.

    Only a wrong checksum or a missing file is damage. Any other error leaves everything as it is.
    """
    damaged: list[Path] = []
    for step in reversed([step for step in saved_steps(run) if step <= (up_to or step)]):
        folder = folder_of(run, step)
        try:
            checkpoint = files.reading_patiently(partial(_verified, folder))
        except files.NewerFormatError:
            raise
        except (UserError, FileNotFoundError, NotADirectoryError) as error:
            damaged.append(folder)
            cause = files.explain(error) if isinstance(error, OSError) else error
            say(f"warning: the checkpoint of step {step} is damaged: {cause}")
        else:
            if set_aside:
                for folder in damaged:
                    _rename(folder, "damaged")
            return checkpoint
    if damaged:
        raise UserError(
            f"every checkpoint in {run} is damaged; restore one, or choose another --out"
        )
    return None


def _rename(folder: Path, reason: str) -> Path:
    for number in count():
        suffix = f".{number}" if number else ""
        if not (target := folder.with_name(f"{reason}-{folder.name}{suffix}")).exists():
            break
    return folder.rename(target)


def set_aside_after(run: Path, step: int) -> None:
    """Renames the checkpoints of a decay phase that a longer run replaces, the newest first."""
    for later in reversed(saved_steps(run)):
        if later > step:
            kept = _rename(folder_of(run, later), "ended")
            say(f"the run goes on from before its decay phase; step {later} is set aside as {kept}")


def _verified(folder: Path) -> Checkpoint:
    checkpoint = read_record(folder)
    if checkpoint != with_own_checksum(checkpoint):
        raise UserError(f"{folder / RECORD} is altered")
    for name, digest in checkpoint.sha256.items():
        if name != RECORD and files.sha256(folder / name) != digest:
            raise UserError(f"{folder / name} is truncated or altered")
    return checkpoint


def with_own_checksum(checkpoint: Checkpoint) -> Checkpoint:
    """Adds the checksum of the record itself to the others."""
    others = {name: digest for name, digest in checkpoint.sha256.items() if name != RECORD}
    text = files.dump_record(replace(checkpoint, sha256=others), FORMAT)
    return replace(checkpoint, sha256=others | {RECORD: hashlib.sha256(text.encode()).hexdigest()})


def remove_old(run: Path, keep: int, spared: int = 0) -> None:
    """Keeps the newest `keep` checkpoints, that of `spared`, and any that holds a user's file."""
    for step in saved_steps(run)[::-1][keep:]:
        if step != spared:
            outputs_of(run).remove(str(folder_of(run, step).relative_to(run)))
