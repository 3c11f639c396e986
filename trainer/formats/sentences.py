"""Splitting a paragraph into sentences."""

import re
from collections.abc import Iterator

import sentencex

from unicoder.trainer.base.languages import base_language

# These scripts have no full stop, and no space between words. A space ends a sentence or a clause,
# so one is taken for an end only between two of their letters, after this many characters.
_UNPUNCTUATED = "[\u0e01-\u0e45\u0e47-\u0e4e\u0e81-\u0ecd]"  # Thai and Lao, less digits and ๆ
_SHORTEST = 40
_SPACE = re.compile(rf"(?<={_UNPUNCTUATED})\s+(?={_UNPUNCTUATED})")


def spans(text: str, lang: str) -> Iterator[tuple[int, int]]:
    """Yields where each sentence starts and ends. Together they cover the text."""
    start = end = 0
    for sentence in sentencex.segment(base_language(lang), text):
        if sentence.strip() and (at := text.find(sentence, end)) >= 0:
            if end:
                yield from _at_spaces(text, start, at)
                start = at
            end = at + len(sentence)
    yield from _at_spaces(text, start, len(text))


def _at_spaces(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    for space in _SPACE.finditer(text, start, end):
        if space.start() - start >= _SHORTEST and end - space.end() >= _SHORTEST // 2:
            yield start, space.end()
            start = space.end()
    yield start, end


def sentences(text: str, lang: str) -> list[str]:
    return [found for start, end in spans(text, lang) if (found := text[start:end].strip())]
