"""How well a model reads some pairs: their tokens, their vectors, and retrieval among them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from unicoder.trainer.base.console import progress
from unicoder.trainer.base.languages import matching
from unicoder.trainer.evaluation.retrieval import accuracy, unit_rows
from unicoder.trainer.inference.embedder import Embedder

Family = tuple[str, ...]  # the two languages of some pairs
Pairs = Mapping[Family, Sequence[Sequence[str]]]
Vectors = NDArray[np.float32]  # of length 1, a row for each text
SCALE = 20  # of the cosines, in the loss
LONG_TEXTS, SENTENCES_A_TEXT = 8, 12  # of each language


@dataclass(frozen=True)
class Side:
    """One language's sentences in some pairs."""

    tokens: int
    unknown: int
    words: int  # between spaces
    vectors: Vectors

    @property
    def sameness(self) -> float:
        """The length of the mean vector. It nears 1 if the model cannot tell the texts apart."""
        return float(np.linalg.norm(self.vectors.mean(0)))


@dataclass(frozen=True)
class Scores:
    """What one model makes of the pairs."""

    sides: dict[Family, list[Side]]
    long_texts: dict[str, Vectors]  # by language

    @property
    def retrieval(self) -> dict[Family, float]:
        return {family: accuracy(x.vectors, y.vectors) for family, (x, y) in self.sides.items()}

    @property
    def loss(self) -> float:
        """The cross-entropy of finding each translation, which still differs at 100% retrieval."""
        cosines = [torch.from_numpy(x.vectors @ y.vectors.T) for x, y in self.sides.values()]
        both_ways = chain(cosines, (each.T for each in cosines))
        return fmean(float(F.cross_entropy(SCALE * c, torch.arange(len(c)))) for c in both_ways)

    def of(self, language: str) -> Side:
        """Returns a language's sentences in all of its pairs."""
        own = [sides[f.index(language)] for f, sides in self.sides.items() if language in f]
        counts = np.sum([(side.tokens, side.unknown, side.words) for side in own], 0).tolist()
        return Side(counts[0], counts[1], counts[2], np.concatenate([s.vectors for s in own]))

    def cosines(self, other: "Scores", language: str) -> tuple[float, float]:
        """Returns the mean cosine with another model's vectors: of sentences, and of long texts."""
        sentences = self.of(language).vectors * other.of(language).vectors
        texts = self.long_texts[language] * other.long_texts[language]
        return float(sentences.sum(1).mean()), float(texts.sum(1).mean())


def score(embedder: Embedder, pairs: Pairs, long_texts: bool = True) -> Scores:
    """A long text is some of a language's sentences, joined."""
    sides, lines = defaultdict[Family, list[Side]](list), defaultdict[str, list[str]](list)
    for family, rows in progress(pairs.items(), len(pairs), "scoring"):
        for language, texts in zip(family, zip(*rows, strict=True), strict=True):
            ids = list(chain(*embedder.tokenizer.encode(texts, language)))
            unknown = ids.count(embedder.tokenizer.specials.unknown)
            words, vectors = len(" ".join(texts).split()), _vectors(embedder, texts, language)
            sides[family].append(Side(len(ids), unknown, words, vectors))
            lines[language] += texts
    long = {}
    for language, own in lines.items() if long_texts else ():
        starts = range(0, len(own), SENTENCES_A_TEXT)[:LONG_TEXTS]
        joined = [" ".join(own[start : start + SENTENCES_A_TEXT]) for start in starts]
        long[language] = _vectors(embedder, joined, language)
    return Scores(dict(sides), long)


def _vectors(embedder: Embedder, texts: Sequence[str], language: str) -> Vectors:
    config = embedder.model.config
    if config.language_embeddings:  # one that it lacks is read as its first
        language = matching(language, config.languages) or config.languages[0]
    return unit_rows(embedder.embed(texts, language))
