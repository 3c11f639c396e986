"""`unicoder align`: the links between the words of each pair."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import regex

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.workers import in_bounded_chunks
from unicoder.trainer.evaluation.alignment import PAIRS_AT_ONCE, Method, Words, word_links
from unicoder.trainer.formats.readers import Row
from unicoder.trainer.formats.word_links import Links
from unicoder.trainer.inference.embedder import Embedder

# The scripts that have no spaces, each with a length that their words stay under on average.
UNSPACED = {
    regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]"): 4,
    regex.compile(r"\p{Line_Break=Complex_Context}"): 10,
}
LONGEST = 20_000  # characters of a text, as all its tokens are compared with all the other's
CROWDED = 1.5  # links for each word of the longer text; good links come to about 1


def check_words(rows: Iterable[Row], languages: Sequence[str]) -> None:
    """Refuses text that has not been cut into words, and a text that is too long."""
    counts = np.zeros((2, len(UNSPACED), 3), int)  # the script's letters, their words, all letters
    for number, row in enumerate(rows, 1):
        if max(map(len, row)) > LONGEST:
            raise UserError(f"pair {number:,} has a side of over {LONGEST:,} characters; divide it")
        for side, text in enumerate(row):
            for at, script in enumerate(UNSPACED):
                found = (
                    [len(script.findall(word)) for word in text.split()]
                    if script.search(text)
                    else []
                )
                counts[side, at] += sum(found), sum(map(bool, found)), len(text)
    for language, own in zip(languages, counts, strict=True):
        for (letters, words, characters), most in zip(own, UNSPACED.values(), strict=True):
            if letters > most * words and 4 * letters > characters:
                raise UserError(
                    f"the {language} text has too few spaces to show its words, which links are "
                    "counted in; put a space between its words, or its characters"
                )


def aligned(
    embedder: Embedder, rows: Iterable[Row], languages: Sequence[str], layer: int, method: Method
) -> Iterator[tuple[Words, Links]]:
    """Yields each pair's words and links."""
    linked = words = 0
    for some in in_bounded_chunks(rows, PAIRS_AT_ONCE, lambda row: 10 * sum(map(len, row))):
        pairs = [[text.split() for text in row] for row in some]
        links = [only for (only,) in word_links(embedder, pairs, languages, [layer], method)]
        yield from zip(pairs, links, strict=True)
        linked += sum(map(len, links))
        words += sum(max(map(len, pair)) for pair in pairs)
    if method == "softmax" and linked > CROWDED * words:
        say(f"warning: {linked / words:.1f} links a word are too many; leave out --method softmax")


def pharaoh(links: Links) -> str:
    return " ".join(f"{i}-{j}" for i, j in sorted(links))
