"""Chooses by held-out pairs how much of the training is kept: all, some, or none at all."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from unicoder.model.embeddings import TOKENS
from unicoder.trainer.adapt.scores import Pairs, Scores, score
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.evaluation.retrieval import held_out_pairs
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.model_files.saved_model import SavedModel, for_inference
from unicoder.trainer.model_files.warm_start import inherited
from unicoder.trainer.runtime.run import Run
from unicoder.trainer.runtime.run_folder import MODEL

Weights = dict[str, Tensor]
# How far the blocks are interpolated from the source's weights to the trained ones, by name.
SHARES = {
    "all of the training": 1.0,
    **{f"{share:.0%} of the blocks' training": share for share in (0.7, 0.5, 0.3, 0.15)},
    "the new rows alone": 0.0,
}
SOURCE, EARLIER = "the source model", "the model of the shorter run"
MIN_COSINE = 0.98  # with the source's vectors, in each language that a sentence encoder knew
NOISE = 2  # points of retrieval, which one language pair may lose if the mean loses none
MIN_PAIRS, ALL_PAIRS = 100, 1_000  # to score of each language pair, and of all if that is more


@dataclass(frozen=True)
class Candidate:
    name: str
    weights: Callable[[], Weights]  # made when needed, as several models may not fit in memory
    scores: Scores
    fault: str | None = None  # why it may not be delivered


def candidates_of(
    run: Run,
    source: SavedModel,
    trained: Weights,
    pairs: Pairs,
    new: Collection[str],
    dtype: torch.dtype,
) -> list[Candidate]:
    """Scores the source, and then less and less of the training, until a model does no harm."""
    device = str(run.engine.cluster.device)
    before = score(Embedder(source.model(device, dtype), source.tokenizer), pairs)
    known = sorted(before.long_texts.keys() - new) if source.config.sentences else []
    candidates = [Candidate(SOURCE, source.weights, before)]

    def add(name: str, weights: Callable[[], Weights]) -> None:
        model = for_inference(run.model, weights(), device, dtype)
        scores = score(Embedder(model, run.tokenizer), pairs)
        candidates.append(Candidate(name, weights, scores, _fault(scores, before, known)))

    start, rows = inherited(source, run.model, run.tokenizer), run.engine.model.plan.new_rows
    for name, share in SHARES.items():
        if share or rows:
            add(name, partial(_interpolated, start, trained, rows, share))
        if not candidates[-1].fault:
            break
    if (run.settings.out / MODEL).exists():  # the run has been extended, which need not have helped
        earlier = SavedModel(str(run.settings.out / MODEL))
        if earlier.config == run.model:
            add(EARLIER, earlier.weights)
    return candidates


def held_out_texts(dataset: Dataset) -> Pairs:
    """Returns the held-out pairs as text, since the source has another tokenizer."""
    pairs, decode = held_out_pairs(dataset, validation_only=True), dataset.tokenizer.decode
    most = max(MIN_PAIRS, ALL_PAIRS // len(pairs))
    return {pair: [(decode(x), decode(y)) for x, y in rows[:most]] for pair, rows in pairs.items()}


def _interpolated(start: Weights, trained: Weights, rows: Collection[int], share: float) -> Weights:
    """Returns `start`, with the `trained` rows, and the other trained weights moved part way."""
    weights = start | {
        name: start[name].lerp(value, share) for name, value in trained.items() if name != TOKENS
    }
    if rows:
        tokens = torch.tensor(list(rows))
        weights[TOKENS] = start[TOKENS].index_copy(0, tokens, trained[TOKENS][tokens])
    return weights


def _fault(scores: Scores, source: Scores, known: Collection[str]) -> str | None:
    """Says in what way a model is worse than its source. The `known` languages must not move."""
    if not scores.loss < source.loss or scores.mean_retrieval < source.mean_retrieval:
        return "it is no better than the source"
    for pair, retrieval in scores.retrieval.items():
        if retrieval < source.retrieval[pair] - NOISE:
            return f"it retrieves {'-'.join(pair)} worse"
    for language in known:
        if (cosine := min(scores.cosines(source, language))) < MIN_COSINE:
            return f"it moves {language} to a cosine of {cosine:.3f}"
    return None
