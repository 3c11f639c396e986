"""Reading the texts that `embed`, `predict` and `translate` are given, from any form of file."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from unicoder.errors import UserError
from unicoder.trainer.base.languages import closest, standard
from unicoder.trainer.formats.columns import LANGUAGES, pair_table, record_language
from unicoder.trainer.formats.forms import TITLES, form_of
from unicoder.trainer.formats.labelled import Columns, Examples, is_table, language_of
from unicoder.trainer.formats.language_check import SAMPLE_CHARACTERS, SAMPLE_ROWS
from unicoder.trainer.formats.listing import Reading, language_warning
from unicoder.trainer.formats.naming import read_name, why_not_data
from unicoder.trainer.formats.questions import question_items
from unicoder.trainer.formats.readers import TRANSLATIONS, Source
from unicoder.trainer.formats.tables import GLANCE, NoHeaderError, Record, Table, cell_text
from unicoder.trainer.formats.text import File, Hints, raw_lines, suffix_of, unzipped

LINE_COLUMNS = "text", "text_pair"
_Records = Callable[[], Iterator[tuple[int, Record, Columns]]]


class Text(NamedTuple):
    """One line or record."""

    number: int
    language: str | None
    texts: list[str]
    record: Record
    columns: Columns


@dataclass
class Texts:
    """A file's texts, which can be read more than once."""

    table: Table
    records: _Records
    lang: str | None  # as the user gave it, which outranks a `language` column
    are_lines: bool = False

    def __iter__(self) -> Iterator[Text]:
        named = read_name(self.table.file)
        usual = None if named.language in named.doubts else named.language
        for number, record, columns in self.records():
            own = self.lang or language_of(record, columns, self.table.place(number))
            texts = [cell_text(record[name]) for name in columns.texts]
            yield Text(number, own or usual, texts, record, columns)

    def strings(self) -> Iterator[str]:
        return (string for text in self for string in text.texts)

    def paragraphs(self, only: str | None = None) -> Iterator[str]:
        """Yields the paragraphs, with a blank between documents. Each record is a document.

        Records whose `language` column names another language than `only` are passed over.
        """
        if self.are_lines:
            yield from text_lines(self.table.file)
            return
        for _, record, columns in self.records():
            if only and not closest(record_language(record) or only, [only]):
                continue
            for name in columns.texts:
                yield from filter(str.strip, str(record[name] or "").split("\n"))
            yield ""

    def others(self, language: str) -> int:
        """Counts the records that `paragraphs(only=language)` passes over."""
        records = () if self.are_lines else self.records()
        return sum(not closest(record_language(r) or language, [language]) for _, r, _ in records)

    def survey(self, say: Callable[[str], None]) -> Counter[str | None]:
        """Reads the whole file, says how it is read, and counts its texts by language."""
        table, counts, samples = (
            self.table,
            Counter[str | None](),
            defaultdict[str, list[str]](list),
        )
        reading = Reading([str(table.file)], table.form, "", {})
        used = set(LANGUAGES)
        for text in self:
            counts[text.language] += 1
            used.update(text.columns.texts)
            # In a file of several languages, the one that the user has given cannot fit all.
            language = record_language(text.record) or text.language
            if language and len(samples[language]) < SAMPLE_ROWS:
                samples[language] += (each[:SAMPLE_CHARACTERS] for each in text.texts)
            if not reading.sample and any(text.texts):
                names = (
                    text.columns.texts if self.are_lines else map(table.column, text.columns.texts)
                )
                reading.sample = dict(zip(names, text.texts, strict=True))
        held = (f"{count:,} in {tag or 'no given language'}" for tag, count in counts.items())
        reading.holds = ", ".join(held) or "no text"
        reading.unused = [table.column(n) for n in table.headings if n not in used] + table.unused
        remedy = "if that is wrong, give its language, or its column with --columns"
        for tag, texts in samples.items():
            reading.warnings += language_warning(table.file, texts, tag, remedy)
        say(str(reading))
        return counts


