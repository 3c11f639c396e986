"""What each objective, and each part of the start, adds to a new model, at equal tokens."""

import argparse
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from math import isnan, nan
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import unicoder
from benchmarks.experiment import FIVE, average, kept, last_metrics, train
from unicoder.trainer.base.console import markdown


def _less(name: str) -> str:
    return f"--objectives {','.join(o for o in f'{FIVE},contrastive'.split(',') if o != name)}"


PAPERS_FIVE = f"--objectives {FIVE} --no-gist"
ROWS = {  # their flags, and how many seeds
    "the start, untrained": ("--lr 1e-9", 1),
    "the defaults": ("", 3),
    **{f"less {name}": (_less(name), 1) for name in ("tlm", "wr", "pc", "xmlm", "contrastive")},
    "no translation start": ("--no-translation-start", 1),
    "no neighbour start": ("--no-neighbour-start", 1),
    "no gist": ("--no-gist", 1),
    "the paper's five alone": (PAPERS_FIVE, 1),
    "those, no translation start": (f"{PAPERS_FIVE} --no-translation-start", 1),
    "the recipe paper": ("--recipe paper", 1),
}
MEASURES = {  # and their decimals
    "mlm loss": 2,
    "pc accuracy": 1,
    "held-out retrieval": 1,
    "Tatoeba retrieval": 1,
    "alignment error": 1,
}
TRAINING = "--model tiny --batch-size 56 --eval-every 100000 --log-every 100 --loader-workers 0"


def score(name: str, seed: int, arguments: argparse.Namespace) -> dict[str, Any]:
    """Trains one run and scores it."""
    stem = re.sub(r"\W+", "-", name)
    run = arguments.out / f"{stem}-{arguments.tokens}-{seed}"

    def measure() -> dict[str, Any]:
        flags = [*TRAINING.split(), *ROWS[name][0].split(), "--seed", seed, "--no-keep-best"]
        train(run, Path(arguments.data), 1 if "untrained" in name else arguments.tokens, flags)
        logged, evaluate = last_metrics(run), partial(unicoder.evaluate, model=run)
        found = [
            logged.get("eval/loss/mlm", nan),
            100 * logged.get("eval/accuracy/pc", nan),
            logged["eval/retrieval"],
            average(evaluate("retrieval", data=arguments.tatoeba)["languages"]),
            average(evaluate("alignment", data=arguments.alignments)["languages"]),
        ]
        return logged | dict(zip(MEASURES, found, strict=True))

    return kept(run.with_suffix(".json"), measure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="prepared data")
    parser.add_argument("--tatoeba", required=True, metavar="DIR")
    parser.add_argument("--alignments", required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"))
    parser.add_argument("--tokens", type=int, default=2_400_000, help="for each run")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), metavar="NAME")
    parser.add_argument("--seeds", type=int, help="in place of each row's own number")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        pending = {
            name: [
                pool.submit(score, name, seed + 1, arguments)
                for seed in range(arguments.seeds or ROWS[name][1])
            ]
            for name in arguments.rows
        }
    scores = {
        name: [[future.result()[measure] for future in futures] for measure in MEASURES]
        for name, futures in pending.items()
    }
    rows = [[name, *map(_spread, columns, MEASURES.values())] for name, columns in scores.items()]
    print(markdown(["run", *MEASURES], rows))


def _spread(values: list[float], decimals: int) -> str:
    if isnan(values[0]):
        return ""
    spread = f" ± {stdev(values):.{decimals}f}" if len(values) > 1 else ""
    return f"{fmean(values):.{decimals}f}{spread}"


if __name__ == "__main__":
    main()
