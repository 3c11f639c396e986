"""Telling the user how each file is read, and what its text does not bear out, before any work."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from unicoder.trainer.base.console import shortened
from unicoder.trainer.base.languages import is_language, language_name
from unicoder.trainer.formats.forms import has_two_sides
from unicoder.trainer.formats.language_check import (
    FEWEST_LINES,
    SAMPLE_ROWS,
    are_swapped,
    mismatch,
    sample_of,
)
from unicoder.trainer.formats.readers import Row, Source
from unicoder.trainer.formats.sources import Found
from unicoder.trainer.formats.text import hints_of, opening

_ELEMENT = re.compile(r"<(\w+)[^<>]*>[^<>]*</\1>")  # as in IWSLT's files
# What cp1252's quotation marks become in Latin-1; and UTF-8's letters in cp1252, and in cp1251.
_MISREAD = re.compile("[\x80-\x9f]|[ÃÐ×Ø][\xa1-\xbf]|â€|Р[°µё]")


@dataclass
class Reading:
    """How one file, or one pair of files, is read."""

    files: list[str]
    form: str
    holds: str  # what it is taken for, such as `parallel en-fr`
    sample: dict[str, str]  # a first row, by where each text is and its language
    unused: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    doubtful: bool = False  # whether they are grave enough for `prepare` to stop

    def __str__(self) -> str:
        lines = [f"{_first_of(self.files, 3)}: {self.holds} ({self.form})"]
        lines += [f"  {place}: {shortened(text, 60)}" for place, text in self.sample.items()]
        if self.unused:
            lines.append(f"  not used: {_first_of(self.unused, 30)}")
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings)])


def _first_of(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def language_warning(where: object, texts: Iterable[str], tag: str, remedy: str) -> list[str]:
    """Returns a warning if the texts do not seem to be in the language `tag`, or else none."""
    if problem := mismatch(sample_of(texts), tag):
        return [f"{where} is taken for {language_name(tag)}, and {problem}; {remedy}"]
    return []


def corpus_listing(found: Found, readings: Iterable[Reading]) -> Iterator[str]:
    """Yields what is said of a corpus: each source's reading, and each file that is not used."""
    yield from map(str, readings)
    for file, reason in found.unused:
        cause, semicolon, remedy = reason.partition("; ")
        yield f"not used, as {cause}: {file}{semicolon}{remedy}"
    tags = sorted({tag for source in found.sources for tag in source.tags})
    for tag in tags:
        if not is_language(tag, letters=3):
            yield f"note: {tag} is no registered language, and is kept as a tag of your own"
        elif (plain := tag.partition("-")[0]) != tag and plain in tags:
            yield f"note: {tag} is kept apart from {plain}; to join them, give them one name"


def reading_of(source: Source) -> Reading:
    """Returns how a corpus's source is read, checked against its first rows."""
    rows = [row for row in islice(source.rows(Counter()), SAMPLE_ROWS) if any(row)]
    details, columns = source.details, dict(source.details.places)
    holds = f"{source.kind} {'-'.join(source.languages)}"
    if details.pivot:
        holds += f", with {details.pivot} as the --pivot"
    if source.split != "train":
        holds += f", held out as {source.split} data"
    first = next((row for row in rows if all(row)), ())
    sample = {
        f"{columns[tag]}, {language}" if tag in columns else language: text
        for tag, language, text in zip(source.tags, source.languages, first, strict=False)
    }
    places = [f"{source}, {columns[t]}," if t in columns else str(source) for t in source.tags]
    files = list(map(str, source.files))
    places = files[:2] if source.has_file_for_each_side else places
    faults = list(_faults(source, places, rows))
    warnings = faults or list(_warnings(source, places, rows))
    return Reading(files, details.form, holds, sample, list(details.unused), warnings, bool(faults))


def _faults(source: Source, places: Sequence[str], rows: Sequence[Row]) -> Iterator[str]:
    """Yields what shows that a source's text is something else, such as ids or markup."""
    sides = [list(filter(None, side)) for side in zip(*rows, strict=True)]
    if source.form == "plain" and has_two_sides(source.files[0]):
        yield f"the lines of {source} have a tab or |||; if they are pairs, move it to parallel/"
    for file in source.files[:2] if source.form in ("aligned", "numbered") else ():
        tabs = [line.strip().count("\t") for line in opening(file).splitlines()]
        if 2 * sum(count > (source.form == "numbered") for count in tabs) > len(tabs):
            yield f"the lines of {file} have tabs, so ids or the like become text; remove those"
    remedy = "check its header, and the columns that are not used"
    for place, texts, others in zip(places, sides, sides[::-1], strict=False):
        fewest_distinct = min(len(texts) / 10, len(set(others)) / 3)
        if 2 * sum(any(map(str.isalpha, text)) for text in texts) < len(texts):
            yield f"{place} holds mostly numbers or signs, such as {texts[-1][:30]!r}; {remedy}"
        elif len(texts) >= FEWEST_LINES and len(set(texts)) <= fewest_distinct:
            yield f"{place} only repeats a few values, such as {texts[-1][:30]!r}; {remedy}"
        if 10 * len(marked := list(filter(_ELEMENT.fullmatch, texts))) > len(texts):
            yield f"{place} has lines of markup, such as {marked[0][:30]!r}; remove them"
        if hints_of(source.files[0]).encoding and any(map(_MISREAD.search, texts)):
            yield (
                f"{place} is garbled in that encoding; try --encoding cp1252, or if only some "
                "files need one, give each its `encoding` in a YAML list"
            )
    if len(source.tags) == 2 and len(source.all_languages) < 2 and not any(map(all, rows)):
        yield f"none of the first rows of {source} has both texts; are they formulas?"
    if len(sides) == 2 and are_swapped(list(map(sample_of, sides)), source.tags):
        first, second = map(language_name, source.tags)
        yield (
            f"the languages of {source} seem to be swapped: what is taken for {first} looks like "
            f"{second}, and the other way round; exchange the two in its name, header or --langs"
        )


def _warnings(source: Source, places: Sequence[str], rows: Sequence[Row]) -> Iterator[str]:
    remedy = "if its name, folder, header or --encoding is wrong, correct that"
    for place, texts, tag in zip(places, zip(*rows, strict=True), source.tags, strict=False):
        yield from language_warning(place, texts, tag, remedy)
    if source.details.form.endswith("no header") and len(rows) >= FEWEST_LINES:
        short = [max(len(text.split()) for text in row) <= 3 for row in rows]
        if short[0] and not rows[0][0].endswith((".", "?", "!")) and 5 * sum(short) < len(rows):
            yield f"the first row of {source} is read as text; give --header 1 if it is a header"
