import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.corpora import restored
from unicoder.trainer.data.example import Segment
from unicoder.trainer.data.masking import Masker
from unicoder.trainer.tokenizer import Specials

COUNTS = np.array([9] * 5 + [0, 1, 100, 10_000] + [50] * 991)
mask = Masker(COUNTS, Specials())


def masked(tokens, seed):
    return mask([Segment(np.array(tokens, np.int32), 0)], np.random.default_rng(seed))


@pytest.mark.parametrize("length", [10, 255])
def test_15_percent_are_chosen_and_80_10_10_of_those(length):
    tokens = 9 + np.arange(length)
    examples = [masked([0, *tokens], seed) for seed in range(100_000 // length)]
    seen = np.concatenate([e.segments[0].tokens[e.target_places] for e in examples])
    originals = np.concatenate([e.target_tokens for e in examples])
    assert len(seen) / (length * len(examples)) == pytest.approx(0.15, abs=0.003)
    assert (seen == 4).mean() == pytest.approx(0.8, abs=0.012)
    assert (seen == originals).mean() == pytest.approx(0.1, abs=0.01)
    replacements = seen[(seen != 4) & (seen != originals)]
    assert replacements.min() >= 5
    assert replacements.mean() == pytest.approx(502, abs=25)  # uniform over the ordinary tokens


def test_tokens_are_chosen_by_the_inverse_square_root_of_their_counts():
    chosen = np.concatenate([masked([2, 5, 6, 7, 8], seed).target_tokens for seed in range(10_000)])
    weights = np.array([1, 1, 0.1, 0.01])  # a count of 0 is taken as 1
    assert np.bincount(chosen)[5:] / 10_000 == pytest.approx(
        weights / weights.sum(), rel=0.03, abs=0.004
    )


@given(st.lists(st.integers(0, 999), max_size=300), st.integers(0, 2**32))
def test_only_ordinary_tokens_are_chosen_each_once_and_at_least_one(tokens, seed):
    example = masked([*tokens, 7], seed)
    assert len(set(example.target_places)) == len(example.target_places) > 0
    assert example.target_tokens.min() >= 5
    assert restored(example)[0].tolist() == [*tokens, 7]
