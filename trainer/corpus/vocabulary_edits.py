"""Fits a trained model's vocabulary to a corpus."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, takewhile

import regex
import sentencepiece

from unicoder.trainer.tokenizer import Tokenizer
from unicoder.trainer.tokenizer.base import Run
from unicoder.trainer.tokenizer.pieces import train_bpe

WORD = regex.compile(r"[\p{L}\p{M}\p{Join_Control}]{1,200}")
WORD_CHARACTERS = 2_000_000  # of the commonest distinct words; this bounds time and memory
LONGEST_RUN, FEWEST_USES = 32, 2  # of a new piece: the old tokens in it, and its occurrences
RARITY = 20  # a new piece must be this many times rarer in the known languages
FIRST_SYMBOL = 0x20000  # SentencePiece merges characters, so each token is written as one


def extended(
    tokenizer: Tokenizer, lines: Sequence[str], most: int, known: Sequence[str] = ()
) -> Tokenizer:
    """Adds every new character of `lines`, and up to `most` pieces learnt from them. Old ids stay.

    A new piece joins a run of tokens, as if BPE's training went on. So other text keeps its tokens
    unless it has that very run, and no run is joined that is common in the `known` lines.
    """
    characters = set(chain.from_iterable(map(tokenizer.normalised, lines)))
    tokenizer = tokenizer.with_characters(sorted(c for c in characters if not c.isspace()))
    words, others = (_tokenized_words(tokenizer, text) for text in (lines, known))
    if not words:
        return tokenizer
    runs = _merged_runs(words, 2 * most)  # some will be dropped
    own, elsewhere = _occurrences(runs, words), _occurrences(runs, others)
    ratio = RARITY * words.total() / max(1, others.total())
    wanted = [run for run in runs if own[run] >= max(FEWEST_USES, ratio * elsewhere[run])]
    while True:  # WordPiece takes the longest match, which may also end within an old token
        larger, taken = tokenizer.with_merges(wanted[:most]), Counter[str]()
        for word, count in _tokenized_words(larger, known).items():
            taken.update({larger.pieces[token]: count for token in word if token >= len(tokenizer)})
        kept = [run for run in wanted if own[run] >= ratio * taken[tokenizer.merged_piece(run)]]
        if kept == wanted:
            return larger
        wanted = kept


def _tokenized_words(tokenizer: Tokenizer, lines: Iterable[str]) -> Counter[Run]:
    """Counts the commonest words, each as its tokens."""
    words = Counter(chain.from_iterable(map(WORD.findall, lines))).most_common()
    found, room = Counter[Run](), WORD_CHARACTERS
    for word, count in words:
        if (room := room - len(word)) < 0:
            break
        for run in tokenizer.word_runs(word):
            if run and tokenizer.specials.ids.isdisjoint(run):
                found[run] += count
    return found


def _merged_runs(words: Counter[Run], most: int) -> list[Run]:
    """Returns the runs of tokens that BPE joins, in its order."""
    tokens = sorted(set(chain(*words)))
    symbols = {token: chr(FIRST_SYMBOL + place) for place, token in enumerate(tokens)}
    model = train_bpe(
        {"".join(symbols[token] for token in run): count for run, count in words.items()},
        len(tokens) + most + 3,
        character_coverage=1.0,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        split_by_unicode_script=False,
        max_sentencepiece_length=LONGEST_RUN,
    )
    learnt = sentencepiece.SentencePieceProcessor(model_proto=model)
    pieces = learnt.id_to_piece(list(range(3, len(learnt))))  # after its own special ones
    return [tuple(tokens[ord(c) - FIRST_SYMBOL] for c in piece) for piece in pieces if piece[1:]]


def _occurrences(runs: Collection[Run], words: Counter[Run]) -> Counter[Run]:
    prefixes, found = {run[:size] for run in runs for size in range(len(run) + 1)}, Counter[Run]()
    for word, count in words.items():
        for start in range(len(word)):
            parts = (word[start:stop] for stop in range(start + 2, len(word) + 1))
            found.update(dict.fromkeys(takewhile(prefixes.__contains__, parts), count))
    return found
