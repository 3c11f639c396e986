"""The third stage of `prepare`, which learns the tokenizer and the DAN from bounded samples."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from unicoder.model.dan import DAN
from unicoder.trainer.base.console import say
from unicoder.trainer.corpus.chunks import Chunk
from unicoder.trainer.corpus.negatives import Keys, is_in, train_dan
from unicoder.trainer.corpus.vocabulary import balance, common_words, train_tokenizer
from unicoder.trainer.corpus.vocabulary_edits import extended, trimmed
from unicoder.trainer.formats.readers import Row
from unicoder.trainer.tokenizer import Tokenizer

# Shared equally among the languages, and among the language pairs.
TOKENIZER_LINES, DAN_PAIRS = 1_000_000, 200_000
LONGEST = 1000  # characters of a line that a sample keeps


@dataclass(frozen=True)
class Part:
    """A chunk of one group, and which of its rows go into shards."""

    languages: tuple[str, ...]
    chunk: Chunk
    kept: Callable[[], NDArray[np.bool]]

    @classmethod
    def whole(cls, languages: tuple[str, ...], chunk: Chunk) -> "Part":
        """Returns a part that keeps every row of the chunk."""
        return cls(languages, chunk, lambda: np.ones_like(chunk.opens()))


def sample(parts: Sequence[tuple[Part, slice]], size: int) -> list[Row]:
    """Draws up to `size` distinct rows from the given sides of the parts.

    It takes those of lowest hash, so the sample is uniform, and the same in any order of the parts.
    """

    def keys_of(part: Part, sides: slice) -> Keys:
        keys: Keys = part.chunk.hashes()[:, sides].sum(1)
        return keys

    lowest = np.zeros(0, np.uint64)
    for part, sides in parts:
        keys = keys_of(part, sides)[part.kept()]
        lowest = np.union1d(lowest, keys[keys < lowest[-1]] if len(lowest) == size else keys)[:size]
    rows: dict[int, Row] = {}
    for part, sides in parts:
        keys = keys_of(part, sides)
        wanted = part.kept() & is_in(keys, lowest)
        for key, row in zip(keys[wanted].tolist(), part.chunk.rows(wanted), strict=True):
            rows.setdefault(key, tuple(text[:LONGEST] for text in row[sides]))
    return [rows[key] for key in lowest.tolist()]


def _lines(parts: Sequence[Part], languages: Sequence[str]) -> Iterator[list[str]]:
    """Yields a sample of each language's lines.

    Held-out lines count too, as a trimmed vocabulary must not lose their pieces.
    """
    for language in languages:
        sides = [
            (Part.whole(part.languages, part.chunk), slice(side, side + 1))
            for part in parts
            for side, own in enumerate(part.languages)
            if own == language
        ]
        if rows := sample(sides, TOKENIZER_LINES // len(languages)):
            yield [line for (line,) in rows]


def _languages(parts: Sequence[Part]) -> list[str]:
    return sorted({language for part in parts for language in part.languages})


def new_tokenizer(parts: Sequence[Part], size: int) -> Tokenizer:
    """Trains a tokenizer of up to `size` pieces, giving each language equal weight."""
    languages = _languages(parts)
    say(f"training the tokenizer, equally on {len(languages)} language(s)")
    tokenizer = train_tokenizer(common_words(_lines(parts, languages), len(languages), size), size)
    if len(tokenizer) < size:
        say(
            f"this corpus cannot fill a vocabulary of {size}; "
            f"using the most it can, --vocab-size {len(tokenizer)}"
        )
    return tokenizer


def fitted(tokenizer: Tokenizer, parts: Sequence[Part], new_pieces: int, trim: bool) -> Tokenizer:
    """Fits an existing tokenizer to the corpus, by adding pieces or trimming unused ones."""
    samples = list(_lines(parts, _languages(parts))) if new_pieces or trim else []
    if new_pieces:
        tokenizer = extended(tokenizer, [*balance(samples), *chain(*samples)], new_pieces)
        say(f"extended the vocabulary to {len(tokenizer):,} pieces")
    if trim:
        tokenizer = trimmed(tokenizer, list(chain(*samples)))
        say(f"trimmed the vocabulary to {len(tokenizer):,} pieces")
    return tokenizer


def new_dan(parts: Sequence[Part], tokenizer: Tokenizer) -> DAN | None:
    """Trains a DAN on a sample of the sentence pairs in `parts`. Returns None if they have none."""
    pairs, corpora = sorted({part.languages for part in parts}), []
    for languages in pairs:
        own = [(part, slice(2)) for part in parts if part.languages == languages]
        if rows := sample(own, max(1, DAN_PAIRS // len(pairs))):
            sides = map(tokenizer.encode, zip(*rows, strict=True), languages)
            first, second = ([array("i", ids) for ids in side] for side in sides)
            corpora.append((first, second))
    return train_dan(corpora, len(tokenizer)) if corpora else None
