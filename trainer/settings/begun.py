"""The settings that a run began with, which it keeps whatever the defaults have become."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from unicoder.trainer.settings.presets import PAPER

# All that depends on a release's defaults, or is derived at a run's first start.
_KEPT = (*PAPER, "architecture", "objectives", "steps", "planned_steps", "lr", "warmup")


class Begun(NamedTuple):
    own: dict[str, Any]  # as its newest checkpoint records them
    implied: dict[str, Any]  # those that its release did not have yet, at the values it worked by


def begun_with(run: Path) -> Begun:
    for record in sorted(run.glob("checkpoints/step-*/checkpoint.json"), reverse=True):
        with suppress(ValueError, LookupError, TypeError):  # damage is reported as the run resumes
            return recorded(json.loads(record.read_bytes())["settings"])
    return Begun({}, {})


def recorded(settings: dict[str, Any]) -> Begun:
    if "objectives" not in settings:  # a run of another command
        return Begun({}, {})
    own = {name: settings[name] for name in _KEPT if name in settings}
    return Begun(own, {name: value for name, value in PAPER.items() if name not in own})
