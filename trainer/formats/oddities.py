"""Signs that what is read as a corpus's text is something else: ids, markup or a header."""

import re
from collections.abc import Iterator, Sequence

from unicoder.trainer.formats.language_check import FEWEST_LINES
from unicoder.trainer.formats.readers import Source
from unicoder.trainer.formats.text import hints_of, opening

_ELEMENT = re.compile(r"<(\w+)[^<>]*>[^<>]*</\1>")  # as in IWSLT's files
_CONTROL = re.compile("[\x80-\x9f]")  # where cp1252 has quotation marks and dashes
_HEADING_WORDS = 3


def of_side(where: object, texts: Sequence[str], others: Sequence[str] = ()) -> Iterator[str]:
    """Yields a message for each oddity in the first texts of one language, beside the `others`."""
    texts = list(filter(None, texts))
    remedy = "check its header, and the columns that are not used"
    if 2 * sum(any(map(str.isalpha, text)) for text in texts) < len(texts):
        yield f"{where} holds mostly numbers or signs, such as {texts[-1][:30]!r}; {remedy}"
    elif len(texts) >= FEWEST_LINES and len(set(texts)) <= min(
        len(texts) / 10, len(set(others)) / 3
    ):
        yield f"{where} only repeats a few values, such as {texts[-1][:30]!r}; {remedy}"
    if 10 * len(marked := list(filter(_ELEMENT.fullmatch, texts))) > len(texts):
        yield f"{where} has lines of markup, such as {marked[0][:30]!r}, read as text; remove them"


def of_source(source: Source, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Yields a message for each oddity in a source's first rows, taken as a whole."""
    if len(source.tags) == 2 and len(source.fellows) < 2 and not any(map(all, rows)):
        yield f"none of the first rows of {source} has both texts; are they formulas?"
    for file in source.files[:2] if source.form in ("aligned", "numbered") else ():
        tabs = [line.strip().count("\t") for line in opening(file).splitlines()]
        if 2 * sum(count > (source.form == "numbered") for count in tabs) > len(tabs):
            yield f"the lines of {file} have tabs, so ids or the like become text; remove those"
    if hints_of(source.files[0]).encoding and any(_CONTROL.search("".join(row)) for row in rows):
        yield f"{source} has control characters in that encoding; try --encoding cp1252"


def of_first_row(source: Source, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if source.details.form.endswith("no header") and len(rows) >= FEWEST_LINES:
        short = [max(len(text.split()) for text in row) <= _HEADING_WORDS for row in rows]
        if short[0] and not rows[0][0].endswith((".", "?", "!")) and 5 * sum(short) < len(rows):
            yield f"the first row of {source} is read as text; remove it if it is a header"
