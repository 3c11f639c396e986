"""The bag-of-words loss (`--gist`), which is added to the examples of `tlm`, `wr` and `pc`.

It makes no examples of its own. model/heads/bag_of_words.py defines the loss.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unicoder.model.batch import Batch
from unicoder.model.heads.bag_of_words import NAME, Pairs, Sides
from unicoder.trainer.data.example import Example
from unicoder.trainer.data.objective import Objective
from unicoder.trainer.data.packing import int64s, packing_of, padded_rows

APPLIES_TO = {"tlm", "wr", "pc"}
IS_ON = "with the bag-of-words loss (--gist)"
IS_OFF = "no bag-of-words loss (--gist), as the source model was not trained with it"


def added_to(objectives: Mapping[str, Objective]) -> dict[str, Objective]:
    """Adds the loss's head to each objective that predicts tokens or labels."""
    return {
        name: replace(each, heads=(*each.heads, NAME), collators=(*each.collators, collate))
        if {"words", "pairs"} & {*each.heads}
        else each
        for name, each in objectives.items()
    }


def collate(batch: Batch, examples: Sequence[Example]) -> Batch:
    """Finds the two sentences of each pair, and keeps `pc`'s apart up to the sentence layer."""
    contexts = [example.recover_from for example in examples if example.recover_from]
    segments = [segment for example in examples for segment in example.segments] + contexts
    sizes = np.array([len(segment.tokens) for segment in segments])
    starts = sizes.cumsum() - sizes
    groups = np.array([example.first_group for example in examples])
    # The index among `segments` of each example's first sentence, and of its second.
    firsts = np.cumsum([0, *(len(example.segments) for example in examples)])
    recovers = np.array([example.recover_from is not None for example in examples])
    seconds = np.where(recovers, firsts[-1] + recovers.cumsum() - 1, firsts[:-1] + 1)

    def sides(chosen: NDArray[Any], targets: ArrayLike) -> Sides:
        own = np.stack([firsts[chosen], seconds[chosen]], axis=1).flatten()
        rows, real = padded_rows(starts[own], sizes[own])
        packing = packing_of(sizes[own])
        return Sides(int64s(rows[real]), packing, int64s(groups[chosen]), int64s(targets))

    translations = np.flatnonzero([example.objective in ("tlm", "wr") for example in examples])
    paraphrases = np.flatnonzero([example.objective == "pc" for example in examples])
    pairs = Pairs(
        sides(translations, [len(examples[at].target_places) for at in translations.tolist()]),
        sides(paraphrases, np.ones_like(paraphrases)),
    )
    bounds = np.union1d(batch.packing.bounds.numpy(), starts[seconds[paraphrases]])
    return replace(batch, lower_packing=packing_of(np.diff(bounds))).with_extra(NAME, pairs)
