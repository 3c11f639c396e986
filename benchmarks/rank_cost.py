"""The host's time to build one rank's slice of a step, as the job grows with the batch."""

import argparse
import time
from statistics import fmean, median

from unicoder.api.pretrain import pretrain_settings
from unicoder.trainer.base.console import markdown
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.pretrain.task import PretrainTask

SHARE, RANKS = 64, (8, 64, 512)  # sequences on each rank
WATCHED = 8  # ranks of each job, evenly spread


def tasks_of(data: str, ranks: int) -> list[PretrainTask]:
    flags = {"batch_size": SHARE * ranks, "objectives": "mlm,tlm,wr,pc,xmlm", "recipe": "paper"}
    dataset, (settings, _) = Dataset(data), pretrain_settings(data=data, **flags)
    return [
        PretrainTask(dataset, settings, dataset.manifest.languages, Slicing(rank, ranks, SHARE))
        for rank in range(ranks // WATCHED // 2, ranks, ranks // WATCHED)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--steps", type=int, default=50, help="in a round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    jobs = {ranks: tasks_of(arguments.data, ranks) for ranks in RANKS}
    times: dict[int, list[float]] = {ranks: [] for ranks in RANKS}
    fullest = {}
    for number in range(arguments.rounds + 1):  # the first warms up
        steps = range(1 + number * arguments.steps, 1 + (number + 1) * arguments.steps)
        for ranks, tasks in jobs.items():
            started = time.process_time()
            tokens = [[int(task.load(step).cost[0]) for step in steps] for task in tasks]
            times[ranks].append(1000 * (time.process_time() - started) / len(steps) / WATCHED)
            fullest[ranks] = fmean(max(step) / fmean(step) for step in zip(*tokens, strict=True))
    cost = {ranks: median(each[1:]) for ranks, each in times.items()}
    rows = [
        [n, SHARE * n, f"{ms:.1f}", f"{ms / cost[RANKS[0]]:.2f}", f"{fullest[n]:.2f}"]
        for n, ms in cost.items()
    ]
    print(markdown(["ranks", "batch", "ms a step", "ratio", "most tokens / mean"], rows))


if __name__ == "__main__":
    main()
