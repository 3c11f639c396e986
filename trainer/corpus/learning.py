"""The third stage of `prepare`, which learns the tokenizer and the DAN from bounded samples."""

from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.model.dan import DAN
from unicoder.trainer.base.console import say
from unicoder.trainer.corpus.chunks import Chunk
from unicoder.trainer.corpus.negatives import Keys, is_in, train_dan
from unicoder.trainer.corpus.vocabulary import balance, common_words, train_tokenizer
from unicoder.trainer.corpus.vocabulary_edits import extended, trimmed
from unicoder.trainer.formats.readers import Row
from unicoder.trainer.tokenizer import Tokenizer
from unicoder.trainer.tokenizer.coverage import Tally

# Shared equally among the languages, and among the language pairs.
TOKENIZER_LINES, DAN_PAIRS = 1_000_000, 200_000
COMPARED_PAIRS, REFUSED_UNKNOWN = 200, 0.05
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


def _sides_in(parts: Sequence[Part], language: str) -> list[tuple[Part, slice]]:
    return [
        (part, slice(side, side + 1))
        for part in parts
        for side, own in enumerate(part.languages)
        if own == language
    ]


def _lines(parts: Sequence[Part], languages: Sequence[str]) -> Iterator[list[str]]:
    """Yields a sample of each language's lines."""
    for language in languages:
        if rows := sample(_sides_in(parts, language), TOKENIZER_LINES // len(languages)):
            yield [line for (line,) in rows]


def _whole(parts: Iterable[Part]) -> list[Part]:
    return [Part.whole(part.languages, part.chunk) for part in parts]


def _languages(parts: Sequence[Part]) -> list[str]:
    return sorted({language for part in parts for language in part.languages})


def new_tokenizer(parts: Sequence[Part], size: int) -> Tokenizer:
    """Trains a tokenizer of up to `size` pieces, giving each language equal weight."""
    parts = _whole(part for part in parts if part.chunk.split == "train")
    languages = _languages(parts)
    say(f"training the tokenizer, equally on {len(languages)} language(s)")
    tokenizer = train_tokenizer(common_words(_lines(parts, languages), len(languages), size), size)
    if len(tokenizer) < size:
        say(
            f"this corpus cannot fill a vocabulary of {size}; "
            f"using the most it can, --vocab-size {len(tokenizer)}"
        )
    return tokenizer


def with_new_pieces(
    tokenizer: Tokenizer, parts: Sequence[Part], most: int, new: Collection[str]
) -> Tokenizer:
    """Adds pieces for the `new` languages; by default, for all but the better spelt of a pair."""
    known = set(_languages(parts)).difference(new) if new else _better_spelt(tokenizer, parts)
    new = sorted(set(_languages(parts)) - known)
    samples, others = list(_lines(parts, new)), list(chain(*_lines(parts, sorted(known))))
    lines = [*balance(samples), *chain(*samples)] if samples[1:] else list(chain(*samples))
    larger = extended(tokenizer, lines, most, others)
    say(f"added {len(larger) - len(tokenizer):,} pieces for {', '.join(new)}")
    return larger


def _better_spelt(tokenizer: Tokenizer, parts: Sequence[Part]) -> set[str]:
    better, worse = set[str](), set[str]()
    for pair in {part.languages for part in parts if len(part.languages) == 2}:
        own = [(part, slice(2)) for part in parts if part.languages == pair]
        if rows := sample(own, COMPARED_PAIRS):
            costs = [
                Tally.of(tokenizer, [row[side] for row in rows], pair[side]).cost for side in (0, 1)
            ]
            side = costs.index(min(costs))
            better.add(pair[side])
            worse.add(pair[1 - side])
    return better - worse


def check_spelling(tokenizer: Tokenizer, parts: Sequence[Part]) -> None:
    for language in _languages(parts):
        lines = [line for (line,) in sample(_sides_in(parts, language), COMPARED_PAIRS)]
        ids = list(chain(*tokenizer.encode(lines, language)))
        if (unknown := ids.count(tokenizer.specials.unknown)) > REFUSED_UNKNOWN * len(ids):
            raise UserError(
                f"{unknown / len(ids):.0%} of the tokens in {language} are unknown to the "
                "tokenizer, so a model cannot read them; add pieces for them with "
                "--extend-vocab N, or go on without with --keep tokenizer"
            )


def without_unused_pieces(tokenizer: Tokenizer, parts: Sequence[Part]) -> Tokenizer:
    """Held-out lines count too, as a trimmed vocabulary must not lose their pieces."""
    tokenizer = trimmed(tokenizer, list(chain(*_lines(_whole(parts), _languages(parts)))))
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
