"""Which files in a run's folder are the run's own."""

import re
from collections.abc import Iterator
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.base.outputs import Outputs, contents, has_fields
from unicoder.trainer.model_files.model_folder import CHECKPOINTS, SCORES
from unicoder.trainer.settings.run_record import CONFIG

STARTS, METRICS, TENSORBOARD = "starts.jsonl", "metrics.jsonl", "tensorboard"
MODEL, PROFILE, LOCK, ORIGIN = "model", "profile.json", ".lock", "origin.json"
TEACHER, BEST, ADAPTATION = "teacher", "best", "adapt.json"
PROJECTOR, PROJECTOR_CONFIG = "tensorboard/projector", "tensorboard/projector_config.pbtxt"

_LOGS = (
    r"starts\.jsonl|config\.yaml|metrics\.jsonl|profile\.json|tensorboard/("
    r"events\.out\.tfevents\.\d+\.\d{5}|projector_config\.pbtxt|projector/(vectors|labels)\.tsv)"
)
_MODEL_FILES = (
    r"(config|checkpoint|checksums|choice|scores|tokenizer(\.xlm)?)\.json|tokenizer\.model|step\.txt"
    r"|(model|(model|adam-mean|adam-square)-\d{4})\.safetensors"
)


def outputs_of(run: Path) -> Outputs:
    return Outputs(run, _vouched_for)


def check_run_folder(run: Path, profile: bool = False) -> None:
    """Refuses a folder in which a run would meet files that are not its own."""
    outputs = outputs_of(run)
    outputs.check(STARTS, CONFIG, METRICS, MODEL, PROJECTOR, PROJECTOR_CONFIG, *[PROFILE] * profile)
    if STARTS not in outputs.names():  # once it is a run's, the user may add to these
        outputs.check("checkpoints", TENSORBOARD, ORIGIN)
    if (run / MODEL).exists() and not any(run.glob(CHECKPOINTS)):
        raise UserError(
            f"{run} has no checkpoint to resume from, and starting afresh would "
            f"overwrite its {MODEL}; choose another --out"
        )


def _vouched_for(run: Path) -> Iterator[str]:
    """Release 0.1.0 kept no list, but each group of its files has a record among them."""

    def matching(pattern: str, folder: Path, *places: str) -> Iterator[str]:
        found = (name for place in places for name in contents(folder, place))
        for name in filter(re.compile(pattern).fullmatch, found):
            yield (folder / name).relative_to(run).as_posix()

    if has_started := has_fields(run / STARTS, "time", "step", "job"):
        yield from matching(_LOGS, run, STARTS, CONFIG, METRICS, PROFILE, TENSORBOARD)
        yield from matching(_MODEL_FILES, run / MODEL, "")
    if has_fields(run / BEST / SCORES, "format", "basis"):
        yield from matching(_MODEL_FILES, run / BEST, "")
    for folder in run.glob(CHECKPOINTS):
        is_ours = has_started or has_fields(folder / "checkpoint.json", "format", "counters")
        if is_ours and re.fullmatch(r"step-\d{9}", folder.name):
            yield from matching(_MODEL_FILES, folder, "")
    if has_fields(run / "training.json", "format", "terms"):
        yield "training.json"
        yield from matching(_MODEL_FILES, run / BEST, "")
        for name in contents(run, "predictions"):
            yield from [name] * has_fields(run / name, "text_pair", "predicted", "probability")
    if has_fields(run / "report.json", "format", "started_from", "trained"):
        yield from ("report.json", "results.json", "results.md", "results.png")
