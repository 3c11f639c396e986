"""What each objective adds to a model trained from scratch, with equal tokens."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import matplotlib.pyplot as plt

from benchmarks.experiment import FIVE, average, kept, prepare, train
from unicoder.trainer.base.console import markdown
from unicoder.trainer.evaluation.alignment import evaluate_alignment
from unicoder.trainer.evaluation.retrieval import evaluate_retrieval
from unicoder.trainer.inference.embedder import Embedder

ROWS = {  # objectives with any further flags, and how many seeds
    "untrained": ("", 1),
    "mlm": ("mlm", 1),
    "mlm, tlm, no gist (XLM)": ("mlm,tlm --no-gist", 1),
    "all five, no gist": (f"{FIVE} --no-gist", 1),
    "mlm, tlm": ("mlm,tlm", 1),
    "all five": (FIVE, 3),
    "less wr": ("mlm,tlm,pc,xmlm", 1),
    "less pc": ("mlm,tlm,wr,xmlm", 1),
    "less xmlm": ("mlm,tlm,wr,pc", 1),
    "all five, contrastive": (f"{FIVE},contrastive", 1),
}
MEASURES = "held-out retrieval", "Tatoeba retrieval", "alignment error"
TRAINING = (
    "--model tiny --recipe fast --batch-size 48 --contrastive-pairs 8 "
    "--eval-every 0 --log-every 100 --loader-workers 0"
)


def score(objectives: str, seed: int, arguments: argparse.Namespace) -> dict[str, Any]:
    """Trains one run and scores it. With no objectives, it scores untrained weights."""
    words = objectives.split()
    run = arguments.out / f"{''.join(words) or 'untrained'}-{arguments.tokens}-{seed}"
    data = arguments.out / "data"

    def measure() -> dict[str, Any]:
        flags = [*TRAINING.split(), "--objectives", *(words or ["mlm"]), "--seed", seed]
        tokens = train(run, data, arguments.tokens if objectives else 50_000, flags)
        model = Embedder.open(run) if objectives else Embedder.open(run).untrained()
        layers = [model.layer(None)]
        found = [
            *evaluate_retrieval(model, str(data), layers, most_pairs=100),
            *evaluate_retrieval(model, arguments.tatoeba, layers),
            *evaluate_alignment(model, arguments.alignments, layers, method="nearest"),
        ]
        return {"tokens": tokens, **dict(zip(MEASURES, map(average, found), strict=True))}

    return kept(run.with_suffix(".json"), measure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--tatoeba", required=True, metavar="DIR")
    parser.add_argument("--alignments", required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"))
    parser.add_argument("--tokens", type=int, default=3_000_000, help="for each run")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    arguments = parser.parse_args()
    prepare(arguments.corpus, arguments.out / "data", "--vocab-size", 8_000)
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        pending = {
            name: [pool.submit(score, objectives, seed + 1, arguments) for seed in range(seeds)]
            for name, (objectives, seeds) in ROWS.items()
        }
    scores = {
        name: [[future.result()[measure] for future in futures] for measure in MEASURES]
        for name, futures in pending.items()
    }
    rows = [[name, *map(_spread, columns)] for name, columns in scores.items()]
    print(markdown(["objectives", *MEASURES], rows))
    _plot(scores, arguments.out / "ablation.png")


def _spread(values: list[float]) -> str:
    return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


def _plot(scores: dict[str, list[list[float]]], path: Path) -> None:
    figure, axes = plt.subplots(
        1, len(MEASURES), figsize=(10, 3), sharey=True, layout="constrained"
    )
    for column, (measure, axis) in enumerate(zip(MEASURES, axes, strict=True)):
        for name, columns in reversed(scores.items()):
            axis.barh(name, fmean(columns[column]), color="lightsteelblue")
            axis.plot(columns[column], [name] * len(columns[column]), "k.")
        axis.set_xlabel(f"{measure}, %")
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main()
