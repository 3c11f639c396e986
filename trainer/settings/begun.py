"""The settings that a run began with, which it keeps whatever the defaults have become."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from unicoder.trainer.settings.presets import PAPER

# All that depends on a release's defaults, or is derived at a run's first start.
_KEPT = (*PAPER, "architecture", "objectives", "steps", "planned_steps", "lr", "warmup")


def begun_with(run: Path) -> dict[str, Any]:
    """Returns them as the run's newest checkpoint has them; or nothing, if it has none."""
    for record in sorted(run.glob("checkpoints/step-*/checkpoint.json"), reverse=True):
        with suppress(ValueError, LookupError, TypeError):  # damage is reported as the run resumes
            return kept_of(json.loads(record.read_bytes())["settings"])
    return {}


def kept_of(recorded: dict[str, Any]) -> dict[str, Any]:
    """A setting that the run's release did not have yet was, in effect, the paper's."""
    if "objectives" not in recorded:  # a run of another command
        return {}
    return PAPER | {name: recorded[name] for name in _KEPT if name in recorded}
