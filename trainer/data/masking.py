"""Chooses and corrupts the tokens that a masked language model predicts."""

import numpy as np
from numpy.typing import NDArray

from unicoder.trainer.data.example import Example, Segment
from unicoder.trainer.tokenizer import Specials

CHOSEN = 0.15
MASKED, REPLACED = 0.8, 0.1  # of the chosen; the rest stay
RARITY = 0.5  # XLM's


class Masker:
    """Makes a masked example of some segments, choosing a token by its count^-`rarity`."""

    def __init__(
        self, token_counts: NDArray[np.int64], specials: Specials, rarity: float = RARITY
    ) -> None:
        self.specials, self.rate = specials, CHOSEN
        self.weights = np.maximum(token_counts, 1) ** -float(rarity)
        self.weights[list(specials.ids)] = 0
        self.ordinary = np.flatnonzero(self.weights)

    def __call__(self, segments: list[Segment], rng: np.random.Generator) -> Example:
        tokens = np.concatenate([segment.tokens for segment in segments], dtype=np.int32)
        weights = self.weights[tokens]
        candidates = np.flatnonzero(weights)
        # Rounding at random keeps the share right for short sequences too.
        count = max(1, int(self.rate * len(candidates) + rng.random()))
        # The lowest of these keys are a weighted draw without replacement (exponential sort).
        keys = rng.standard_exponential(len(candidates)) / weights[candidates]
        places = np.sort(candidates[keys.argsort()[:count]]).astype(np.int32)

        originals, action = tokens[places], rng.random(len(places))
        replacements = self.ordinary[rng.integers(len(self.ordinary), size=len(places))]
        unmasked = np.where(action < MASKED + REPLACED, replacements, originals)
        tokens[places] = np.where(action < MASKED, self.specials.mask, unmasked)

        corrupted, start = [], 0
        for segment in segments:
            corrupted.append(Segment(tokens[start : start + len(segment.tokens)], segment.language))
            start += len(segment.tokens)
        return Example(tuple(corrupted), places, originals)
