"""Reading each form of corpus as rows: a text for each language, and blanks between documents."""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from unicoder.errors import UserError
from unicoder.trainer.base.languages import is_tag
from unicoder.trainer.formats import sgml, tmx, xliff
from unicoder.trainer.formats.columns import (
    LANGUAGES,
    pair_table,
    paragraphs_in,
    record_language,
    record_split,
    text_table,
)
from unicoder.trainer.formats.kinds import Kind
from unicoder.trainer.formats.tables import Record, cell_text
from unicoder.trainer.formats.text import (
    MAX_LINE,
    File,
    aligned_lines,
    collapse_spaces,
    lines,
    raw_lines,
)

Row = tuple[str, ...]
Rows = Iterator[Row]
WIKI_DOCUMENT = re.compile(r'<doc\s[^>]*?\btitle="(.*)"\s*>', re.IGNORECASE)
LINE_NUMBER = re.compile(r"^[0-9]+\t")
_WIKI_ESCAPE = re.compile("&(amp|lt|gt|quot);")  # all that WikiExtractor 3 escapes; 2 escapes none
# The forms whose records each say which languages they have.
TRANSLATIONS: dict[str, Callable[[File], Iterable[tuple[int, dict[str, str]]]]] = {
    "tmx": tmx.units,
    "xliff": xliff.units,
    "pairs": pair_table,
}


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
    form: str  # a key of `READERS`
    files: tuple[File, ...]  # in turn; or if line-aligned, one for each language, and any `.ids`
    fellows: tuple[tuple[str, ...], ...] = ()  # the languages of all the sources in its file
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
        return READERS[self.form](self, dropped)

    def respelt(self, spell: Callable[[str], str]) -> "Source":
        """The same source, under the tags that `spell` gives its languages."""
        order = sorted(range(len(self.tags)), key=lambda side: spell(self.tags[side]))
        tags, files = tuple(self.tags[side] for side in order), self.files
        if self.has_file_for_each_side:
            files = (*(files[side] for side in order), *files[2:])
        return replace(self, languages=tuple(map(spell, tags)), files=files, read_as=tags)


def _plain(source: Source, _: Counter[str]) -> Rows:
    return zip(lines(source.files[0]))


def _numbered(source: Source, _: Counter[str]) -> Rows:
    return zip(collapse_spaces(LINE_NUMBER.sub("", line)) for line in raw_lines(source.files[0]))


def _wiki(source: Source, _: Counter[str]) -> Rows:
    """WikiExtractor's output looks like XML and is not: its text may hold a bare & or <."""
    title = None
    for line in (line for file in source.files for line in lines(file) if line):
        if (opening := WIKI_DOCUMENT.fullmatch(line)) or line.lower() == "</doc>":
            title = opening and _unescaped(opening[1])
            yield ("",)
        else:
            if (text := _unescaped(line)) != title:
                yield (text,)
            title = None


def _unescaped(text: str) -> str:
    return _WIKI_ESCAPE.sub(lambda match: html.unescape(match[0]), text)


def _texts(source: Source, dropped: Counter[str]) -> Rows:
    for file in source.files:
        table, names = text_table(file)
        for number, record in table:
            if source.shares_file and record_split(record) != source.split:
                continue
            if source.fellows and not _is_own(source, record, dropped):
                continue
            paragraphs = paragraphs_in(record, names, table.place(number))
            dropped["an empty record"] += not paragraphs
            for paragraph in paragraphs:
                is_wiki = "revid" in record
                yield _bounded((_unescaped(paragraph) if is_wiki else paragraph,), file, number)
            yield ("",)


def _is_own(source: Source, record: Record, dropped: Counter[str]) -> bool:
    """Whether a record in a file of several languages is in that of `source`."""
    found = (record_language(record) or "",)
    if source.unmarked and not any(cell_text(record.get(name)) for name in LANGUAGES):
        found = (source.unmarked,)
    if found != source.tags:
        _count_stray(source, found, dropped)
    return found == source.tags


def _aligned(source: Source, _: Counter[str]) -> Rows:
    first, second, *ids = source.files
    if not ids:
        yield from aligned_lines(first, second)
        return
    current, pairs = None, aligned_lines(first, second)
    for number, (row, line) in enumerate(zip_longest(pairs, raw_lines(*ids), fillvalue=""), 1):
        document = str(line).split()[:2]
        if (any(row) and not document) or (document and not row):
            raise UserError(
                f"{ids[0]}, line {number}: it must have a line for each of {first}; "
                "fetch them again, or remove it"
            )
        if document != current:
            current = document
            yield "", ""
        if any(row):
            yield tuple(row)


def _segments(source: Source, _: Counter[str]) -> Rows:
    first, *second = source.files
    current = None
    for row in sgml.aligned_segments(first, *second) if second else zip(sgml.segments(first)):
        if current not in (None, row[0].document) and source.kind != "parallel":
            yield ("",) * len(row)
        current = row[0].document
        yield tuple(segment.text for segment in row)


def _translations(source: Source, dropped: Counter[str]) -> Rows:
    (file,), (first, second) = source.files, source.tags
    own = pair_table(file).texts(source.split) if source.shares_file else None
    for number, texts in own or TRANSLATIONS[source.form](file):
        if first in texts and second in texts:
            yield _bounded((texts[first], texts[second]), file, number)
        else:
            _count_stray(source, texts, dropped)


def _count_stray(source: Source, languages: Iterable[str], dropped: Counter[str]) -> None:
    """Counts a record that none of its file's sources uses. Only the first of them does so."""
    fellows, present = source.fellows or (source.tags,), set(filter(is_tag, languages))
    if set(fellows[0]) == set(source.tags) and not any(map(present.issuperset, fellows)):
        found = "-".join(sorted(present)[:3]) or "no language"
        dropped[f"in {found}, in a file of other languages"] += 1


def _bounded(row: Row, file: File, number: int) -> Row:
    if max(map(len, row)) > MAX_LINE:
        raise UserError(
            f"{file}, line {number}: a text longer than {MAX_LINE:,} characters; "
            "put one sentence or paragraph on a line"
        )
    return row


READERS: dict[str, Callable[[Source, Counter[str]], Rows]] = {
    "plain": _plain,
    "numbered": _numbered,
    "wiki": _wiki,
    "texts": _texts,
    "aligned": _aligned,
    "sgml": _segments,
    **dict.fromkeys(TRANSLATIONS, _translations),
}
