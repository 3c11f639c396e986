"""New pieces, and the translations from which their rows start."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.training import full
from unicoder.trainer.adapt import languages
from unicoder.trainer.corpus.vocabulary_edits import extended
from unicoder.trainer.model_files.saved_model import tokenizer_of
from unicoder.trainer.pretrain.new_rows import count_links

WORDS = st.lists(st.text("abdkɓɗაბ", min_size=1, max_size=8), min_size=1, max_size=8)


@pytest.fixture(
    scope="module", params=["wordpiece", "ours", *map(full, ["unigram", "bpe", "bytes"])]
)
def tokenizer(request, models, data):
    return tokenizer_of(str(models.get(request.param, data)))


@given(WORDS)
def test_an_extended_vocabulary_spells_the_new_text_and_the_known_as_before(tokenizer, words):
    known, lines = ["The old dad had a bad back.", "Il a dit bonjour."], [" ".join(words)] * 2
    larger = extended(tokenizer, lines, 50, known)
    assert larger.pieces[: len(tokenizer)] == tokenizer.pieces
    assert larger.encode(known) == tokenizer.encode(known)
    (ids,) = larger.encode(lines[:1])
    assert larger.specials.unknown not in ids
    assert larger.for_transformers()(lines[0], add_special_tokens=False)["input_ids"] == ids


def test_counting_finds_each_words_translation_in_any_word_order():
    rng = np.random.default_rng(0)
    first = [rng.choice(50, rng.integers(2, 9), False) for _ in range(500)]
    second = [np.append(rng.permutation(words + 50), 100) for words in first]  # and a full stop
    links = count_links(first, second, 101).toarray()
    assert links[:50].argmax(1).tolist() == list(range(50, 100))
    assert links[:50, 100].sum() < 0.05 * links.sum()


def test_only_a_rare_word_that_the_new_language_alone_uses_is_borrowed(monkeypatch):
    """Thousands of single characters come first, as in mBERT, and must not make a word rare."""
    words = [*map("".join, product("abcdefghijklmnop", repeat=3))]
    pieces = [*map(chr, range(0x4E00, 0x6E00)), "la", *words, "both", "kuma", "later"]
    la, both, kuma, later = map(pieces.index, ("la", "both", "kuma", "later"))
    sides = [[np.array([both])] * 9, [np.array([0, la, both, kuma, later])] * 9]
    manifest = SimpleNamespace(pair_groups=lambda: [SimpleNamespace(languages=("en", "ha"))])
    monkeypatch.setattr(languages, "sampled_sides", lambda *_: sides)
    dataset = SimpleNamespace(manifest=manifest, tokenizer=SimpleNamespace(pieces=pieces))
    assert languages.borrowed_pieces(dataset, ["ha"], among=later) == [kuma]
