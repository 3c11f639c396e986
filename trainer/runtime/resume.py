"""The checks on resuming: what has changed since a run began, and whether it may."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer import migrations
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import reading_patiently
from unicoder.trainer.runtime import checkpoint
from unicoder.trainer.runtime.checkpoint import Checkpoint, newest_intact
from unicoder.trainer.settings.presets import PAPER
from unicoder.trainer.settings.pretrain import FIXED_FOR_A_RUN
from unicoder.trainer.settings.run import RunSettings, flag

# All that depends on a release's defaults, or is derived at a run's first start.
_KEPT = (
    *PAPER, "architecture", "objectives", "steps", "planned_steps", "lr", "warmup",
    "contrastive_pairs", "sentence_layer",
)  # fmt: skip
_UNREPORTED = "new_data", "passed_on"


def begun_with(run: Path) -> dict[str, Any]:
    """Returns the settings that a run keeps, whatever the defaults have become."""
    for step in reversed(checkpoint.saved_steps(run)):
        with suppress(UserError, FileNotFoundError, NotADirectoryError):  # reported as it resumes
            folder = checkpoint.folder_of(run, step)
            record = reading_patiently(partial(checkpoint.read_record, folder))
            if record == checkpoint.with_own_checksum(record):
                recorded = migrations.checkpoint_settings(record.settings)
                is_pretraining = "objectives" in recorded
                return {k: v for k, v in recorded.items() if k in _KEPT and is_pretraining}
    return {}


def changes(
    out: object, before: Mapping[str, Any], now: Mapping[str, Any], fixed: Collection[str]
) -> dict[str, str]:
    """Describes each value that differs from before, and refuses if any of them is `fixed`."""
    changed = {
        name: " → ".join(json.dumps(each, ensure_ascii=False) for each in (before[name], value))
        for name, value in now.items()
        if before.get(name, value) != value
    }
    if refused := [f"{name} ({change})" for name, change in changed.items() if name in fixed]:
        raise UserError(
            f"{out} holds a run with another {', '.join(refused)}; "
            "restore that, or choose another --out"
        )
    return changed


def compare(
    saved: Checkpoint, settings: Mapping[str, Any], data: Mapping[str, str], new_data: bool
) -> list[str]:
    """Returns a line for each change since the checkpoint, or refuses one that cannot be made."""
    parts = sorted(p for p in {*data, *saved.data} if data.get(p) != saved.data.get(p))
    listed = ", ".join(parts[:6]) + (f" and {len(parts) - 6} more" if len(parts) > 6 else "")
    if "tokenizer" in parts:
        raise UserError(
            f"{settings['data']} has another tokenizer than this run, so its ids mean other "
            f"words; prepare it again with --tokenizer {settings['out']}, and add --new-data"
        )
    if parts and not new_data:
        raise UserError(
            f"{settings['data']} is not the data that this run was trained on; it differs in: "
            f"{listed}. Add --new-data to go on with it"
        )
    if bool(saved.settings.get("teacher")) != bool(settings.get("teacher")):  # it may have moved
        raise UserError(
            f"{settings['out']} holds a run {'without' if settings['teacher'] else 'with'} "
            "--teacher; restore that, or choose another --out"
        )
    fixed = {name: flag(name) for name in FIXED_FOR_A_RUN}
    before, now = (
        {fixed.get(k, k): v for k, v in s.items()}
        for s in (migrations.checkpoint_settings(saved.settings), settings)
    )
    changed = changes(settings["out"], before, now, fixed.values())
    lines = [f"changed {name}: {text}" for name, text in changed.items() if name not in _UNREPORTED]
    return [*lines, f"changed data: {listed}"] if parts else lines


def resume_point(settings: RunSettings, set_aside: bool = True) -> Checkpoint | None:
    """Finds the newest checkpoint. A run that is extended goes back to before its decay phase."""
    newest = newest_intact(settings.out, set_aside)
    if not newest or newest.settings["steps"] >= settings.steps:
        return newest
    names = "steps", "decay", "alpha", "mask_rate"
    as_it_ran = settings.model_copy(update={name: newest.settings.get(name) for name in names})
    if not 0 < (stable := as_it_ran.turning_step) < newest.step:
        return newest
    with suppress(UserError):
        if earlier := newest_intact(settings.out, set_aside, up_to=stable):
            return earlier
    say(f"warning: no checkpoint is left from before the decay (step {stable}); the rate will jump")
    return newest
