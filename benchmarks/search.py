"""The time, memory and recall of `mine`'s search on synthetic vectors, at two sizes.

The vectors lie around topics, with a spectrum that falls as a real encoder's does. A fifth of each
side has a partner on the other. Exact search is run for a sample of the first side.
"""

import argparse
import multiprocessing
import resource
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torch.nn.functional as F
from numpy.lib.format import open_memmap

from unicoder.trainer.base.console import markdown
from unicoder.trainer.evaluation.margin import NEIGHBOURS, margin, search
from unicoder.trainer.evaluation.neighbours import exactly, is_exact

WIDTH, TOPICS, PART, SAMPLE = 768, 1000, 10_000, 1000
MIN_SCORE = 1.22


def write_vectors(paths: list[Path], count: int) -> None:
    """Partners have cosines from 0.7 to 0.95, and sentences of one topic about 0.25."""
    torch.manual_seed(0)
    spectrum = (torch.arange(WIDTH) + 10) ** -0.5

    def drawn(rows: int) -> torch.Tensor:
        return F.normalize(torch.randn(rows, WIDTH) * spectrum)

    topics, files = drawn(TOPICS), [open_memmap(p, "w+", np.float16, (count, WIDTH)) for p in paths]
    for first in range(0, count, PART):
        x, y = (
            F.normalize(0.58 * topics[torch.randint(TOPICS, [PART])] + drawn(PART)) for _ in "xy"
        )
        cosines = torch.empty(PART // 5, 1).uniform_(0.7, 0.95)
        y[::5] = F.normalize(cosines * x[::5] + (1 - cosines**2).sqrt() * drawn(PART // 5))
        files[0][first : first + PART], files[1][first : first + PART] = x.half(), y.half()


def timed_search(paths: list[Path]) -> tuple[float, float, set[tuple[int, ...]]]:
    started, matches = time.perf_counter(), search(*paths)[0]
    seconds, peak = time.perf_counter() - started, resource.getrusage(0).ru_maxrss / 1e6
    kept = matches.rows[(matches.scores >= MIN_SCORE) & (matches.rows[:, 0] < SAMPLE)]
    return seconds, peak, set(map(tuple, kept.tolist()))


def exact_pairs(paths: list[Path]) -> set[tuple[int, ...]]:
    """Returns the sample's pairs: a sentence and its nearest, if their margin is enough."""
    x, y = (np.load(path, "r") for path in paths)
    forward = exactly(x[:SAMPLE], y, NEIGHBOURS)
    backward = exactly(y[forward.rows[:, 0]], x, NEIGHBOURS)
    scores = margin(forward.cosines[:, 0], forward.cosines.mean(1), backward.cosines.mean(1))
    return {(int(row), int(forward.rows[row, 0])) for row in np.flatnonzero(scores >= MIN_SCORE)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", type=int, default=1_000_000, help="on each side")
    largest, rows = parser.parse_args().vectors, []
    for count in (largest // 10, largest):
        with (
            TemporaryDirectory() as folder,
            multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
        ):
            paths = [Path(folder, f"{side}.npy") for side in "xy"]
            pool.apply(write_vectors, (paths, count))
            seconds, peak, found = pool.apply(timed_search, (paths,))
            exact = pool.apply(exact_pairs, (paths,))
        shares = (f"{100 * len(found & exact) / len(of):.1f}" for of in (exact, found))
        how = "exact" if is_exact(count, count) else "approximate"
        rows.append([f"{count:,}", how, f"{seconds:.0f}", f"{peak:.2f}", str(len(exact)), *shares])
    header = "vectors", "search", "seconds", "GB", "exact pairs", "found, %", "precision, %"
    print(markdown(header, rows))


if __name__ == "__main__":
    main()
