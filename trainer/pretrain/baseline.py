"""The unigram baseline: the held-out masked losses of guessing from each language's token counts.

A model whose loss is not below it has not begun to use context. Some targets are shown unchanged,
so the guess also leans towards the token that stands in the target's place.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.masking import MASKED, REPLACED, Masker
from unicoder.trainer.data.plan import ExampleId, ExampleStreams, validation_groups

SAMPLE_BLOCKS = 512  # of an objective's text, about 32 million tokens
PRIOR_COUNT = 0.1  # of every token, as the sample lacks some


def unigram_losses(
    dataset: Dataset, examples: ExampleStreams, ids: Iterable[ExampleId], languages: Sequence[str]
) -> dict[str, float]:
    """Returns `eval/baseline/<objective>`, and the same by language, for those that mask."""
    targets = defaultdict[int, list[NDArray[np.int64]]](list)
    for each in ids:
        if not examples.table[each.objective].masks:
            continue
        example = examples[each]
        shown = np.concatenate([segment.tokens for segment in example.segments])
        rows = np.concatenate([[s.language] * len(s.tokens) for s in example.segments])
        places = example.target_places
        targets[each.objective].append(
            np.stack([rows[places], shown[places], example.target_tokens])
        )
    values = {}
    for objective, parts in targets.items():
        name, counts = examples.objectives[objective], _counts(dataset, examples, objective)
        rows, shown, tokens = np.concatenate(parts, axis=1)
        losses = np.zeros(len(tokens))
        for row in np.unique(rows).tolist():
            own = rows == row
            losses[own] = _losses(counts[row], shown[own], tokens[own], examples.masker)
            values[f"eval/baseline/{name}/{languages[row]}"] = float(losses[own].mean())
        if len(losses):
            values[f"eval/baseline/{name}"] = float(losses.mean())
    return values


def _counts(
    dataset: Dataset, examples: ExampleStreams, objective: int
) -> dict[int, NDArray[np.float64]]:
    """Counts the tokens of a sample of the objective's training text, by language."""
    size = dataset.manifest.vocab_size
    counts = defaultdict[int, NDArray[np.float64]](lambda: np.full(size, PRIOR_COUNT))
    groups, chosen = examples.groups[objective], validation_groups(examples.groups[objective])
    for group in (groups[at] for at in chosen):
        for block in dataset.sample(group, SAMPLE_BLOCKS // len(chosen)):
            lengths = np.diff(block.sentences)
            sides = (np.arange(len(lengths)) % len(group.languages)).repeat(lengths)
            for side, row in enumerate(examples.languages_of(group)):
                counts[row] += np.bincount(block.tokens[sides == side], minlength=size)
    return counts


def _losses(
    counts: NDArray[np.float64], shown: NDArray[np.int64], tokens: NDArray[np.int64], masker: Masker
) -> NDArray[np.float64]:
    """Returns each target's loss under Bayes' rule, given the token that stands in its place."""
    prior = counts * masker.weights / (counts @ masker.weights)
    is_masked = shown == masker.specials.mask
    replaced, kept = REPLACED / len(masker.ordinary), 1 - MASKED - REPLACED
    update = (replaced + kept * (shown == tokens)) / (replaced + kept * prior[shown])
    losses: NDArray[np.float64] = -np.log(prior[tokens] * np.where(is_masked, 1, update))
    return losses
