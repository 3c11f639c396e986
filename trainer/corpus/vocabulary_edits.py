"""Fits a trained model's vocabulary to a corpus."""

import io
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, chain, takewhile

import regex
import sentencepiece

from unicoder.trainer.tokenizer import Tokenizer
from unicoder.trainer.tokenizer.base import Run
from unicoder.trainer.tokenizer.pieces import Pieces
from unicoder.trainer.tokenizer.tokenizer_json import WITHIN_A_WORD

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
WORD = regex.compile(r"[\p{L}\p{M}\p{Join_Control}]{1,200}")
WORD_CHARACTERS = 2_000_000  # of the commonest distinct words; this bounds time and memory
LONGEST_RUN, FEWEST_USES = 32, 2  # of a new piece: the old tokens in it, and its occurrences
RARER = 20  # the known languages must use it so many times less often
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
    words, others = (_spelt_words(tokenizer, text) for text in (lines, known))
    if not words:
        return tokenizer
    runs = _merged_runs(words, 2 * most)  # some will be dropped
    own, foreign = _occurrences(runs, words), _occurrences(runs, others)
    ratio = RARER * words.total() / max(1, others.total())
    wanted = [run for run in runs if own[run] >= max(FEWEST_USES, ratio * foreign[run])]
    while True:  # WordPiece takes the longest match, which may also end within an old token
        larger, taken = tokenizer.with_runs(wanted[:most]), Counter[str]()
        for word, count in _spelt_words(larger, known).items():
            taken.update({larger.pieces[token]: count for token in word if token >= len(tokenizer)})
        kept = [run for run in wanted if own[run] >= ratio * taken[tokenizer.joined(run)]]
        if kept == wanted:
            return larger
        wanted = kept


def _spelt_words(tokenizer: Tokenizer, lines: Iterable[str]) -> Counter[Run]:
    """Counts the commonest words, each as its tokens."""
    words = Counter(chain.from_iterable(map(WORD.findall, lines))).most_common()
    sizes = accumulate(len(word) for word, _ in words)
    spelt = Counter[Run]()
    for (word, count), _ in zip(words, takewhile(WORD_CHARACTERS.__ge__, sizes), strict=False):
        for run in tokenizer.spell(word):
            if run and tokenizer.specials.ids.isdisjoint(run):
                spelt[run] += count
    return spelt


def _merged_runs(words: Counter[Run], most: int) -> list[Run]:
    """Returns the runs of tokens that BPE joins, in its order."""
    tokens, model = sorted(set(chain(*words))), io.BytesIO()
    symbols = {token: chr(FIRST_SYMBOL + place) for place, token in enumerate(tokens)}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=("".join(symbols[t] for t in run) + f"\t{n}" for run, n in words.items()),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=len(tokens) + most + 3,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        split_by_unicode_script=False,
        max_sentencepiece_length=LONGEST_RUN,
        num_threads=1,
        minloglevel=2,
    )
    learnt = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = learnt.id_to_piece(list(range(3, len(learnt))))  # after its own special ones
    return [tuple(tokens[ord(c) - FIRST_SYMBOL] for c in piece) for piece in pieces if piece[1:]]


def _occurrences(runs: Collection[Run], words: Counter[Run]) -> Counter[Run]:
    openings, found = {run[:size] for run in runs for size in range(len(run) + 1)}, Counter[Run]()
    for word, count in words.items():
        for start in range(len(word)):
            parts = (word[start:stop] for stop in range(start + 2, len(word) + 1))
            found.update(dict.fromkeys(takewhile(openings.__contains__, parts), count))
    return found


def trimmed(tokenizer: Tokenizer, lines: Sequence[str]) -> Tokenizer:
    """Drops the pieces that `lines` do not use.

    Every single character stays, so that nothing new becomes unknown.
    """
    used = {tokenizer.pieces[token] for line in lines for token in tokenizer.encode([line])[0]}
    if isinstance(tokenizer, Pieces):  # BPE reaches a piece through its parts
        used = {p[start:stop] for p in used for stop in range(len(p) + 1) for start in range(stop)}
        used.update(BYTES)
    kept = [
        token
        for token, piece in enumerate(tokenizer.pieces)
        if piece in used
        or len(piece.removeprefix(WITHIN_A_WORD)) == 1
        or token in tokenizer.specials.ids
    ]
    return tokenizer.with_only(kept)
