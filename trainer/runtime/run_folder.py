"""Which files in a run's folder are the run's own."""

from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer import migrations
from unicoder.trainer.base.outputs import Outputs
from unicoder.trainer.model_files.model_folder import CHECKPOINTS
from unicoder.trainer.settings.run_record import CONFIG

STARTS, METRICS, TENSORBOARD = "starts.jsonl", "metrics.jsonl", "tensorboard"
MODEL, PROFILE, LOCK, ORIGIN = "model", "profile.json", ".lock", "origin.json"
TEACHER, BEST, ADAPTATION = "teacher", "best", "adapt.json"
PROJECTOR, PROJECTOR_CONFIG = "tensorboard/projector", "tensorboard/projector_config.pbtxt"


def outputs_of(run: Path) -> Outputs:
    return Outputs(run, migrations.files_of_a_run)


def check_run_folder(run: Path, profile: bool = False) -> None:
    """Refuses a folder in which a run would meet files that are not its own."""
    outputs = outputs_of(run)
    outputs.check(STARTS, CONFIG, METRICS, MODEL, PROJECTOR, PROJECTOR_CONFIG)
    if profile:
        outputs.check(PROFILE)
    if STARTS not in outputs.names():  # once it is a run's, the user may add to these
        outputs.check("checkpoints", TENSORBOARD, ORIGIN)
    if (run / MODEL).exists() and not any(run.glob(CHECKPOINTS)):
        raise UserError(
            f"{run} has no checkpoint to resume from, and starting afresh would "
            f"overwrite its {MODEL}; choose another --out"
        )
