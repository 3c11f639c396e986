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
from unicoder.trainer.pretrain.job import PretrainJob
from unicoder.trainer.pretrain.task import PretrainTask
from unicoder.trainer.runtime.metrics import read_lines
from unicoder.trainer.runtime.run_folder import METRICS
from unicoder.trainer.settings.pretrain import PretrainSettings

FIVE = "mlm,tlm,wr,pc,xmlm"
TRIAL_STEPS = 200  # from which the tokens of a step are estimated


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


def completed_settings(words: Sequence[str]) -> PretrainSettings:
    """Returns the settings of a `pretrain` command line, with those that follow from its data."""
    return PretrainJob(pretrain_settings(**settings_in(words))[0], print).settings


def train(run: Path, data: Path, tokens: int, flags: Sequence[object]) -> int:
    """As many steps as fit in `tokens`, counted from the step plan. Returns their tokens."""
    words, dataset = ["pretrain", "--data", str(data), *map(str, flags)], Dataset(str(data))

    def tokens_in(steps: int) -> int:
        settings = completed_settings([*words, "--steps", str(steps)])
        slicing = Slicing(0, 1, settings.batch_size)
        task = PretrainTask(dataset, settings, dataset.manifest.languages, slicing)
        return sum(int(task.load(step + 1).cost[0]) for step in range(steps))

    # The plan itself depends on the run's length.
    steps = max(1, TRIAL_STEPS * tokens // tokens_in(TRIAL_STEPS))
    while (total := tokens_in(steps)) > tokens and steps > 1:
        steps = max(1, steps * tokens // total)
    command(*words, "--out", run, "--steps", steps)
    return total


def last_metrics(run: Path) -> dict[str, Any]:
    *_, (last, _) = read_lines(run / METRICS)
    return last


def kept(path: Path, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """So that an interrupted experiment carries on."""
    if not path.exists():
        path.write_text(json.dumps(measure(), indent=1))
    result: dict[str, Any] = json.loads(path.read_text())
    return result


def average(by_language: dict[str, float]) -> float:
    return fmean(by_language.values())
