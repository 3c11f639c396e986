"""Fits a threshold to one model's scores on one text, beside those of pairs that must be false."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unicoder.trainer.evaluation.margin import Floats

FEWEST = 20  # scores that a threshold can be fitted to
UNFITTED = 1.22  # the threshold of mined pairs, where there are fewer
# Runners-up score lower than the best false matches do, most of all far out in the tail. That is
# where the threshold lies if translations are rare, so the tail is then lengthened too.
STRETCH, TAIL, TAIL_STRETCH, RARE = 1.2, 0.1, 1.5, 0.05
LEAST_PRECISION = 0.8
# The threshold of given pairs is a share of a true pair's typical margin, up to a limit.
OF_TYPICAL, HIGHEST = 0.63, 1.0
MOST_PASSING = 0.25  # the share of false pairs that a usable threshold may let through
MOST_BORDERLINE = 0.035  # the share of true pairs that may lie near it


class Threshold(NamedTuple):
    score: float
    precision: float | None = None  # the share of true pairs that is expected at or above it

    def __str__(self) -> str:
        if self.precision is None:
            return f"the threshold is {self.score:g}"
        expected = f"about {self.precision:.0%} of the pairs should be true"
        return f"the threshold is {self.score:g}, at which {expected}"


def for_matches(
    scores: NDArray[np.float64], runners_up: Floats, given: float | None = None
) -> Threshold:
    """Returns the threshold of the highest expected F1 among mined pairs, or rates a `given` one.

    The `runners_up` are the matches that are found once each sentence has lost its nearest.
    """
    if min(len(scores), len(runners_up)) < FEWEST:
        return Threshold(UNFITTED if given is None else given)
    cautious = _best_threshold(scores, runners_up, given, TAIL_STRETCH)
    if (scores >= cautious.score).mean() < RARE:
        return cautious
    return _best_threshold(scores, runners_up, given, 1)


def _best_threshold(
    scores: NDArray[np.float64], runners_up: Floats, given: float | None, tail_stretch: float
) -> Threshold:
    middle, ranked = np.median(runners_up), np.sort(scores)[::-1].astype(np.float64)
    false = np.sort(middle + STRETCH * (runners_up - middle))
    knee = np.quantile(false, 1 - TAIL)
    scale = tail_stretch * max(float((false[false >= knee] - knee).mean()), 1e-6)
    beyond = TAIL * np.exp(-(ranked - knee).clip(0) / scale)
    passing = np.where(ranked > knee, beyond, 1 - false.searchsorted(ranked) / len(false))
    # Hardly a true pair is under the false ones' median, so those that are tell how many are false.
    count = min(2 * (ranked < middle).sum(), len(ranked))
    kept = np.arange(1, len(ranked) + 1)
    true = (kept - count * passing).clip(0)
    f1 = np.where(true >= LEAST_PRECISION * kept, true / (kept + true.max()), 0)
    if given is None:
        given = float(ranked[f1.argmax()] if f1.any() else ranked[0] + 1e-4)
    above = int((ranked >= given).sum())
    return Threshold(round(given, 4), float(true[above - 1] / above) if above else None)


def for_pairs(margins: Floats, mismatched: Floats, given: float | None = None) -> Threshold:
    """Returns a threshold for given pairs, from their margins and those of some `mismatched`."""
    if given is None:
        likely = margins[margins > np.quantile(mismatched, 0.9)]
        typical = np.median(likely) if len(likely) else np.inf
        given = round(min(HIGHEST, OF_TYPICAL * float(typical)), 2)
    kept, passing = (margins >= given).mean(), (mismatched >= given).mean()
    false = min(1, (1 - kept) / max(1 - passing, 1e-6)) * passing
    is_known = kept and passing <= MOST_PASSING
    return Threshold(given, max(0, float(1 - false / kept)) if is_known else None)


def separates(margins: Floats, mismatched: Floats, threshold: float) -> bool:
    """Whether few false pairs pass, and few others lie near enough to be in doubt."""

    def shares(some: Floats) -> tuple[float, float]:
        below = float((some <= 0.8 * threshold).mean())
        return below, float((some < 1.1 * threshold).mean()) - below

    (below, near), (false_below, false_near) = shares(margins), shares(mismatched)
    kept, passing = float((margins >= threshold).mean()), float((mismatched >= threshold).mean())
    if passing > MOST_PASSING or kept < 2 * passing + 0.05:
        return False
    borderline = (near - below * false_near / max(false_below, 1e-6)) / kept
    return bool(borderline <= MOST_BORDERLINE + 0.1 * below + 0.3 / len(margins) ** 0.5)
