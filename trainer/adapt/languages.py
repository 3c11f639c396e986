"""Which of a corpus's languages are new to a model, and how much training each needs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import islice
from zlib import crc32

import numpy as np
import regex

from unicoder.trainer.adapt.scores import Pairs, Scores
from unicoder.trainer.corpus.chunks import Languages
from unicoder.trainer.corpus.vocabulary_edits import RARITY
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.formats.readers import Row, Source
from unicoder.trainer.pretrain.new_rows import sampled_sides

SCORED_PAIRS, READ_ROWS = 100, 5_000  # of each language pair; of each source
SHORTEST, LONGEST = 15, 300  # characters a side, of the pairs that are preferred
# A language is new under this retrieval. A plain encoder's vectors are poor in any language.
SENTENCE_RETRIEVAL, PLAIN_RETRIEVAL = 75, 20
MAX_TOKEN_RATIO = 1.75  # or if a plain encoder needs this many times the tokens of its translation
# A language's share of the steps is 1 + its error in percent / ERROR_UNIT, times NEW_SHARE if new.
ERROR_UNIT, NEW_SHARE = 5, 10
FEWEST_USES, OVERUSE = 3, 100  # of a borrowed piece: its count, and its share over the usual one
WORDLIKE = regex.compile(r"(▁|##)?(\p{L}\p{M}*){2,}")


def sampled_pairs(sources: Sequence[Source]) -> Pairs:
    """Draws some sentence pairs of each language pair, of which no two share a sentence."""
    rows = defaultdict[Languages, list[Row]](list)
    for source in sources:
        if source.split != "test":
            rows[source.languages] += islice(filter(all, source.rows(Counter())), READ_ROWS)

    def rank(row: Row) -> tuple[bool, int]:
        is_usual = all(SHORTEST <= len(text) <= LONGEST for text in row)
        return not is_usual, crc32(row[0].encode(errors="replace"))

    for pair, own in rows.items():
        for side in (0, 1):
            own = list({row[side]: row for row in own}.values())
        rows[pair] = sorted(own, key=rank)[:SCORED_PAIRS]
    return {pair: own for pair, own in sorted(rows.items()) if own}


def _weaker_side(scores: Scores, pair: Languages, is_sentence_encoder: bool) -> str:
    """Returns the language of a pair that the model reads worse."""

    def weakness(side: int) -> tuple[bool, float]:
        tally = scores.tallies[pair][side]
        # The mean vector's length nears 1 if the model cannot tell the texts apart.
        collapse = float(np.linalg.norm(scores.vectors[pair][side].mean(0)))
        return (not tally.is_covered, collapse) if is_sentence_encoder else tally.cost

    return pair[max(0, 1, key=weakness)]


def new_languages(scores: Scores, is_sentence_encoder: bool) -> list[str]:
    """Returns those that are the weaker side of some pair, and are read well in none."""
    weaker, read_well = set[str](), set[str]()
    for pair, tallies in scores.tallies.items():
        weaker.add(_weaker_side(scores, pair, is_sentence_encoder))
        most_tokens = MAX_TOKEN_RATIO * min(tally.tokens for tally in tallies)
        if scores.retrieval[pair] >= (
            SENTENCE_RETRIEVAL if is_sentence_encoder else PLAIN_RETRIEVAL
        ):
            for language, tally in zip(pair, tallies, strict=True):
                if tally.is_covered and (is_sentence_encoder or tally.tokens <= most_tokens):
                    read_well.add(language)
    return sorted(weaker - read_well)


def language_shares(
    scores: Scores, is_sentence_encoder: bool, new: Collection[str]
) -> dict[str, float]:
    """Returns a `--language-shares` that spends the steps where the errors are."""
    errors = defaultdict[str, list[float]](list)
    for pair, retrieval in scores.retrieval.items():
        errors[_weaker_side(scores, pair, is_sentence_encoder)].append(100 - retrieval)
    return {
        language: round((1 + min(own) / ERROR_UNIT) * (NEW_SHARE if language in new else 1), 1)
        for language, own in errors.items()
    }


def borrowed_pieces(dataset: Dataset, new: Collection[str], among: int) -> list[int]:
    """Returns the pieces, `among` the first, that the `new` languages use far more than others do.

    Such a piece is a word of theirs, for which the model has learnt no meaning. A vocabulary is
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
    found = (counts[1] >= FEWEST_USES) & (own > RARITY * theirs) & (own > OVERUSE * usual)
    tokens: list[int] = np.flatnonzero((found & is_word)[:among]).tolist()
    return tokens
