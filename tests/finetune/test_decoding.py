from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities

from unicoder.trainer.tasks.tag import allowed_after, likeliest_tags

LABELS = "B-LOC", "B-PER", "I-LOC", "I-PER", "O"


def is_iob2(tags):
    return all(tags[first].startswith("B-") for _, first, _ in get_entities(tags))


@given(st.integers(0, 1000), st.integers(0, 4))
def test_the_tags_are_the_likeliest_of_all_well_formed_sequences(seed, words):
    rows = np.random.default_rng(seed).normal(size=(words, len(LABELS)))
    every = product(range(len(LABELS)), repeat=words)
    sound = (tags for tags in every if is_iob2([LABELS[tag] for tag in tags]))
    best = max(sound, key=lambda tags: rows[range(words), list(tags)].sum())
    assert likeliest_tags(rows, allowed_after(LABELS)) == list(best)


def test_tags_that_are_not_iob2_are_free():
    assert allowed_after(["NOUN", "INTJ", "I-X", "O"]).all()
