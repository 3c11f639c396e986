"""Finds text in a script that a vocabulary lacks, all of which a model reads as the same."""

from collections.abc import Iterable
from functools import cache

from unicoder.errors import UserError
from unicoder.trainer.base.console import say, shortened
from unicoder.trainer.tokenizer.base import Tokenizer

STRAY = 0.01  # the share of the texts that may be unreadable, as a few lines of any crawl are
FEWEST_LETTERS = 2
ADAPT = "teach it that language with `unicoder adapt`, or take another model"


def count_unreadable(
    tokenizer: Tokenizer, texts: Iterable[str], where: object, remedy: str = ADAPT
) -> int:
    """Counts the texts of whose letters the tokenizer lacks most, and refuses over a stray few."""

    @cache
    def lacks(character: str) -> bool:
        character = character.lower()[0] if character.lower() in tokenizer.characters else character
        if not character.isalpha() or tokenizer.characters >= {*tokenizer.normalised(character)}:
            return False
        return tokenizer.specials.unknown in tokenizer.encode([character])[0]  # or bytes spell it

    total, count, first = 0, 0, ""
    for text in filter(None, texts):
        total += 1
        lacking = sum(map(text.count, filter(lacks, set(text))))
        if lacking >= FEWEST_LETTERS and 2 * lacking > sum(map(str.isalpha, text)):
            count, first = count + 1, first or text
    found = f"the model lacks the script of {count:,} of the {total:,} text(s) in {where}"
    if count > STRAY * total:
        raise UserError(f"{found}, such as {shortened(first, 30)!r}; {remedy}")
    if count:
        say(f"{found}, such as {shortened(first, 30)!r}")
    return count
