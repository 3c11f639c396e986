"""Reading each form of corpus as rows: a text for each language, and blanks between documents."""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from unicoder.errors import UserError
from unicoder.trainer.base.languages import is_tag
from unicoder.trainer.formats import sgml
from unicoder.trainer.formats.columns import (
    PAIR_FORMS,
    PairTable,
    record_language,
    record_split,
    text_table,
)
from unicoder.trainer.formats.kinds import Kind
from unicoder.trainer.formats.tables import cell_text
from unicoder.trainer.formats.text import File, aligned_lines, collapse_spaces, lines, raw_lines

Row = tuple[str, ...]
Rows = Iterator[Row]
LINE_NUMBER = re.compile(r"^[0-9]+\t")
_WIKI_DOCUMENT = re.compile(r'<doc\s[^>]*?\btitle="(.*)"\s*>', re.IGNORECASE)
_WIKI_ESCAPE = re.compile("&(amp|lt|gt|quot);")  # all that WikiExtractor 3 escapes; 2 escapes none


@dataclass(frozen=True)
class Details:
    """What the user is told of how a source is read."""

    form: str = ""
    places: tuple[tuple[str, str], ...] = ()  # each language with the column that holds it
    unused: tuple[str, ...] = ()
    pivot: str | None = None  # of a file of more than two languages


@dataclass(frozen=True)
class Source:
    """The text in one language, or one pair, that a file or a few hold."""

    kind: Kind
    languages: tuple[str, ...]  # in alphabetical order, so that en-fr and fr-en files meet
    form: str  # a key of `_READERS`
    files: tuple[File, ...]  # in turn; or if line-aligned, one for each language, and any `.ids`
    all_languages: tuple[tuple[str, ...], ...] = ()  # of each of the sources in its file
    read_as: tuple[str, ...] = ()  # the standard tags, where `languages` are spelt otherwise
    unmarked: str | None = None  # the language of records whose `language` is blank
    split: str = "train"  # or dev or test, which are never trained on
    shares_file: bool = False  # whether its records are those that a `split` column marks so
    details: Details = field(default=Details(), compare=False)

    def __str__(self) -> str:
        return ", ".join(map(str, self.files[:3]))

    @property
    def tags(self) -> tuple[str, ...]:
        """Its languages as the readers spell them."""
        return self.read_as or self.languages

    @property
    def has_file_for_each_side(self) -> bool:
        return self.form in ("aligned", "sgml") and len(self.languages) == 2

    def rows(self, dropped: Counter[str]) -> Rows:
        """Yields its rows, and counts in `dropped` what it passes over."""
        return _READERS[self.form](self, dropped)

    def respelt(self, spell: Callable[[str], str]) -> "Source":
        """Returns the same source, under the tags that `spell` gives its languages."""
        order = sorted(range(len(self.tags)), key=lambda side: spell(self.tags[side]))
        tags, files = tuple(self.tags[side] for side in order), self.files
        if self.has_file_for_each_side:
            files = (*(files[side] for side in order), *files[2:])
        return replace(self, languages=tuple(map(spell, tags)), files=files, read_as=tags)


def _numbered(source: Source, _: Counter[str]) -> Rows:
    return zip(collapse_spaces(LINE_NUMBER.sub("", line)) for line in raw_lines(source.files[0]))


def _wiki(source: Source, _: Counter[str]) -> Rows:
    """WikiExtractor's output looks like XML and is not: its text may hold a bare & or <."""
    title = None
    for line in (line for file in source.files for line in lines(file) if line):
        if (opening := _WIKI_DOCUMENT.fullmatch(line)) or line.lower() == "</doc>":
            title = opening and _unescaped(opening[1])
            yield ("",)
        else:
            if (text := _unescaped(line)) != title:
                yield (text,)
            title = None


def _unescaped(text: str) -> str:
    return _WIKI_ESCAPE.sub(lambda match: html.unescape(match[0]), text)


def _texts(source: Source, dropped: Counter[str]) -> Rows:
    """Yields each record's paragraphs, without a first one that repeats its title."""
    for table, names in map(text_table, source.files):
        for number, record in table.filled():
            if source.shares_file and record_split(record) != source.split:
                continue
            language = record_language(record, source.unmarked) or ""
            if source.all_languages and (language,) != source.tags:
                _count_stray(source, [language], dropped)
                continue
            text = next((record[name] or "" for name in names if name in record), None)
            if not isinstance(text, str):
                raise UserError(f"{table.place(number)}: expected a `text` that is a string")
            paragraphs = list(filter(None, map(cell_text, text.split("\n"))))
            if paragraphs[:1] == [cell_text(record.get("title"))]:
                del paragraphs[0]
            dropped["an empty record"] += not paragraphs
            yield from zip(map(_unescaped, paragraphs) if "revid" in record else paragraphs)
            yield ("",)


def _aligned(source: Source, _: Counter[str]) -> Rows:
    first, second, *ids = source.files
    current, pairs = None, aligned_lines(first, second)
    if not ids:
        yield from pairs
        return
    for number, (row, line) in enumerate(zip_longest(pairs, raw_lines(ids[0]), fillvalue=""), 1):
        document = str(line).split()[:2]
        if (any(row) and not document) or (document and not row):
            problem = f"it must have a line for each of {first}"
            raise UserError(f"{ids[0]}, line {number}: {problem}; fetch them again, or remove it")
        if document != current:
            current = document
            yield "", ""
        if any(row):
            yield tuple(row)


def _segments(source: Source, _: Counter[str]) -> Rows:
    current = None
    for row in sgml.aligned_segments(source.files):
        if current not in (None, row[0].document) and source.kind != "parallel":
            yield ("",) * len(row)
        current = row[0].document
        yield tuple(segment.text for segment in row)


def _translations(source: Source, dropped: Counter[str]) -> Rows:
    pairs, (first, second) = PairTable(source.files[0], source.form), source.tags
    for number, record in pairs.table.filled():
        if source.shares_file and record_split(record) != source.split:
            continue
        if first in (texts := pairs.texts(number, record)) and second in texts:
            yield texts[first], texts[second]
        else:
            _count_stray(source, texts, dropped)


def _count_stray(source: Source, languages: Iterable[str], dropped: Counter[str]) -> None:
    """Counts a record that none of its file's sources uses. Only the first of them does so."""
    wanted, present = source.all_languages or (source.tags,), set(filter(is_tag, languages))
    if set(wanted[0]) == set(source.tags) and not any(map(present.issuperset, wanted)):
        found = "-".join(sorted(present)[:3]) or "no language"
        dropped[f"in {found}, in a file of other languages"] += 1


_READERS: dict[str, Callable[[Source, Counter[str]], Rows]] = {
    "plain": lambda source, _: zip(lines(source.files[0])),
    "numbered": _numbered,
    "wiki": _wiki,
    "texts": _texts,
    "aligned": _aligned,
    "sgml": _segments,
    **dict.fromkeys(PAIR_FORMS, _translations),
}
