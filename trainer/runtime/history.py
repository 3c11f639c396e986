"""What a run's folder says of the run, for `unicoder inspect`."""

from pathlib import Path
from typing import Any

from unicoder.trainer.formats.text import read_yaml
from unicoder.trainer.runtime.checkpoint import saved_steps
from unicoder.trainer.runtime.metrics import METRICS, read_lines

CONFIG, STARTS, LOCK = "config.yaml", "starts.jsonl", ".lock"


def is_run(path: Path) -> bool:
    return (path / STARTS).is_file() and (path / CONFIG).is_file()


def summarise(run: Path) -> dict[str, Any]:
    latest: dict[str, Any] = {}
    held_out: dict[str, Any] = {}
    for line, _ in read_lines(run / METRICS):
        latest = line
        held_out = line if "eval/loss" in line else held_out
    checkpoints, steps = saved_steps(run), int(read_yaml(run / CONFIG)["steps"])
    step = max([latest.get("step", 0), *checkpoints])
    starts = [start for start, _ in read_lines(run / STARTS)]

    def losses(line: dict[str, Any], prefix: str) -> dict[str, float | None]:
        """By objective; or in fine-tuning, the one that there is."""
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
        "held_out_loss": losses(held_out, "eval/loss/"),
        "skipped_steps": latest.get("skipped_steps", 0),
        "checkpoints": checkpoints,
        "restarts": len(starts) - 1,
        "starts": starts,
    }
