"""The host's time to build one rank's slice of a step, as the job grows with the batch."""

import argparse
import time
from statistics import median

from unicoder.api.pretrain import pretrain_settings
from unicoder.trainer.base.console import markdown
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.pretrain.task import PretrainTask

SHARE, RANKS = 64, (8, 64, 512)  # sequences on each rank


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--steps", type=int, default=50, help="in a round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    dataset, tasks = Dataset(arguments.data), {}
    for ranks in RANKS:
        flags = {"batch_size": SHARE * ranks, "objectives": "mlm,tlm,wr,pc,xmlm"}
        settings, _ = pretrain_settings(data=arguments.data, **flags)
        slicing = Slicing(ranks // 2, ranks, SHARE)
        tasks[ranks] = PretrainTask(dataset, settings, dataset.manifest.languages, slicing)
    times: dict[int, list[float]] = {ranks: [] for ranks in RANKS}
    for number in range(arguments.rounds + 1):  # the first warms up
        for ranks, task in tasks.items():
            started = time.process_time()
            for step in range(arguments.steps):
                task.load(1 + number * arguments.steps + step)
            times[ranks].append(1000 * (time.process_time() - started) / arguments.steps)
    cost = {ranks: median(each[1:]) for ranks, each in times.items()}
    rows = [[n, SHARE * n, f"{ms:.1f}", f"{ms / cost[RANKS[0]]:.2f}"] for n, ms in cost.items()]
    print(markdown(["ranks", "batch", "ms a step", "ratio"], rows))


if __name__ == "__main__":
    main()
