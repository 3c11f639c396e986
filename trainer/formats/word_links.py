"""Reading gold word links, in Pharaoh format."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from unicoder.errors import UserError
from unicoder.trainer.formats.text import File, raw_lines, words_of

Links = set[tuple[int, int]]
LAYOUT = (
    "a sentence, a tab, its translation, a tab, and links such as 0-0 1-2, or 1?2 if only possible"
)
_LINK = re.compile(r"(\d{1,9})([-?pP])(\d{1,9})")


@dataclass(frozen=True)
class Gold:
    """The words of a sentence and its translation, and the links that people drew between them."""

    words: tuple[list[str], list[str]]
    sure: Links
    possible: Links  # the sure ones too


def read_gold(path: File) -> Iterator[Gold]:
    """Yields each pair with its links. Lines above the first link are a title or a header."""
    begun = False
    for number, line in enumerate(raw_lines(path), 1):
        first, second, links, *_ = (words_of(cell) for cell in [*line.split("\t"), "", ""])
        matches = [match for link in links if (match := _LINK.fullmatch(link))]
        if not line.strip() or (not begun and not re.search(r"\d", "".join(links))):
            continue
        begun, place = True, f"{path}, line {number}"
        if not (first and second) or len(matches) < len(links):
            raise UserError(f"{place}: expected {LAYOUT}")
        kinds = {(int(match[1]), int(match[3])): match[2] for match in matches}
        if any(i >= len(first) or j >= len(second) for i, j in kinds):
            raise UserError(f"{place}: a link is past its sentence's end; words count from 0")
        yield Gold((first, second), {link for link in kinds if kinds[link] == "-"}, set(kinds))
    if not begun:
        raise UserError(f"{path} has no links; expected on each line {LAYOUT}")
