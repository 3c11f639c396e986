"""What each objective adds to a model trained from scratch, with equal tokens."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import matplotlib.pyplot as plt

import unicoder
from benchmarks.experiment import FIVE, average, kept, prepare, train
from unicoder.trainer.base.console import markdown
from unicoder.trainer.evaluation.alignment import evaluate_alignment
from unicoder.trainer.evaluation.retrieval import evaluate_retrieval

ROWS = {  # objectives, and how many seeds
    "mlm": ("mlm", 1),
    "mlm, tlm (XLM)": ("mlm,tlm", 3),
    "all five": (FIVE, 3),
    "less wr": ("mlm,tlm,pc,xmlm", 1),
    "less pc": ("mlm,tlm,wr,xmlm", 1),
    "less xmlm": ("mlm,tlm,wr,pc", 1),
    "all five, contrastive": (f"{FIVE},contrastive", 1),
}
MEASURES = "held-out retrieval", "Tatoeba retrieval", "alignment error"
TRAINING = (
    "--model tiny --batch-size 48 --contrastive-pairs 8 --warmup 40 "
    "--eval-every 0 --log-every 100 --loader-workers 0"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--tatoeba", required=True, metavar="DIR")
    parser.add_argument("--alignments", required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"))
    parser.add_argument("--tokens", type=int, default=3_000_000, help="for each run")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    arguments = parser.parse_args()
    data = prepare(arguments.corpus, arguments.out / "data", "--vocab-size", 8_000)

    def score(objectives: str, seed: int) -> dict[str, Any]:
        run = arguments.out / f"{objectives}-{seed}"

        def measure() -> dict[str, Any]:
            flags = [*TRAINING.split(), "--objectives", objectives, "--seed", seed]
            tokens, model = train(run, data, arguments.tokens, flags), unicoder.load(run)
            layers = [model.layer(None)]
            found = [
                *evaluate_retrieval(model, str(data), layers, most_pairs=100),
                *evaluate_retrieval(model, arguments.tatoeba, layers),
                *evaluate_alignment(model, arguments.alignments, layers, method="nearest"),
            ]
            return {"tokens": tokens, **dict(zip(MEASURES, map(average, found), strict=True))}

        return kept(run.with_suffix(".json"), measure)

    with ThreadPoolExecutor(arguments.jobs) as pool:
        pending = {
            name: [pool.submit(score, objectives, seed + 1) for seed in range(seeds)]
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
