"""Telling the user how each file is read, and what its text does not bear out, before any work."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from unicoder.trainer.base.console import shortened
from unicoder.trainer.base.languages import is_language, language_name
from unicoder.trainer.formats import oddities
from unicoder.trainer.formats.columns import yaml_for
from unicoder.trainer.formats.forms import has_two_sides
from unicoder.trainer.formats.language_check import (
    SAMPLE_ROWS,
    fits_better,
    mismatch,
    sample_of,
)
from unicoder.trainer.formats.readers import Source
from unicoder.trainer.formats.sources import Found
from unicoder.trainer.formats.text import hints_of

_SHOWN = 60  # characters of a sample
_MOST_UNUSED = 30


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
        more = f" and {len(self.files) - 3:,} more" if self.files[3:] else ""
        lines = [f"{', '.join(self.files[:3])}{more}: {self.holds} ({self.form})"]
        lines += [f"  {place}: {shortened(text, _SHOWN)}" for place, text in self.sample.items()]
        if self.unused:
            rest = f" and {len(self.unused) - _MOST_UNUSED:,} more" * (
                len(self.unused) > _MOST_UNUSED
            )
            lines.append(f"  not used: {', '.join(self.unused[:_MOST_UNUSED])}{rest}")
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings)])


def language_warning(where: object, texts: Iterable[str], tag: str, remedy: str) -> list[str]:
    """A warning if the texts do not seem to be in the language `tag`, and otherwise none."""
    if problem := mismatch(sample_of(texts), tag):
        return [f"{where} is taken for {language_name(tag)}, and {problem}; {remedy}"]
    return []


def corpus_listing(found: Found, readings: Iterable[Reading]) -> Iterator[str]:
    """Yields what is said of a corpus: each source's reading, and each file that is not used."""
    yield from map(str, readings)
    for file, reason in found.unused:
        cause, _, remedy = reason.partition("; ")
        yield f"not used, as {cause}: {file}" + f"; {remedy}" * bool(remedy)
    tags = sorted({tag for source in found.sources for tag in source.tags})
    for tag in tags:
        if not is_language(tag, letters=3):
            yield f"note: {tag} is no registered language, and is kept as a tag of your own"
        elif (plain := tag.partition("-")[0]) != tag and plain in tags:
            yield f"note: {tag} is kept apart from {plain}; to join them, give them one name"


def reading_of(source: Source) -> Reading:
    """How a corpus's source is read, checked against its first rows."""
    rows = [row for row in islice(source.rows(Counter()), SAMPLE_ROWS) if any(row)]
    details, places = source.details, dict(source.details.places)
    holds = f"{source.kind} {'-'.join(source.languages)}"
    if details.pivot:
        holds += f", with {details.pivot} as the --pivot"
    if source.split != "train":
        holds += f", held out as {source.split} data"
    first = next((row for row in rows if all(row)), ())
    sample = {
        ", ".join(filter(None, [places.get(tag), language])): text
        for tag, language, text in zip(source.tags, source.languages, first, strict=False)
    }
    sides = list(zip(*rows, strict=True))
    faults = [*(_faults(source, sides) if rows else []), *oddities.of_source(source, rows)]
    warnings = faults or [*_wrong_languages(source, sides), *oddities.of_first_row(source, rows)]
    files = list(map(str, source.files))
    return Reading(files, details.form, holds, sample, list(details.unused), warnings, bool(faults))


def _places(source: Source) -> list[object]:
    places = {tag: f"{source}, {place}," for tag, place in source.details.places}
    if source.has_file_for_each_side:
        places = dict(zip(source.tags, map(str, source.files), strict=False))
    return [places.get(tag, source) for tag in source.tags]


def _faults(source: Source, sides: Sequence[Sequence[str]]) -> list[str]:
    """Says what shows that a source's text is not what it is taken for."""
    if source.form == "plain" and has_two_sides(source.files[0]):
        return [f"the lines of {source} have a tab or |||; if they are pairs, move it to parallel/"]
    columns = zip(_places(source), sides, sides[::-1], strict=True)
    if odd := [message for column in columns for message in oddities.of_side(*column)]:
        return odd
    samples = list(map(sample_of, sides))
    is_swapped = len(sides) == 2 and fits_better(samples[::-1], samples, source.tags)
    return [_swapped(source)] if is_swapped else []


def _wrong_languages(source: Source, sides: Sequence[Sequence[str]]) -> Iterator[str]:
    remedy = "if its name, folder or header is wrong, correct that"
    remedy += ", or try another --encoding" * bool(hints_of(source.files[0]).encoding)
    for place, texts, tag in zip(_places(source), sides, source.tags, strict=False):
        yield from language_warning(place, texts, tag, remedy)


def _swapped(source: Source) -> str:
    first, second = map(language_name, source.tags)
    remedy = "exchange the two in its name or header"
    if source.has_file_for_each_side:
        remedy = "exchange the two files' names, or the languages that you gave them"
    elif source.details.form.endswith("no header"):
        (a, x), (b, y) = ((tag, place.split()[-1]) for tag, place in source.details.places[:2])
        remedy = f"rename it for {b}-{a}, or {yaml_for(source.files[0], f'{x}: {b}, {y}: {a}')}"
    return (
        f"the languages of {source} seem to be swapped: what is taken for {first} looks like "
        f"{second}, and the other way round; {remedy}"
    )
