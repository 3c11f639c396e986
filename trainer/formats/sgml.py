"""WMT's and IWSLT's test sets: `<seg>` elements within `<doc>` elements.

They look like XML and are not, as a segment may hold a bare & or <.
"""

import html
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from unicoder.errors import UserError
from unicoder.trainer.formats.text import MAX_LINE, File, collapse_spaces, raw_lines, too_long

_TAG = re.compile(r"<(/?seg|doc)\b([^<>]*)>", re.IGNORECASE)
_ID = re.compile(r"""\b(?:doc)?id\s*=\s*["']?([^"'\s]*)""", re.IGNORECASE)
_ENTITY = re.compile(r"&(\w{2,8}|#\w{1,7});")


class Segment(NamedTuple):
    line: int
    document: str  # its id, or else its number
    id: str
    text: str


def segments(file: File) -> Iterator[Segment]:
    """Yields each segment. Whatever lies outside them, such as a talk's keywords, is left out."""
    document, documents, name, number = "", 0, "", 0
    text: str | None = None  # of the segment that is open
    for number, line in enumerate(raw_lines(file), 1):
        at = 0
        for tag in _TAG.finditer(line):
            kind, found = tag[1].lower(), _ID.search(tag[2])
            if (kind == "/seg") == (text is None):
                raise UserError(f"{file}, line {number}: <seg> and </seg> do not match; mend it")
            if text is not None:
                yield Segment(number, document, name, _unescaped(text + line[at : tag.start()]))
                text = None
            elif kind == "doc":
                documents += 1
                document = found[1] if found else str(documents)
            else:
                name, text, at = found[1] if found else "", "", tag.end()
                if tag[2].endswith("/"):
                    yield Segment(number, document, name, "")
                    text = None
        if text is not None and len(text := f"{text}{line[at:]} ") > MAX_LINE:
            raise too_long(f"{file}, line {number}", MAX_LINE)
    if text is not None:
        raise UserError(f"{file}, line {number}: it ends within a <seg>; fetch it again")


def aligned_segments(files: Sequence[File]) -> Iterator[tuple[Segment, ...]]:
    """Yields the segments of one file, or of two that have the same ones in the same order."""
    for row in zip_longest(*map(segments, files)):
        if len({each and (each.document, each.id) for each in row}) > 1:
            odd, (file, other) = row[0] or row[1], files if row[0] else files[::-1]
            raise UserError(
                f"{file}, line {odd.line}: {other} does not have segment {odd.id} of document "
                f"{odd.document or 1} in the same place; the two sides must have the same segments"
            )
        yield row


def _unescaped(text: str) -> str:
    return collapse_spaces(_ENTITY.sub(lambda entity: html.unescape(entity[0]), text))
