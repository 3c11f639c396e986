"""The margin score of Artetxe and Schwenk (2019), and the pairs that it finds.

    score(x, y) = cos(x, y) / the mean cosine of x's 4 nearest and of y's 4 nearest

Some sentences are near to everything, so a cosine alone has no threshold that suits them all.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unicoder.trainer.evaluation.neighbours import Neighbours

NEIGHBOURS = 4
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
