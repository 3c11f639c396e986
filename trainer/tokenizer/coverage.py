"""Measures how well a vocabulary covers some text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

from unicoder.errors import UserError
from unicoder.trainer.base.console import say, shortened
from unicoder.trainer.tokenizer.base import Tokenizer

MAX_UNKNOWN = 0.02  # the share of unknown tokens in a language that a vocabulary covers
MAX_UNREADABLE = 0.01  # the share of the texts, as a few lines of any crawl are unreadable
FEW_TEXTS = 10  # among more than these, one unreadable text is always allowed
FEWEST_LETTERS = 2  # that are lost in an unreadable text
CHECKED_CHARACTERS = 2_000  # of each text
LONG_WORD = re.compile(r"(?<!\S)\S{101}")
ADAPT = "teach it that language with `unicoder adapt`, or take another model"


@dataclass(frozen=True)
class Tally:
    """The numbers of words, tokens and unknown tokens in some text of one language."""

    words: int  # between spaces
    tokens: int  # not counting the </s> that ends each sentence
    unknown: int

    @classmethod
    def of(cls, tokenizer: Tokenizer, texts: Sequence[str], language: str) -> "Tally":
        ids = list(chain(*tokenizer.encode(texts, language)))
        return cls(len(" ".join(texts).split()), len(ids), ids.count(tokenizer.specials.unknown))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.words + other.words, self.tokens + other.tokens, self.unknown + other.unknown
        )

    @property
    def is_covered(self) -> bool:
        return self.unknown <= MAX_UNKNOWN * self.tokens

    @property
    def cost(self) -> tuple[bool, int]:
        """Is lower on the side of a pair that is covered, or else that takes fewer tokens."""
        return not self.is_covered, self.tokens


def count_unreadable(
    tokenizer: Tokenizer, texts: Iterable[str], where: object, remedy: str = ADAPT
) -> int:
    """Counts the texts whose letters are mostly in unknown tokens, and refuses more than a few."""
    unknown = tokenizer.specials.unknown

    @cache
    def lacks(character: str) -> bool:
        character = character.lower()[0] if character.lower() in tokenizer.characters else character
        if not character.isalpha() or tokenizer.characters >= {*tokenizer.normalised(character)}:
            return False
        return unknown in tokenizer.encode([character])[0]  # or bytes spell it

    def is_unreadable(text: str) -> bool:
        """WordPiece gives up on a whole word for one letter, or for its length."""
        if not (any(map(lacks, set(text))) or LONG_WORD.search(text)):
            return False
        text = text[:CHECKED_CHARACTERS]
        ids, spans = tokenizer.locate(text, None)
        gaps = {span for token, span in zip(ids, spans, strict=True) if token == unknown}
        lost = sum(sum(map(str.isalpha, text[start:stop])) for start, stop in gaps)
        return lost >= FEWEST_LETTERS and 2 * lost > sum(map(str.isalpha, text))

    total, count, first = 0, 0, ""
    for text in filter(None, texts):
        total += 1
        if is_unreadable(text):
            count, first = count + 1, first or text
    found = f"the model lacks the script of {count:,} of the {total:,} text(s) in {where}"
    found += f", such as {shortened(first, 30)!r}"
    if count > max(MAX_UNREADABLE * total, 1 if total > FEW_TEXTS else 0):
        raise UserError(f"{found}; {remedy}")
    if count:
        say(found)
    return count
