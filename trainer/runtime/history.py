"""Summarises a run from the files in its folder, for `unicoder inspect`."""

from pathlib import Path
from typing import Any

from unicoder.trainer.runtime.checkpoint import saved_steps
from unicoder.trainer.runtime.held_out import held_out
from unicoder.trainer.runtime.metrics import read_lines
from unicoder.trainer.runtime.run_folder import METRICS, STARTS
from unicoder.trainer.settings.run_record import CONFIG, read_run_record


def is_run(path: Path) -> bool:
    return (path / STARTS).is_file() and (path / CONFIG).is_file()


def summarise(run: Path) -> dict[str, Any]:
    latest: dict[str, Any] = {}
    first = last = None
    for line, _ in read_lines(run / METRICS):
        latest = line
        last = held_out(line["step"], line) or last
        first = first or last
    checkpoints, steps = saved_steps(run), read_run_record(run / CONFIG).settings["steps"]
    step = max([latest.get("step", 0), *checkpoints])
    starts = [start for start, _ in read_lines(run / STARTS)]

    def losses(line: dict[str, Any], prefix: str) -> dict[str, float | None]:
        """Returns each objective's loss, or the single loss of a fine-tuning run."""
        named = {key.removeprefix(prefix): line[key] for key in line if key.startswith(prefix)}
        return named or ({"labels": line[prefix.rstrip("/")]} if line else {})

    return {
        "step": step,
        "steps": steps,
        "finished": step >= steps and (run / "model").is_dir(),
        "tokens": latest.get("tokens", 0),
        "tokens_per_second": latest.get("tokens_per_second"),
        "seconds_left": max(0, steps - step) * latest["seconds_per_step"] if latest else None,
        "loss": losses(latest, "loss/"),
        "held_out_loss": last["loss"] if last else {},
        "held_out": last,
        "first_held_out": first,
        "skipped_steps": latest.get("skipped_steps", 0),
        "checkpoints": checkpoints,
        "restarts": len(starts) - 1,
        "starts": starts,
    }
