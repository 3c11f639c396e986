"""The margin score of Artetxe and Schwenk (2019), and the pairs that it finds.

    score(x, y) = cos(x, y) / the mean cosine of x's 4 nearest and of y's 4 nearest

Some sentences are near to everything, so a cosine alone has no threshold that suits them all.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unicoder.trainer.evaluation.neighbours import Neighbours, Vectors, nearest

NEIGHBOURS = 4
NEAR_DUPLICATE = 0.35  # of the usual distance between a sentence's two nearest neighbours
ROWS_AT_ONCE = 2048
Floats = NDArray[np.float32]


class Matches(NamedTuple):
    """Pairs of rows, one of each side, the best first."""

    scores: Floats
    rows: NDArray[np.int64]  # [pairs, 2]
    cosines: Floats

    def only(self, kept: NDArray[np.bool]) -> "Matches":
        return Matches(self.scores[kept], self.rows[kept], self.cosines[kept])


def margin(cosines: Floats, around_x: Floats, around_y: Floats) -> Floats:
    """Scores pairs, given the mean cosine of each side's neighbours."""
    return (cosines / np.maximum((around_x + around_y) / 2, 1e-6)).astype(np.float32)


def search(first: Path, second: Path) -> tuple[Matches, Matches]:
    """Returns the best matches between the unit vectors of two .npy files, and the runners-up.

    Those are the matches that are found once each sentence has lost its nearest neighbour. They are
    false pairs, so they show how false pairs score. A file is mapped only while it is needed.
    """
    both_ways = [
        nearest(np.load(queries, "r"), np.load(base, "r"), NEIGHBOURS + 1)
        for queries, base in ((first, second), (second, first))
    ]
    best = best_matches(*(_skipping(found, 0) for found in both_ways))
    runners_up = best_matches(*(_skipping(found, 1) for found in both_ways))
    is_false = np.ones(len(runners_up.rows), bool)
    for side, path in enumerate((second, first)):
        own, partners = runners_up.rows[:, side], runners_up.rows[:, 1 - side]
        lost = both_ways[side].rows[own, 0]
        distances, is_other = 1 - _cosines(np.load(path, "r"), partners, lost), partners != lost
        if is_other.any():  # a near-duplicate of the lost neighbour may be just as true
            is_false &= ~is_other | (distances >= NEAR_DUPLICATE * np.median(distances[is_other]))
    return best, runners_up.only(is_false)


def _skipping(found: Neighbours, count: int) -> Neighbours:
    """Returns the neighbours that follow the first `count`, and always at least one."""
    columns = slice(min(count, found.rows.shape[1] - 1), count + NEIGHBOURS)
    return Neighbours(found.cosines[:, columns], found.rows[:, columns])


def _cosines(vectors: Vectors, first: NDArray[np.int64], second: NDArray[np.int64]) -> Floats:
    parts = np.array_split(np.stack([first, second]), len(first) // ROWS_AT_ONCE + 1, axis=1)
    return np.concatenate([(vectors[a].astype("f4") * vectors[b]).sum(1) for a, b in parts])


def best_matches(forward: Neighbours, backward: Neighbours) -> Matches:
    """Takes each sentence's best partner, from the highest score down. None is used twice."""
    there, back = _best(forward, backward), _best(backward, forward)
    scores = np.concatenate([there.scores, back.scores])
    rows = np.concatenate([there.rows, back.rows[:, ::-1]])
    order = np.argsort(-scores, kind="stable")
    used_x, used_y = bytearray(len(there.rows)), bytearray(len(back.rows))
    kept = np.zeros(len(order), bool)
    for place, (x, y) in enumerate(rows[order]):
        if not (used_x[x] or used_y[y]):
            kept[place] = used_x[x] = used_y[y] = True
    cosines = np.concatenate([there.cosines, back.cosines])
    return Matches(scores[order[kept]], rows[order[kept]], cosines[order[kept]])


def _best(own: Neighbours, other: Neighbours) -> Matches:
    around_own, around_other = own.cosines.mean(1), other.cosines.mean(1)
    scores = margin(own.cosines, around_own[:, None], around_other[own.rows])
    best = np.arange(len(scores)), scores.argmax(1)
    return Matches(scores[best], np.stack([best[0], own.rows[best]], axis=1), own.cosines[best])
