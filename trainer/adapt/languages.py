"""Which of a corpus's languages are new to a model, and how much training each needs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import islice
from zlib import crc32

import numpy as np
import regex

from unicoder.trainer.adapt.scores import Family, Pairs, Scores, Side
from unicoder.trainer.corpus.vocabulary_edits import RARITY
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.formats.readers import Row, Source
from unicoder.trainer.pretrain.new_rows import sampled_sides
from unicoder.trainer.tokenizer.coverage import MAX_UNKNOWN

PAIRS, READ_ROWS = 100, 5_000  # that are scored of each family; that are read of each source
SHORTEST, LONGEST = 15, 300  # characters a side, of the pairs that are preferred
# A language is new under this retrieval. A plain encoder's vectors are poor in any language.
KNOWN_RETRIEVAL = {True: 75, False: 20}  # by whether the model is a sentence encoder
MOST_TOKENS = 1.75  # or if a plain encoder needs so many times the tokens of its translation
LEAST_ERROR, NEW_SHARE = 5, 10  # a language's share follows its error in percent, plus that
FEWEST_USES, SURPRISE = 3, 100
WORDLIKE = regex.compile(r"(▁|##)?(\p{L}\p{M}*){2,}")


def sampled_pairs(sources: Sequence[Source]) -> Pairs:
    """Draws some sentence pairs of each family, of which no two share a sentence."""
    rows = defaultdict[Family, list[Row]](list)
    for source in (source for source in sources if source.split != "test"):
        rows[source.languages] += islice(filter(all, source.rows(Counter())), READ_ROWS)

    def place(row: Row) -> tuple[bool, int]:
        is_usual = all(SHORTEST <= len(text) <= LONGEST for text in row)
        return not is_usual, crc32(row[0].encode(errors="replace"))

    for family, own in rows.items():
        for side in (0, 1):
            own = list({row[side]: row for row in own}.values())
        rows[family] = sorted(own, key=place)[:PAIRS]
    return {family: own for family, own in sorted(rows.items()) if own}


def weaker_sides(scores: Scores, is_sentence_encoder: bool) -> dict[Family, str]:
    """Returns the language of each family that the model reads worse."""

    def weakness(side: Side) -> tuple[bool, float]:
        return _is_unspelt(side), side.sameness if is_sentence_encoder else side.tokens

    return {f: f[weakness(y) > weakness(x)] for f, (x, y) in scores.sides.items()}


def _is_unspelt(side: Side) -> bool:
    return side.unknown > MAX_UNKNOWN * side.tokens


def new_languages(scores: Scores, is_sentence_encoder: bool) -> list[str]:
    """Returns those that are the weaker side of some family, and are read well in none."""
    weaker, read_well = weaker_sides(scores, is_sentence_encoder), set[str]()
    for family, retrieval in scores.retrieval.items():
        sides = scores.sides[family]
        fewest = min(side.tokens for side in sides)
        read_well.update(
            language
            for language, side in zip(family, sides, strict=True)
            if retrieval >= KNOWN_RETRIEVAL[is_sentence_encoder] and not _is_unspelt(side)
            if is_sentence_encoder or side.tokens <= MOST_TOKENS * fewest
        )
    return sorted(set(weaker.values()) - read_well)


def language_shares(
    scores: Scores, is_sentence_encoder: bool, new: Collection[str]
) -> dict[str, float]:
    """Returns a `--language-shares` that spends the steps where the errors are."""
    errors = defaultdict[str, list[float]](list)
    for family, language in weaker_sides(scores, is_sentence_encoder).items():
        errors[language].append(100 - scores.retrieval[family])
    return {
        language: round((1 + min(own) / LEAST_ERROR) * (NEW_SHARE if language in new else 1), 1)
        for language, own in errors.items()
    }


def borrowed_pieces(dataset: Dataset, new: Collection[str], among: int) -> list[int]:
    """Returns the pieces, `among` the first, that the `new` languages use far more than others do.

    Such a piece is a word of theirs, which the model has a row for and no meaning. A vocabulary is
    in order of frequency, so Zipf's law gives a piece's share in the text that it was learnt from.
    """
    pieces = dataset.tokenizer.pieces
    counts = np.zeros((2, len(pieces)))
    for group in dataset.manifest.pair_groups():
        for language, side in zip(group.languages, sampled_sides(dataset, group), strict=True):
            counts[int(language in new)] += np.bincount(np.concatenate(side), None, len(pieces))
    theirs, own = counts / counts.sum(1, keepdims=True).clip(1)
    # WordPiece lists thousands of single characters and spare tokens first, which have no rank.
    is_word = np.array([bool(WORDLIKE.fullmatch(piece)) for piece in pieces])
    usual = 0.1 / is_word.cumsum().clip(1)
    found = (counts[1] >= FEWEST_USES) & (own > RARITY * theirs) & (own > SURPRISE * usual)
    tokens: list[int] = np.flatnonzero((found & is_word)[:among]).tolist()
    return tokens
