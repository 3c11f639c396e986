"""Reading the texts that `embed`, `predict` and `translate` are given, from any form of file."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from unicoder.errors import UserError
from unicoder.trainer.base.languages import closest, standard
from unicoder.trainer.formats.columns import (
    LANGUAGES,
    PAIR_FORMS,
    PairTable,
    are_ids,
    flattened,
    record_language,
)
from unicoder.trainer.formats.forms import TITLES, form_of
from unicoder.trainer.formats.labelled import Columns, Examples, is_table, language_of
from unicoder.trainer.formats.language_check import SAMPLE_CHARACTERS, SAMPLE_ROWS
from unicoder.trainer.formats.listing import Reading, language_warning
from unicoder.trainer.formats.naming import read_name, why_not_data
from unicoder.trainer.formats.questions import question_items
from unicoder.trainer.formats.readers import Source
from unicoder.trainer.formats.sgml import segments
from unicoder.trainer.formats.tables import (
    FIRST_ROWS,
    NoHeaderError,
    Record,
    Records,
    Table,
    cell_text,
    open_table,
)
from unicoder.trainer.formats.text import File, Hints, ambiguous, hints_of, raw_lines, unzipped

LINE_COLUMNS = "text", "text_pair"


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
    records: Callable[[], Iterator[tuple[int, Record, Columns]]]
    lang: str | None  # as the user gave it, which outranks a `language` column
    are_lines: bool = False

    @classmethod
    def of(cls, table: Table, names: Sequence[str], lang: str | None) -> "Texts":
        """Returns the texts in those of the columns `names` that each record has."""

        def records() -> Iterator[tuple[int, Record, Columns]]:
            for number, record in table:
                yield number, record, Columns(tuple(filter(record.__contains__, names)), None)

        return cls(table, records, lang and standard(lang), table.form in TITLES.values())

    def __iter__(self) -> Iterator[Text]:
        named = read_name(self.table.file)
        usual = None if named.language in named.doubts else named.language
        for number, record, columns in self.records():
            own = self.lang or language_of(record, columns, self.table.place(number))
            texts = [cell_text(record[name]) for name in columns.texts] or [""]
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
            if not only or closest(record_language(record) or only, [only]):
                for cell in filter(cell_text, map(record.get, columns.texts)):
                    yield from filter(str.strip, str(cell).split("\n"))
                yield ""

    def others(self, language: str) -> int:
        """Counts the records that `paragraphs(only=language)` passes over."""
        records = () if self.are_lines else self.records()
        return sum(not closest(record_language(r) or language, [language]) for _, r, _ in records)

    def survey(
        self, say: Callable[[str], None], also_used: Iterable[str] = ()
    ) -> Counter[str | None]:
        """Reads the whole file, says how it is read, and counts its texts by language."""
        table, counts, used = self.table, Counter[str | None](), {*LANGUAGES, *also_used}
        reading, samples = Reading([str(table.file)], table.form, "", {}), dict[str, list[str]]()
        for text in self:
            counts[text.language] += 1
            used.update(names := text.columns.texts)
            # In a file of several languages, the one that the user has given cannot fit all.
            language = record_language(text.record) or text.language
            if language and len(samples.setdefault(language, [])) < SAMPLE_ROWS:
                samples[language] += (each[:SAMPLE_CHARACTERS] for each in text.texts)
            if not reading.sample and any(text.texts):
                places = names if self.are_lines else map(table.column, names)
                reading.sample = dict(zip(places, text.texts, strict=True))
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
    lang, hints = lang and standard(lang), hints or Hints()
    file = hints.on(_only_member(path, lang))
    form, named = form_of(file), read_name(file)
    if form == "markup":
        raise UserError(f"{file} is HTML, or XML of a kind that is not read; take its text out")
    if form in PAIR_FORMS:
        return _one_side(PairTable(file, form), lang)
    if form == "sgml" or hints.separator == "none":
        return _lines(file, form, lang, per_line)
    lacking = None
    if is_table(file, chosen) or hints.separator or hints.header:
        counts = Counter[str]() if skipped is None else skipped
        try:
            examples = Examples(file, lang or named.language or "en", chosen, False, counts)
            next(iter(examples), None)
            return Texts(examples.table, examples.__iter__, lang)
        except NoHeaderError as error:
            lacking = error
    if not chosen and (lacking or (named.pair and not named.language)):
        with suppress(NoHeaderError):
            if any(islice(pairs := PairTable(file), FIRST_ROWS)):
                return _one_side(pairs, lang)
    if not lacking:
        return _lines(file, form, lang, per_line)
    table = open_table(file, lambda _: False, 1)
    _, first = next(table.filled(), (0, {}))
    may_be_heading = table.unit != "record" and re.fullmatch(r"\w+( \w+)?", str(first.get("1")))
    if chosen or len(first) != 1 or (hints.header is None and (table.has_header or may_be_heading)):
        raise lacking
    return Texts.of(table.with_headings(["text"]), ["text"], lang)


def open_questions(file: File, lang: str | None) -> Texts:
    """Opens a file in SQuAD's format for each question and its passage."""
    items, _ = question_items(file)
    records = [(i.row, {"id": i.id, "question": i.first, "context": i.second}) for i in items]
    return Texts.of(Table(file, "SQuAD", records.copy, "question"), ["question", "context"], lang)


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
    head = [line.strip().split("\t") for line in islice(text_lines(file), FIRST_ROWS) if line]
    parted = [cells for cells in head if cells[1:]]
    if 2 * len(parted) > len(head) and hints_of(file).separator != "none":
        first = parted[0]
        if len(first) > per_line or any(map(are_ids, zip(*parted, strict=False))):
            readings = {f"--columns {at}": cell for at, cell in enumerate(first[:6], 1)}
            raise ambiguous(file, readings | {"--separator none": "\t".join(first)})

    def read() -> Records:
        texts = (each.text for each in segments(file)) if form == "sgml" else text_lines(file)
        for number, line in enumerate(filter(None, texts) if form == "wiki" else texts, 1):
            yield number, dict(zip(LINE_COLUMNS, line.split("\t", per_line - 1), strict=False))

    headings = {name: name for name in LINE_COLUMNS[:per_line]}
    table = Table(file, TITLES.get(form, TITLES["plain"]), read, headings=headings)
    return Texts.of(table, LINE_COLUMNS, lang)


def _one_side(pairs: PairTable, lang: str | None) -> Texts:
    """Returns the texts in one language of a file of translations, as its column `text`."""
    own = pairs.table
    tags = list(dict.fromkeys(tag for texts in islice(pairs, FIRST_ROWS) for tag in texts))
    if not (side := lang and closest(lang, tags)):
        raise UserError(
            f"{own.file} holds translations in {', '.join(tags) or 'no language'}; choose one of "
            "them, with --lang or for `translate` with --source"
        )

    def read() -> Records:
        for number, record in own:
            columns, cells = pairs.columns(record), flattened(record)
            kept = {columns.get(n) or own.headings.get(n) or n: cell for n, cell in cells.items()}
            yield number, {"text": kept.pop(side, "")} | kept

    return Texts.of(Table(own.file, own.form, read, own.unit, unused=own.unused), ["text"], lang)


def _only_member(path: Path, lang: str | None) -> File:
    """Returns the file itself; or a zip's one file of data, or its one in the language `lang`."""
    members = [each for each in unzipped(path) if each == path or not why_not_data(each)]
    if len(members) > 1:
        members = [member for member in members if lang and read_name(member).language == lang]
    if len(members) != 1:
        raise UserError(f"{path} has no one file to read; give its language, or unpack the zip")
    return members[0]
