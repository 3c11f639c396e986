"""Annotation projection: finds the words of a translation that stand for a span of its original.

The constants were chosen on the first 200 sentences of Europarl's entities in German and Spanish,
and on the first 8 of XQuAD's 48 articles.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from unicoder.errors import UserError
from unicoder.trainer.base.scripts import SOUTHEAST_ASIAN
from unicoder.trainer.evaluation.alignment import cosines, encoded_pairs
from unicoder.trainer.formats.words import Segmented, word_spans
from unicoder.trainer.inference.embedder import Embedder

TEMPERATURE = 0.015  # of the softmax over tokens' cosines
DISTORTION, MOST_DISTORTION = 0.002, 0.3  # of cosine, for each token away from the diagonal
OUTSIDE, EMPTY = (
    0.25,
    0.03,
)  # what a word costs a span: for its alignment elsewhere, and in any case
LOWER_CASE, SPACE = (
    0.3,
    0.5,
)  # the cost of a name that opens in lower case; the gain of a Thai space
LONGEST = 20_000  # characters of a text, as all its tokens are compared with all the other's


class Alignment(NamedTuple):
    """A soft alignment of a text's words with its translation's."""

    source: Sequence[str]
    target: Segmented
    weights: NDArray[np.float64]  # [source words, target words]; a sure link has about 1

    def carry(self, spans: Sequence[tuple[int, int]], are_names: bool) -> list[range] | None:
        """Returns each span's words in the translation, or None if any has no words of its own."""
        found, taken = dict[int, range](), np.zeros(len(self.target.spans), bool)
        surest = sorted(range(len(spans)), key=lambda n: -self._best(spans[n], are_names, taken)[0])
        for number in surest:
            score, found[number] = self._best(spans[number], are_names, taken)
            if score <= 0:
                return None
            taken[found[number]] = True
        return [found[number] for number in range(len(spans))]

    def _best(
        self, span: tuple[int, int], is_name: bool, taken: NDArray[np.bool]
    ) -> tuple[float, range]:
        """Finds the run of words with the most alignment to the span, less that to other words."""
        if not self.weights.size:
            return 0, range(0)
        inside = self.weights[slice(*span)].sum(0)
        gains = inside - OUTSIDE * (self.weights.sum(0) - inside) - EMPTY - 100 * taken
        sums = np.concatenate([[0], gains.cumsum()])
        opens, closes = self._edges(self.source[span[0]], self.source[span[1] - 1], is_name)
        opens, closes = opens - sums[:-1], closes + sums[1:]
        last = int((np.maximum.accumulate(opens) + closes).argmax())
        first = int(opens[: last + 1].argmax())
        return sums[last + 1] - sums[first], range(first, last + 1)

    def _edges(
        self, first: str, last: str, is_name: bool
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Scores each word of the translation as a span's first, and as its last."""
        words, (starts, ends) = self.target.words, np.array(self.target.spans).T
        is_sign = np.array(list(map(_is_sign, words)))
        opens, closes = (-1.0 * is_sign * (not _is_sign(word)) for word in (first, last))
        if is_name and first[:1].isupper():
            opens -= LOWER_CASE * np.array([word[0].islower() for word in words])
        if SOUTHEAST_ASIAN.search(self.target.text):  # whose "words" are only the model's tokens
            is_edge = np.r_[True, (starts[1:] > ends[:-1]) | is_sign[1:] | is_sign[:-1], True]
            opens, closes = opens + SPACE * is_edge[:-1], closes + SPACE * is_edge[1:]
        return opens, closes


def _is_sign(word: str) -> bool:
    return not any(map(str.isalnum, word))


@dataclass(frozen=True)
class Aligner:
    model: Embedder
    languages: Sequence[str]  # of the originals, and of their translations
    layer: int | None = None

    def segmented(self, text: str, side: int) -> Segmented:
        language, tokenizer = self.languages[side], self.model.tokenizer
        return Segmented(text, word_spans(text, lambda word: tokenizer.locate(word, language)[1]))

    def align(self, pairs: Sequence[tuple[Sequence[str], Segmented]]) -> Iterator[Alignment]:
        """Aligns each original's words with its translation."""
        for number, (source, target) in enumerate(pairs, 1):
            if max(sum(map(len, source)), len(target.text)) > LONGEST:
                raise UserError(f"text {number:,} has over {LONGEST:,} characters; divide it")
        words: Iterable[Sequence[Sequence[str]]] = ((a, b.words) for a, b in pairs)
        encoded = encoded_pairs(
            self.model, words, self.languages, [self.model.word_layer(self.layer)]
        )
        for (source, target), (_, x, y) in zip(pairs, encoded, strict=True):
            weights = np.zeros((len(source), len(target.spans)))
            if x.words and y.words:
                sizes = np.bincount(y.words)[y.words]  # so that a word counts once, however long
                shares = _token_shares(x.states[0], y.states[0]) / sizes
                np.add.at(weights, np.ix_(x.words, y.words), shares)
            yield Alignment(source, target, weights)


def _token_shares(x: NDArray[np.float32], y: NDArray[np.float32]) -> NDArray[np.float64]:
    """Returns the geometric mean of each token's share of the other's attention."""
    apart = np.abs(np.linspace(0, 1, len(x))[:, None] - np.linspace(0, 1, len(y)))
    penalty = np.minimum(DISTORTION * max(len(x), len(y)) * apart, MOST_DISTORTION)
    scores = (cosines(x, y) - penalty) / TEMPERATURE
    shares: NDArray[np.float64] = np.sqrt(softmax(scores, 0) * softmax(scores, 1))
    return shares
