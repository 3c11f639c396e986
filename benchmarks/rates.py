"""Is the default learning rate near the best? Short runs at multiples of it, at several widths."""

import argparse
from pathlib import Path
from typing import Any

from benchmarks.experiment import command, completed_settings, kept, last_metrics
from unicoder.trainer.base.console import markdown

HEAD_SIZE = 32  # as in `tiny`


def score(width: int, multiple: float, arguments: argparse.Namespace) -> dict[str, Any]:
    run = arguments.out / f"{width}-{multiple:g}x"
    flags = (
        f"--model tiny --hidden {width} --heads {width // HEAD_SIZE} --steps {arguments.steps} "
        f"--batch-size {arguments.batch_size} --eval-every {arguments.steps} --eval-examples 256 "
        "--log-every 100 --loader-workers 0 --no-keep-best"
    )
    words = ["pretrain", "--data", arguments.data, "--out", str(run), *flags.split()]

    def measure() -> dict[str, Any]:
        rate = multiple * completed_settings(words[:3] + words[5:]).lr
        command(*words, "--lr", rate)
        return last_metrics(run) | {"rate": rate}

    return kept(run.with_name(f"{run.name}.json"), measure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="prepared data")
    parser.add_argument("--out", type=Path, default=Path("runs/rates"))
    parser.add_argument("--widths", type=int, nargs="+", default=[128, 256, 512])
    parser.add_argument("--multiples", type=float, nargs="+", default=[0.7, 1.4, 2.8])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=28)
    arguments = parser.parse_args()
    rows = []
    for width in arguments.widths:
        scores = [score(width, multiple, arguments) for multiple in arguments.multiples]
        cells = (f"{each['eval/loss']:.2f} ({each['eval/loss/mlm']:.2f})" for each in scores)
        rows.append([width, f"{scores[0]['rate'] / arguments.multiples[0]:.2g}", *cells])
    print("The held-out loss, and in brackets mlm's alone.")
    print(markdown(["width", "default rate", *(f"× {m:g}" for m in arguments.multiples)], rows))


if __name__ == "__main__":
    main()
