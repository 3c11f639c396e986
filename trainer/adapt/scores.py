"""How well a model reads some pairs: their tokens, their vectors, and retrieval among them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from unicoder.model.heads.contrastive import in_batch_logits
from unicoder.trainer.base.console import progress
from unicoder.trainer.base.languages import matching
from unicoder.trainer.corpus.chunks import Languages
from unicoder.trainer.evaluation.retrieval import accuracy
from unicoder.trainer.inference.embedder import Embedder, unit_rows
from unicoder.trainer.tokenizer.coverage import Tally

Pairs = Mapping[Languages, Sequence[Sequence[str]]]
Vectors = NDArray[np.float32]  # of length 1, a row for each text
LONG_TEXTS, SENTENCES_A_TEXT = 8, 12  # of each language


@dataclass(frozen=True)
class Scores:
    """One model's results. A tuple has an entry for each side of a language pair."""

    tallies: dict[Languages, tuple[Tally, ...]]
    vectors: dict[Languages, tuple[Vectors, ...]]
    retrieval: dict[Languages, float]  # in percent
    long_texts: dict[str, Vectors]  # by language; each is some of its sentences, joined

    @property
    def mean_retrieval(self) -> float:
        return fmean(self.retrieval.values())

    @property
    def loss(self) -> float:
        """The contrastive loss, which tells models apart even at 100% retrieval."""
        logits = [
            in_batch_logits(torch.tensor(x), torch.tensor(y)) for x, y in self.vectors.values()
        ]
        logits += [each.T for each in logits]
        return fmean(float(F.cross_entropy(each, torch.arange(len(each)))) for each in logits)

    def cosines(self, other: "Scores", language: str) -> tuple[float, float]:
        """Returns the mean cosine with another model's vectors: of sentences, and of long texts."""
        sides = [(pair, pair.index(language)) for pair in self.vectors if language in pair]
        sentences = np.concatenate([self.vectors[p][i] * other.vectors[p][i] for p, i in sides])
        texts = self.long_texts[language] * other.long_texts[language]
        return float(sentences.sum(1).mean()), float(texts.sum(1).mean())


def score(embedder: Embedder, pairs: Pairs, long_texts: bool = True) -> Scores:
    config = embedder.model.config

    def embed(texts: Sequence[str], language: str) -> Vectors:
        if config.language_embeddings:  # one that the model lacks is read as its first
            language = matching(language, config.languages) or config.languages[0]
        return unit_rows(embedder.embed(texts, language))

    scores, lines = Scores({}, {}, {}, {}), defaultdict[str, list[str]](list)
    for pair, rows in progress(pairs.items(), len(pairs), "scoring"):
        sides = list(zip(zip(*rows, strict=True), pair, strict=True))
        scores.tallies[pair] = tuple(Tally.of(embedder.tokenizer, *side) for side in sides)
        scores.vectors[pair] = tuple(embed(*side) for side in sides)
        scores.retrieval[pair] = accuracy(*scores.vectors[pair])
        for texts, language in sides:
            lines[language] += texts
    if long_texts:
        for language, own in lines.items():
            starts = range(0, len(own), SENTENCES_A_TEXT)[:LONG_TEXTS]
            joined = [" ".join(own[start : start + SENTENCES_A_TEXT]) for start in starts]
            scores.long_texts[language] = embed(joined, language)
    return scores
