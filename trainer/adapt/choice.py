"""Chooses by held-out pairs how much of the training is kept: all, some, or none at all."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from unicoder.model.embeddings import TOKENS
from unicoder.trainer.adapt.scores import Pairs, Scores
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.evaluation.retrieval import held_out_pairs

# How far the blocks go from the source's weights to the trained ones, by the candidate's name.
MOVES = {
    "all of the training": 1.0,
    **{f"{move:.0%} of the blocks' training": move for move in (0.7, 0.5, 0.3, 0.15)},
    "the new rows alone": 0.0,
}
SOURCE, EARLIER = "the source model", "the model of the shorter run"
LEAST_COSINE = 0.98  # with the source's vectors, in each language that a sentence encoder knew
NOISE = 2  # points of retrieval, that one family may lose if the mean loses none
FEWEST_PAIRS, ALL_PAIRS = 100, 1_000  # that are scored of a family, and of all if that is more


@dataclass(frozen=True)
class Candidate:
    name: str
    scores: Scores
    fault: str | None = None  # why it may not be delivered


def held_out_texts(dataset: Dataset) -> Pairs:
    """Returns the held-out pairs as text, for the source has another tokenizer."""
    pairs, decode = held_out_pairs(dataset, validation_only=True), dataset.tokenizer.decode
    most = max(FEWEST_PAIRS, ALL_PAIRS // len(pairs))
    return {f: [(decode(x), decode(y)) for x, y in rows[:most]] for f, rows in pairs.items()}


def blended(
    start: Mapping[str, Tensor], trained: Mapping[str, Tensor], rows: Collection[int], move: float
) -> dict[str, Tensor]:
    """Returns `start`, with the `trained` rows, and the other trained weights moved part way."""
    weights = dict(start) | {
        name: start[name].lerp(value, move) for name, value in trained.items() if name != TOKENS
    }
    if rows:
        tokens = torch.tensor(list(rows))
        weights[TOKENS] = start[TOKENS].index_copy(0, tokens, trained[TOKENS][tokens])
    return weights


def fault_of(scores: Scores, source: Scores, held: Collection[str]) -> str | None:
    """Says in what way a model is worse than its source. The `held` languages must stay put."""
    now, before = scores.retrieval, source.retrieval
    if not scores.loss < source.loss or fmean(now.values()) < fmean(before.values()):
        return "it is no better than the source"
    for family in (family for family in now if now[family] < before[family] - NOISE):
        return f"it retrieves {'-'.join(family)} worse"
    for language in (each for each in held if min(scores.cosines(source, each)) < LEAST_COSINE):
        return f"it moves {language} to a cosine of {min(scores.cosines(source, language)):.3f}"
    return None


def best(candidates: Collection[Candidate]) -> Candidate:
    return min((each for each in candidates if not each.fault), key=lambda each: each.scores.loss)
