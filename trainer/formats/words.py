"""Cuts raw text into the words that a tagger reads."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex

from unicoder.trainer.base.scripts import UNSPACED

Locate = Callable[[str], Sequence[tuple[int, int]]]  # finds where a model's tokens lie in a text
WORD = regex.compile(r"(?:\d[.,](?=\d)|(?![\s\p{P}\p{S}\p{Han}])\X)+|(?!\s)\X")


class Segmented(NamedTuple):
    """A text, and where each of its words lies."""

    text: str
    spans: Sequence[tuple[int, int]]

    @classmethod
    def of(cls, words: Sequence[str]) -> "Segmented":
        starts = accumulate((len(word) + 1 for word in words), initial=0)
        return cls(
            " ".join(words), [(at, at + len(w)) for w, at in zip(words, starts, strict=False)]
        )

    @property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]

    def characters(self, words: range) -> tuple[int, int]:
        return self.spans[words[0]][0], self.spans[words[-1]][1]


def word_spans(text: str, locate: Locate) -> list[tuple[int, int]]:
    """Returns where each word lies. Punctuation, and each Chinese character, stands alone.

    In the other scripts that have no spaces, such as Thai, each of the model's tokens is a word.
    """
    spans = list[tuple[int, int]]()
    for word in WORD.finditer(text):
        cuts = {0, len(word[0])}
        if UNSPACED.search(word[0]):
            letters = {letter.start() for letter in regex.finditer(r"\X", word[0])}
            cuts |= letters & {start for start, _ in locate(word[0])}
        spans += pairwise(word.start() + cut for cut in sorted(cuts))
    return spans