def open_texts(
    path: Path,
    lang: str | None,
    chosen: Sequence[str] = (),
    hints: Hints | None = None,
    per_line: int = 1,
    skipped: Counter[str] | None = None,
) -> Texts:
    """Opens a file for the `chosen` columns, its usual ones, or its side in the language `lang`.

    In plain text, a tab parts the `per_line` texts of a line.
    """
    lang = lang and standard(lang)
    file = (hints or Hints()).on(_only_member(path, lang))
    form = form_of(file)
    if form == "markup":
        raise UserError(f"{file} is HTML, or XML of a kind that is not read; take its text out")
    if form in TRANSLATIONS:
        return _one_side(file, form, lang)
    named = read_name(file)
    lacking = None
    if form != "sgml" and is_table(file, chosen):
        counts = Counter[str]() if skipped is None else skipped
        try:
            examples = Examples(file, lang or named.language or "en", chosen, False, counts)
            next(iter(examples), None)
            return Texts(examples.table, examples.__iter__, lang)
        except NoHeaderError as error:
            lacking = error
    may_be_pairs = lacking or (named.pair and not named.language)
    if may_be_pairs and not chosen and _holds_pairs(file):
        return _one_side(file, "pairs", lang)
    if lacking and (chosen or not _is_one_column(file)):
        raise lacking
    return _lines(file, form, lang, per_line)


def open_questions(file: File, lang: str | None) -> Texts:
    """Opens a file in SQuAD's format for each question and its passage."""
    (items, _), names = question_items(file), ("id", "question", "context")

    def records() -> Iterator[tuple[int, Record, Columns]]:
        for item in items:
            yield (
                item.row,
                dict(zip(names, (item.id, *item[:2]), strict=True)),
                Columns(names[1:], None),
            )

    table = Table(file, "SQuAD", lambda _: iter(()), "question", headings={n: n for n in names})
    return Texts(table, records, lang and standard(lang))


def by_language(languages: Iterable[str | None]) -> dict[str | None, list[int]]:
    """Given the language of each text, returns the places of the texts in each language."""
    places = defaultdict(list)
    for place, language in enumerate(languages):
        places[language].append(place)
    return places


def text_lines(file: File) -> Iterator[str]:
    """Yields a file's lines of text, without markup, and with a blank one between documents."""
    if (form := form_of(file)) in ("wiki", "sgml", "numbered"):
        return (text for (text,) in Source("mono", ("",), form, (file,)).rows(Counter()))
    return raw_lines(file)


def _lines(file: File, form: str, lang: str | None, per_line: int) -> Texts:
    is_markup = form in ("wiki", "sgml")

    def records() -> Iterator[tuple[int, Record, Columns]]:
        lines = filter(None, text_lines(file)) if is_markup else text_lines(file)
        for number, line in enumerate(lines, 1):
            record = dict(zip(LINE_COLUMNS, line.split("\t", per_line - 1), strict=False))
            yield number, record, Columns(tuple(record), None)

    headings = {name: name for name in LINE_COLUMNS[:per_line]}
    table = Table(file, TITLES.get(form, TITLES["plain"]), lambda _: iter(()), headings=headings)
    return Texts(table, records, lang, are_lines=True)


def _is_one_column(file: File) -> bool:
    """Whether a file that is named as a table has only a text on each line, and no heading."""
    if not (separators := {".tsv": "\t", ".csv": '\t,;|"'}.get(suffix_of(file))):
        return False
    head = list(islice(raw_lines(file), GLANCE))
    may_be_heading = re.fullmatch(r"\w+( \w+)?", head[0].strip())
    return not may_be_heading and set(separators).isdisjoint("".join(head))


def _holds_pairs(file: File) -> bool:
    try:
        return any(texts for _, texts in islice(pair_table(file), GLANCE))
    except NoHeaderError:
        return False


def _one_side(file: File, form: str, lang: str | None) -> Texts:
    """The texts in one language of a file of translations, whose columns are its languages."""
    glance = islice(TRANSLATIONS[form](file), GLANCE)
    tags = list(dict.fromkeys(tag for _, texts in glance for tag in texts))
    if not (side := lang and closest(lang, tags)):
        raise UserError(
            f"{file} holds translations in {', '.join(tags) or 'no language'}; choose one of them, "
            "with --lang or for `translate` with --source"
        )
    table = Table(file, TITLES.get(form, "a table of translations"), lambda _: iter(()))

    def records() -> Iterator[tuple[int, Record, Columns]]:
        for number, texts in TRANSLATIONS[form](file):
            record = {"text": texts.pop(side, "")} | texts
            table.headings |= {name: name for name in record}
            yield number, record, Columns(("text",), None)

    return Texts(table, records, lang)


def _only_member(path: Path, lang: str | None) -> File:
    """The file itself; or a zip's one file of data, or its one in the language `lang`."""
    if (members := unzipped(path)) == [path]:
        return path
    members = [member for member in members if not why_not_data(member)]
    if len(members) > 1:
        members = [member for member in members if lang and read_name(member).language == lang]
    if len(members) != 1:
        raise UserError(
            f"{path} is a zip with no one file to read; give its language, or unpack it"
        )
    return members[0]
