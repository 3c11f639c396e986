"""What the experiments share: the real commands, runs of equal tokens, and scores kept on disk."""

import json
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from unicoder.api.pretrain import pretrain_settings
from unicoder.trainer.cli.arguments import keywords, parse_command
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.pretrain.task import PretrainTask

FIVE = "mlm,tlm,wr,pc,xmlm"


def command(*words: object) -> None:
    subprocess.run(
        [sys.executable, "-m", "unicoder", *map(str, words)], check=True, stdout=sys.stderr
    )


def settings_in(words: Sequence[str]) -> dict[str, Any]:
    """Returns the keywords that a command line gives."""
    return {
        name: value
        for name, value in keywords(parse_command(words, None)).items()
        if value is not None and name != "task"
    }


def prepare(corpus: Path, data: Path, *flags: object) -> Path:
    if not (data / "manifest.json").exists():
        command("prepare", corpus, "--out", data, *flags)
    return data


def train(run: Path, data: Path, tokens: int, flags: Sequence[object]) -> int:
    """As many steps as fit in `tokens`, counted from the step plan. Returns their tokens."""
    words = ["pretrain", "--data", str(data), "--out", str(run), *map(str, flags)]
    settings, dataset = pretrain_settings(**settings_in(words))[0], Dataset(str(data))
    task = PretrainTask(
        dataset, settings, dataset.manifest.languages, Slicing(0, 1, settings.batch_size)
    )
    steps = total = 0
    while total + (more := int(task.load(steps + 1).work[0])) <= tokens:
        steps, total = steps + 1, total + more
    command(*words, "--steps", steps)
    return total


def kept(path: Path, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """So that an interrupted experiment carries on."""
    if not path.exists():
        path.write_text(json.dumps(measure(), indent=1))
    result: dict[str, Any] = json.loads(path.read_text())
    return result


def average(by_language: dict[str, float]) -> float:
    return fmean(by_language.values())
