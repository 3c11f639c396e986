"""Mines hard negatives for paraphrase classification, by training a DAN and letting it choose.

Nothing but meaning may tell a negative from a true pair. So within a block the second sentences
are *permuted* among pairs of nearly the same length: a negative comes from the same source, has the
length of the translation it replaces, and every sentence appears once under each label.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from unicoder.model.dan import DAN
from unicoder.trainer.base.console import progress
from unicoder.trainer.data.block import Ints

Sentences = Sequence[Sequence[int]]
Keys = NDArray[np.uint64]

BATCH, EPOCHS, FEWEST_STEPS, SHARPNESS = 128, 3, 200, 10
CANDIDATES = 128  # for each pair; a constant, so the cost is linear in the number of pairs
LENGTH_TOLERANCE = 0.1
_KEEP_OWN, _FORBIDDEN = -1e3, -1e9  # scores beside cosines: a last resort, and never


def pair_keys(first: Keys, second: Keys) -> Keys:
    """Combines the hashes of two sentences into one for the pair."""
    return first * np.uint64(0x9E3779B97F4A7C15) + second


@dataclass(frozen=True)
class Listed:
    """The true pairs of each first sentence that has several translations, as sorted hashes."""

    firsts: Keys
    pairs: Keys

    @classmethod
    def among(cls, hashes: Keys) -> "Listed":
        """Finds them among the pairs whose sentences have these `hashes`, [pairs, 2]."""
        keys, places = np.unique(pair_keys(*hashes.T), return_index=True)
        firsts, counts = np.unique(hashes[places, 0], return_counts=True)
        return cls(firsts[counts > 1], keys[is_in(hashes[places, 0], firsts[counts > 1])])

    def matches(self, hashes: Keys) -> NDArray[np.bool]:
        """Tells whether the corpus pairs each first sentence with each second, [pairs, pairs]."""
        found: NDArray[np.bool] = (hashes[:, 1:] == hashes[:, 1]) | (hashes[:, :1] == hashes[:, 0])
        several = is_in(hashes[:, 0], self.firsts)
        found[several] |= is_in(pair_keys(hashes[several, :1], hashes[:, 1]), self.pairs)
        return found


def is_in(keys: Keys, ordered: Keys) -> NDArray[np.bool]:
    """Tells whether each key is in the sorted array `ordered`."""
    if not len(ordered):
        return np.zeros(keys.shape, bool)
    found: NDArray[np.bool] = ordered[ordered.searchsorted(keys).clip(max=len(ordered) - 1)] == keys
    return found


def _vectors(dan: DAN, sentences: Sentences) -> Tensor:
    starts = np.cumsum([0, *map(len, sentences[:-1])])
    tokens = np.fromiter(chain.from_iterable(sentences), np.int64)
    vectors: Tensor = dan(torch.from_numpy(tokens), torch.from_numpy(starts))
    return vectors


def train_dan(corpora: Sequence[tuple[Sentences, Sentences]], vocab_size: int) -> DAN:
    """Trains a DAN to match sentences with their translations, on each language pair in turn.

    The other pairs of a batch are the negatives.
    """
    torch.manual_seed(0)
    dan, rng = DAN(vocab_size), np.random.default_rng(0)
    optimizers = [
        torch.optim.SparseAdam(dan.average.parameters(), lr=1e-2),
        torch.optim.Adam(dan.layers.parameters(), lr=1e-3),
    ]
    steps = max(FEWEST_STEPS, EPOCHS * sum(len(first) for first, _ in corpora) // BATCH)
    for step in progress(range(steps), steps, "training the DAN"):
        sides = corpora[step % len(corpora)]
        rows = rng.choice(len(sides[0]), min(BATCH, len(sides[0])), replace=False)
        first, second = _vectors(dan, [side[row] for side in sides for row in rows]).chunk(2)
        scores, own = SHARPNESS * first @ second.T, torch.arange(len(rows))
        (F.cross_entropy(scores, own) + F.cross_entropy(scores.T, own)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return dan


@dataclass(frozen=True)
class Mined:
    """The hard negatives of one block, and how close the DAN finds them."""

    negatives: NDArray[np.int32]  # [n, 2]: a pair, and the pair whose second sentence it borrows
    scores: NDArray[np.float64]  # the DAN's summed cosines: true pairs, these, random candidates


@torch.no_grad()
def mine(dan: DAN, tokens: Ints, sizes: NDArray[np.int64], hashes: Keys, listed: Listed) -> Mined:
    """Chooses a hard negative for each sentence pair of a block.

    `tokens` holds sentences of those `sizes`, a pair's two together; `hashes` is [pairs, 2]. A pair
    with no admissible partner gets no negative, and is then not used as a positive either.
    """
    vectors = dan(torch.from_numpy(tokens).long(), torch.from_numpy(sizes.cumsum() - sizes))
    x, y, lengths = vectors[::2], vectors[1::2], sizes[1::2].astype(np.float32)
    negatives, totals = [], np.zeros(3)
    for rows in np.array_split(lengths.argsort(kind="stable"), -(-len(lengths) // CANDIDATES)):
        cosines, length = (x[rows] @ y[rows].T).numpy(), lengths[rows]
        gap = abs(length[:, None] - length) / np.maximum(length[:, None], length)
        admissible = (gap <= LENGTH_TOLERANCE) & ~listed.matches(hashes[rows])
        scores = np.where(admissible, cosines, _FORBIDDEN)
        np.fill_diagonal(scores, _KEEP_OWN)
        own, other = linear_sum_assignment(scores, maximize=True)
        own, other = own[own != other], other[own != other]
        negatives.append(np.stack([rows[own], rows[other]], axis=1))
        by_chance = (cosines * admissible)[own].sum(1) / admissible[own].sum(1)
        totals += cosines[own, own].sum(), cosines[own, other].sum(), by_chance.sum()
    return Mined(np.concatenate(negatives).astype(np.int32), totals)
