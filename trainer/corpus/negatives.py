"""Mines hard negatives for paraphrase classification, by training a DAN and letting it choose.

Nothing but meaning may tell a negative from a true pair. So within a block the second sentences
are *permuted* among pairs of nearly the same length: a negative comes from the same source, has the
length of the translation it replaces, and every sentence appears once under each label.
"""

from array import array
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from unicoder.model.dan import DAN
from unicoder.trainer.base.console import progress
from unicoder.trainer.corpus.chunks import Chunk, Hashes, Mask, is_in, sample, save_array
from unicoder.trainer.data.block import Ints
from unicoder.trainer.tokenizer import Tokenizer

WEIGHTS, AMBIGUOUS, TRUE_PAIRS = "dan.safetensors", "ambiguous.npy", "true_pairs.npy"
TRAINING_PAIRS = 200_000  # shared equally among the language pairs
BATCH, EPOCHS, FEWEST_STEPS, INVERSE_TEMPERATURE = 128, 3, 200, 10
CANDIDATES = 128  # for each pair; a constant, so the cost is linear in the number of pairs
LENGTH_TOLERANCE = 0.1
_KEEP_OWN, _FORBIDDEN = -1e3, -1e9  # scores beside cosines: a last resort, and never


def pair_hashes(first: Hashes, second: Hashes) -> Hashes:
    """Combines the hashes of two sentences into one for the pair."""
    return first * np.uint64(0x9E3779B97F4A7C15) + second


def save_true_pairs(hashes: Hashes, folder: Path) -> None:
    """Records the sentences that have several translations, none of which is a negative."""
    pairs, places = np.unique(pair_hashes(*hashes.T), return_index=True)
    firsts, counts = np.unique(hashes[places, 0], return_counts=True)
    save_array(folder / AMBIGUOUS, firsts[counts > 1])
    save_array(folder / TRUE_PAIRS, pairs[is_in(hashes[places, 0], firsts[counts > 1])])


def train_dan(chunks: Sequence[Chunk], tokenizer: Tokenizer, folder: Path) -> None:
    """Trains a DAN with in-batch negatives, on each language pair in turn, and saves it."""
    pairs, corpora = sorted({chunk.languages for chunk in chunks}), []
    for languages in pairs:
        if rows := sample(chunks, languages, max(1, TRAINING_PAIRS // len(pairs))):
            encoded = map(tokenizer.encode, zip(*rows, strict=True), languages)
            corpora.append([[array("i", ids) for ids in side] for side in encoded])
    if not corpora:
        return
    torch.manual_seed(0)
    dan, rng = DAN(len(tokenizer)), np.random.default_rng(0)
    optimizers = [
        torch.optim.SparseAdam(dan.average.parameters(), lr=1e-2),
        torch.optim.Adam(dan.layers.parameters(), lr=1e-3),
    ]
    steps = max(FEWEST_STEPS, EPOCHS * sum(len(first) for first, _ in corpora) // BATCH)
    for step in progress(range(steps), steps, "training the DAN"):
        sides = corpora[step % len(corpora)]
        batch = rng.choice(len(sides[0]), min(BATCH, len(sides[0])), replace=False)
        sentences = [side[row] for side in sides for row in batch]
        tokens = torch.from_numpy(np.fromiter(chain.from_iterable(sentences), np.int64))
        starts = torch.from_numpy(np.cumsum([0, *map(len, sentences[:-1])]))
        first, second = dan(tokens, starts).chunk(2)
        scores, own = INVERSE_TEMPERATURE * first @ second.T, torch.arange(len(batch))
        (F.cross_entropy(scores, own) + F.cross_entropy(scores.T, own)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    safetensors.torch.save_file(dan.state_dict(), folder / WEIGHTS)


def load_dan(folder: Path, vocab_size: int) -> DAN | None:
    if not (folder / WEIGHTS).exists():
        return None
    dan = DAN(vocab_size)
    dan.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    return dan


class Miner:
    """Mines the negatives of one language pair, whose true pairs are saved in `folder`."""

    def __init__(self, dan: DAN, folder: Path) -> None:
        self._dan = dan
        self._ambiguous = np.load(folder / AMBIGUOUS, mmap_mode="r")
        self._true_pairs = np.load(folder / TRUE_PAIRS, mmap_mode="r")

    def _are_translations(self, hashes: Hashes) -> Mask:
        """Tells whether the corpus pairs each first sentence with each second, [pairs, pairs]."""
        found: Mask = (hashes[:, 1:] == hashes[:, 1]) | (hashes[:, :1] == hashes[:, 0])
        several = is_in(hashes[:, 0], self._ambiguous)
        found[several] |= is_in(pair_hashes(hashes[several, :1], hashes[:, 1]), self._true_pairs)
        return found

    @torch.no_grad()
    def mine(
        self, tokens: Ints, sizes: NDArray[np.int64], hashes: Hashes
    ) -> tuple[Ints, NDArray[np.float64]]:
        """Returns a block's negatives, and the sums of the cosines that `DanScores` averages.

        `tokens` holds sentences of those `sizes`, a pair's two together; `hashes` is [pairs, 2]. A
        pair with no admissible partner gets no negative, and is then not used as a positive either.
        """
        vectors = self._dan(
            torch.from_numpy(tokens).long(), torch.from_numpy(sizes.cumsum() - sizes)
        )
        x, y, lengths = vectors[::2], vectors[1::2], sizes[1::2].astype(np.float32)
        negatives, totals = [], np.zeros(3)
        for rows in np.array_split(lengths.argsort(kind="stable"), -(-len(lengths) // CANDIDATES)):
            cosines, length = (x[rows] @ y[rows].T).numpy(), lengths[rows]
            gap = abs(length[:, None] - length) / np.maximum(length[:, None], length)
            admissible = (gap <= LENGTH_TOLERANCE) & ~self._are_translations(hashes[rows])
            scores = np.where(admissible, cosines, _FORBIDDEN)
            np.fill_diagonal(scores, _KEEP_OWN)
            own, other = linear_sum_assignment(scores, maximize=True)
            own, other = own[own != other], other[own != other]
            negatives.append(np.stack([rows[own], rows[other]], axis=1))
            by_chance = (cosines * admissible)[own].sum(1) / admissible[own].sum(1)
            totals += cosines[own, own].sum(), cosines[own, other].sum(), by_chance.sum()
        return np.concatenate(negatives).astype(np.int32), totals
