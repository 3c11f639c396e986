"""A checkpoint holds whole tensors by name, and so resumes on any layout.

saving.py writes one. Its record lists a checksum for every file, so later damage is found before
anything is loaded.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unicoder.errors import UserError
from unicoder.trainer.base import files
from unicoder.trainer.base.console import say
from unicoder.trainer.model_files.model_folder import CHECKPOINTS, read_tensors
from unicoder.trainer.runtime.counters import Counters
from unicoder.trainer.runtime.run_folder import outputs_of

if TYPE_CHECKING:
    from unicoder.trainer.runtime.engine import Engine

RECORD, FORMAT = "checkpoint.json", 1
STATES = {"model": "weight", "adam-mean": "exp_avg", "adam-square": "exp_avg_sq"}  # by file name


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


def newest_sound(run: Path, set_aside: bool = True, up_to: int | None = None) -> Checkpoint | None:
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
            for folder in damaged if set_aside else ():
                _rename(folder, "damaged")
            return checkpoint
    if damaged:
        raise UserError(
            f"every checkpoint in {run} is damaged; restore one, or choose another --out"
        )
    return None


def _rename(folder: Path, reason: str) -> Path:
    names = (f"{reason}-{folder.name}{f'.{n}' * bool(n)}" for n in count())
    return folder.rename(next(p for p in map(folder.with_name, names) if not p.exists()))


def set_aside_after(run: Path, step: int) -> None:
    """Renames the checkpoints of an ending that a longer run replaces, the newest first."""
    for later in (later for later in reversed(saved_steps(run)) if later > step):
        kept = _rename(folder_of(run, later), "ended")
        say(f"the run goes on from before its ending, so step {later} is set aside as {kept}")


def _verified(folder: Path) -> Checkpoint:
    checkpoint = read_record(folder)
    if checkpoint != sealed(checkpoint):
        raise UserError(f"{folder / RECORD} is altered")
    for name, digest in checkpoint.sha256.items():
        if name != RECORD and files.sha256(folder / name) != digest:
            raise UserError(f"{folder / name} is truncated or altered")
    return checkpoint


def sealed(checkpoint: Checkpoint) -> Checkpoint:
    """Adds the checksum of the record itself to the others."""
    others = {name: digest for name, digest in checkpoint.sha256.items() if name != RECORD}
    text = files.dump_record(replace(checkpoint, sha256=others), FORMAT)
    return replace(checkpoint, sha256=others | {RECORD: hashlib.sha256(text.encode()).hexdigest()})


def load(run: Path, checkpoint: Checkpoint, engine: Engine) -> None:
    for prefix, state in STATES.items():
        engine.write(state, read_tensors(folder_of(run, checkpoint.step), prefix))
    engine.restore(checkpoint.counters)


def remove_old(run: Path, keep: int, spared: int = 0) -> None:
    """Keeps the newest `keep` checkpoints, that of `spared`, and any that holds a user's file."""
    for step in (step for step in saved_steps(run)[::-1][keep:] if step != spared):
        outputs_of(run).remove(str(folder_of(run, step).relative_to(run)))
