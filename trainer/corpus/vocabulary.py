"""The third stage of `prepare` trains a tokenizer, or fits a given one, on samples of text."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice
from statistics import median_high

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.corpus.chunks import Chunk, sample
from unicoder.trainer.corpus.options import Options
from unicoder.trainer.corpus.vocabulary_edits import extended
from unicoder.trainer.tokenizer import Tokenizer
from unicoder.trainer.tokenizer.coverage import Tally
from unicoder.trainer.tokenizer.pieces import SentencePiece, train_bpe
from unicoder.trainer.tokenizer.trimming import trimmed

TRAINING_LINES = 1_000_000  # shared equally among the languages
CHECKED_LINES, REFUSED_UNKNOWN = 200, 0.05
WORD_CHARACTERS = 100  # characters of distinct words kept for each piece; this bounds the memory
FEWEST_CHARACTERS, WEIGHT = 2_000_000, 10_000_000


def tokenizer_for(chunks: Sequence[Chunk], options: Options) -> Tokenizer:
    tokenizer, sizes = options.tokenizer, options.sizes
    # Held-out lines count too, as the vocabulary must not lack their pieces.
    whole = [replace(chunk, status_file=None) for chunk in chunks]
    if not tokenizer:
        return _trained([chunk for chunk in whole if chunk.split == "train"], sizes.vocabulary)
    if sizes.new_pieces:
        new = options.new_languages or _languages(chunks) - _better_covered(tokenizer, chunks)
        tokenizer = _with_new_pieces(
            tokenizer, chunks, _languages(chunks) & {*new}, sizes.new_pieces
        )
    if sizes.trim:
        tokenizer = trimmed(tokenizer, list(chain(*_lines(whole, _languages(chunks)))))
        say(f"trimmed the vocabulary to {len(tokenizer):,} pieces")
    return tokenizer


def check_coverage(tokenizer: Tokenizer, chunks: Sequence[Chunk]) -> None:
    for language in sorted(_languages(chunks)):
        lines = [line for (line,) in sample(chunks, (language,), CHECKED_LINES)]
        tally = Tally.of(tokenizer, lines, language)
        if tally.unknown > REFUSED_UNKNOWN * tally.tokens:
            raise UserError(
                f"{tally.unknown / tally.tokens:.0%} of the tokens in {language} are unknown to "
                "the tokenizer, so a model cannot read them; add pieces for them with "
                "--extend-vocab N, or go on without with --keep tokenizer"
            )


def _languages(chunks: Sequence[Chunk]) -> set[str]:
    return {language for chunk in chunks for language in chunk.languages}


def _lines(chunks: Sequence[Chunk], languages: Collection[str]) -> Iterator[list[str]]:
    """Yields a sample of each language's lines."""
    for language in sorted(languages):
        if rows := sample(chunks, (language,), TRAINING_LINES // len(languages)):
            yield [line for (line,) in rows]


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


def _trained(chunks: Sequence[Chunk], size: int) -> Tokenizer:
    """Trains a BPE tokenizer of `size` pieces, or of as many as the corpus can fill."""
    languages, specials = _languages(chunks), SentencePiece.specials
    say(f"training the tokenizer, equally on {len(languages)} language(s)")
    try:
        model = train_bpe(
            common_words(_lines(chunks, languages), len(languages), size),
            size,
            byte_fallback=True,
            # The default, nmt_nfkc, removes the joiners U+200C and U+200D, which Persian, Urdu
            # and the Indic scripts need.
            normalization_rule_name="nfkc",
            bos_id=specials.start,
            pad_id=specials.pad,
            eos_id=specials.end,
            unk_id=specials.unknown,
            control_symbols=["<mask>"],
        )
    except RuntimeError as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise UserError(
                f"--vocab-size {size} cannot hold this corpus's characters; "
                f"use at least {needed[1]}"
            ) from None
        raise UserError(f"the tokenizer cannot be trained on this corpus: {error}") from None
    tokenizer = SentencePiece(model)
    if len(tokenizer) < size:
        say(
            f"this corpus cannot fill a vocabulary of {size}; "
            f"using the most it can, --vocab-size {len(tokenizer)}"
        )
    return tokenizer


def _with_new_pieces(
    tokenizer: Tokenizer, chunks: Sequence[Chunk], new: set[str], most: int
) -> Tokenizer:
    samples = list(_lines(chunks, new))
    lines = list(chain(*samples))
    if len(samples) > 1:  # each also gives as many lines as the median one has, repeated if need be
        quota = median_high(map(len, samples))
        lines = [line for own in samples for line in islice(cycle(own), quota)] + lines
    known = list(chain(*_lines(chunks, _languages(chunks) - new)))
    larger = extended(tokenizer, lines, most, known)
    say(f"added {len(larger) - len(tokenizer):,} pieces for {', '.join(sorted(new))}")
    return larger


def _better_covered(tokenizer: Tokenizer, chunks: Sequence[Chunk]) -> set[str]:
    """Returns the languages that are the better covered side of each of their pairs."""
    better, worse = set[str](), set[str]()
    for pair in {chunk.languages for chunk in chunks if len(chunk.languages) == 2}:
        if rows := sample(chunks, pair, CHECKED_LINES):
            sides = dict(zip(pair, zip(*rows, strict=True), strict=True))
            first, second = sorted(pair, key=lambda tag: Tally.of(tokenizer, sides[tag], tag).cost)
            better.add(first)
            worse.add(second)
    return better - worse
