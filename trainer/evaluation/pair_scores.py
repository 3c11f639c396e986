"""Rates given pairs of sentences, by how surely each is a translation.

A pair has its margin among the pairs around it. An encoder is blind to some faults: a copy, or a
translation into another language, means just the same, and half a sentence nearly so. So the first
two score 0, and the margin is lowered where the lengths do not fit.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, islice
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from unicoder.trainer.base.console import say
from unicoder.trainer.evaluation.margin import NEIGHBOURS, Floats, margin
from unicoder.trainer.evaluation.thresholds import FEWEST
from unicoder.trainer.formats.language_check import mismatch
from unicoder.trainer.formats.readers import Row
from unicoder.trainer.inference.lazy_model import LazyModel

WINDOW = 2000  # pairs that are scored together
SHIFT = 2  # lines by which one side is moved, to make false pairs
COPIED = 0.8  # the share of words in common that makes a pair a copy
MOST_FOREIGN = 0.8  # the share of a side past which the language check is not believed
FREE_DEVIATIONS, COST_A_DEVIATION = 1.5, 0.2
MOST_UNFINISHED = 0.3  # the share of pairs past which a missing full stop is usual
_ENDING = regex.compile(r"(?r)\p{Sentence_Terminal}[\p{P}\s]*$")
_WORD = regex.compile(r"[\p{L}\p{M}]+")


class Scored(NamedTuple):
    """The scores of some pairs. A faulty pair scores 0, and its margins are NaN."""

    scores: Floats
    margins: Floats
    mismatched: Floats  # the margin of its first side with the second side of a pair nearby

    def evidence(self) -> tuple[Floats, Floats] | None:
        """Returns the two kinds of margin, if they are enough to fit a threshold to."""
        usable = ~np.isnan(self.mismatched)
        return (self.margins[usable], self.mismatched[usable]) if usable.sum() >= FEWEST else None


def score_pairs(model: LazyModel, rows: Sequence[Row], languages: Sequence[str]) -> Scored:
    """Scores the pairs of one window against each other."""
    scores, margins, mismatched = np.full((3, len(rows)), np.nan, np.float32)
    sound = ~faulty(rows, languages)
    if rows := list(compress(rows, sound)):
        margins[sound], mismatched[sound] = _margins(model, rows, languages)
        scores[sound] = margins[sound] * length_factors(rows)
    return Scored(np.nan_to_num(scores).clip(min=0), margins, mismatched)


def _margins(model: LazyModel, rows: Sequence[Row], languages: Sequence[str]) -> list[Floats]:
    """A sentence that recurs counts once, or it would be its own pair's nearest neighbour."""
    vectors, places = [], []
    for side, language in zip(zip(*rows, strict=True), languages, strict=True):
        numbers: dict[str, int] = {}
        places.append([numbers.setdefault(text, len(numbers)) for text in side])
        vectors.append(model.unit_vectors(list(numbers), language))
    cosines, (x, y) = vectors[0] @ vectors[1].T, places
    around_x, around_y = (np.sort(c)[:, -NEIGHBOURS:].mean(1) for c in (cosines, cosines.T))
    others = np.roll(y, SHIFT)
    own, mismatched = (margin(cosines[x, at], around_x[x], around_y[at]) for at in (y, others))
    return [own, np.where(others == y, np.nan, mismatched)]


def windows(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Cuts the rows into windows. The last two share equally, so that neither is short."""
    remaining = iter(rows)
    ahead = list(islice(remaining, 2 * WINDOW))
    while len(ahead) == 2 * WINDOW:
        yield ahead[:WINDOW]
        ahead = [*ahead[WINDOW:], *islice(remaining, WINDOW)]
    half = len(ahead) // 2 if len(ahead) > WINDOW else 0
    yield from filter(None, [ahead[:half], ahead[half:]])


def is_copy(first: str, second: str) -> bool:
    x, y = (set(_WORD.findall(text.casefold())) for text in (first, second))
    return len(x & y) >= COPIED * max(len(x), len(y))


def faulty(rows: Sequence[Row], languages: Sequence[str]) -> NDArray[np.bool]:
    """Tells which pairs have an empty side, are copies, or have a side in another language.

    A check that rejects nearly all of a side is ignored, as Serbian may well be in Latin letters.
    """
    found = np.array([not all(row) or is_copy(*row) for row in rows])
    for side, language in zip(zip(*rows, strict=True), languages, strict=True):
        foreign = np.array([bool(mismatch(text, language)) for text in side])
        if foreign.sum() < MOST_FOREIGN * sum(map(bool, side)):
            found |= foreign
        elif foreign.any():
            say(
                f"warning: {foreign.sum():,} of {len(side):,} texts seem not to be in {language}, "
                "and are scored as if they were; check that tag"
            )
    return found


def length_deviations(
    x: Floats, y: Floats, usual: int | None = None
) -> tuple[Floats, NDArray[np.bool]]:
    """Returns how many standard deviations apart two sides' lengths are, and if x is the shorter.

    As in Gale and Church (1993), the difference is measured against the root of the length. The
    ratio and the spread are those of the first `usual` pairs. Lengths are in bytes, as a Chinese
    character says as much as about three of the Latin letters that may stand beside it.
    """
    scale = np.median((x / y)[:usual]) ** 0.5
    x, y = x / scale, y * scale
    gaps = abs(x - y) / np.sqrt(x + y)
    return gaps / max(1.48 * np.median(gaps[:usual]), 0.5), x < y  # 1.48 medians are a normal's σ


def length_factors(rows: Sequence[Row]) -> Floats:
    """Returns 1 for a pair whose lengths fit, and less the further they are from fitting."""
    x, y = np.array([[len(text.encode()) for text in row] for row in rows], np.float32).T
    deviations, first_is_shorter = length_deviations(x, y)
    free = FREE_DEVIATIONS * ~_breaks_off(rows, first_is_shorter)
    factors: Floats = np.exp(-COST_A_DEVIATION * (deviations - free).clip(min=0))
    return factors


def _breaks_off(rows: Sequence[Row], first_is_shorter: NDArray[np.bool]) -> NDArray[np.bool]:
    """Tells where only the shorter side lacks a full stop, unless that is usual, as in Thai."""
    x, y = np.array([[bool(_ENDING.search(text)) for text in row] for row in rows]).T
    is_unusual = bool((x != y).mean() < MOST_UNFINISHED)
    unfinished: NDArray[np.bool] = np.where(first_is_shorter, y & ~x, x & ~y)
    return unfinished & is_unusual
