"""Trains the tokenizer."""

import io
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import chain, cycle, islice
from statistics import median_high

import sentencepiece

from unicoder.errors import UserError
from unicoder.trainer.tokenizer import Tokenizer
from unicoder.trainer.tokenizer.pieces import Pieces

WORD_CHARACTERS = 100  # characters of distinct words kept for each piece; this bounds the memory
FEWEST_CHARACTERS, WEIGHT = 2_000_000, 10_000_000


def balance(samples: Collection[list[str]]) -> list[str]:
    """Takes as many lines from every language as the median one has, repeating the smaller ones."""
    quota = median_high(len(lines) for lines in samples)
    return list(chain.from_iterable(islice(cycle(lines), quota) for lines in samples))


def common_words(samples: Iterable[list[str]], languages: int, vocab_size: int) -> Counter[str]:
    """Counts each language's commonest words, as if all the languages had equally many lines.

    BPE never merges across a space, so words and their counts are all that it needs.
    """
    words = Counter[str]()
    for lines in samples:
        room = max(FEWEST_CHARACTERS, WORD_CHARACTERS * vocab_size) // languages
        for word, count in Counter(chain.from_iterable(map(str.split, lines))).most_common():
            if (room := room - len(word)) < 0:
                break
            words[word] += count * WEIGHT // len(lines)
    return words


def train_tokenizer(words: Counter[str], vocab_size: int) -> Tokenizer:
    """Trains a BPE tokenizer of `vocab_size` pieces, or of as many as `words` can fill."""
    model, specials = io.BytesIO(), Pieces.specials
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(f"{word}\t{count}" for word, count in words.items()),
            input_format="tsv",
            model_writer=model,
            model_type="bpe",
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            byte_fallback=True,
            # The default, nmt_nfkc, removes the joiners U+200C and U+200D, which Persian, Urdu
            # and the Indic scripts need.
            normalization_rule_name="nfkc",
            bos_id=specials.start,
            pad_id=specials.pad,
            eos_id=specials.end,
            unk_id=specials.unknown,
            control_symbols=["<mask>"],
            num_threads=4,  # fixed, as the model records it; BPE's merging uses only one
            minloglevel=2,
        )
    except RuntimeError as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise UserError(
                f"--vocab-size {vocab_size} cannot hold this corpus's characters; "
                f"use at least {needed[1]}"
            ) from None
        raise UserError(f"the tokenizer cannot be trained on this corpus: {error}") from None
    return Pieces(model.getvalue())
