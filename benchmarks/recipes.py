"""How soon `fast` reaches the held-out loss that the default recipe has after 2,000 steps."""

import argparse
import time
from pathlib import Path
from typing import Any

from benchmarks.experiment import command, kept
from unicoder.trainer.base.console import markdown
from unicoder.trainer.runtime.metrics import read_lines
from unicoder.trainer.runtime.run_folder import METRICS

RUNS = {"defaults": "--steps 2000", "fast": "--steps 400 --recipe fast"}
TRAINING = "--model tiny --batch-size 48 --eval-every 2000 --log-every 100 --loader-workers 0"


def score(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    """Times one whole command, with its start and its held-out evaluations."""
    run = arguments.out / name

    def measure() -> dict[str, Any]:
        if run.exists():
            raise SystemExit(f"{run} was interrupted, so its time is unknown; remove it")
        began, flags = time.perf_counter(), f"{TRAINING} {RUNS[name]}".split()
        command("pretrain", "--data", arguments.data, "--out", run, *flags)
        *_, (last, _) = read_lines(run / METRICS)
        return {**last, "seconds": time.perf_counter() - began}

    return kept(run.with_suffix(".json"), measure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="prepared data")
    parser.add_argument("--out", type=Path, default=Path("runs/recipes"))
    arguments = parser.parse_args()
    scores = {name: score(name, arguments) for name in RUNS}
    rows = [
        [
            name,
            f"{found['step']:,}",
            f"{found['eval/loss/mlm']:.2f}",
            f"{found['seconds']:.0f}",
            f"{found['seconds'] / scores['defaults']['seconds']:.2f}",
        ]
        for name, found in scores.items()
    ]
    print(markdown(["recipe", "steps", "held-out mlm loss", "seconds", "share of the time"], rows))


if __name__ == "__main__":
    main()
