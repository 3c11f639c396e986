"""Reading one file of examples, whose columns are found by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from unicoder.errors import UserError
from unicoder.trainer.base.languages import standard
from unicoder.trainer.formats.columns import LANGUAGES
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labelled_sets import Contents, Request
from unicoder.trainer.formats.labels import label_in
from unicoder.trainer.formats.layout import IsHeader, column_name
from unicoder.trainer.formats.listing import Reading
from unicoder.trainer.formats.naming import Named
from unicoder.trainer.formats.squad import is_squad, squad_records
from unicoder.trainer.formats.tables import (
    FIRST_ROWS,
    NoHeaderError,
    Record,
    Table,
    cell_text,
    holds_records,
    open_table,
)
from unicoder.trainer.formats.text import File, opening

TEXTS = (
    ("sentence1", "sentence2"), ("premise", "hypothesis"), ("premise", "hypo"),
    ("question", "answer"), ("question", "sentence"), ("question", "passage"),
    ("question", "context"),
    ("text", "text_pair"), ("text_a", "text_b"), ("text1", "text2"), ("text_1", "text_2"),
    ("sentence_1", "sentence_2"), ("question1", "question2"), ("query", "passage"),
    ("text",), ("sentence",), ("review",), ("content",), ("message",), ("comment",), ("tweet",),
)  # fmt: skip
LABELS = "gold_label", "label", "labels", "class", "category", "sentiment", "intent", "target"
IDS = "id", "pairid"
QAM = "question", "passage", "label"  # XGLUE's columns, which no header names


class Columns(NamedTuple):
    """The names of the columns that hold an example."""

    texts: tuple[str, ...]
    label: str | None


def find_columns(names: Collection[str], chosen: Sequence[str], labelled: bool) -> Columns | None:
    """An example's columns among `names`, if they are there.

    `chosen` are the user's: one or two texts, and then the label if the file is `labelled`.
    """
    if chosen := [column_name(name) for name in chosen]:
        if len(chosen) - labelled not in (1, 2):
            raise UserError(
                f"--columns takes one or two text columns{', then the label' * labelled}"
            )
        if not labelled and (labels := set(chosen) & set(LABELS) - {"target"}):
            raise UserError(f"--columns names only the texts here; leave out {min(labels)}")
        found = Columns(tuple(chosen[: len(chosen) - labelled]), chosen[-1] if labelled else None)
        return found if set(chosen) <= set(names) else None
    texts = next((texts for texts in TEXTS if set(texts) <= set(names)), None)
    label = next((name for name in LABELS if name in names), None)
    return Columns(texts, label) if texts and (label or not labelled) else None


def is_table(path: File, chosen: Sequence[str]) -> bool:
    """Whether a file is a table of examples, as opposed to a text on each line."""
    first = [column_name(cell) for cell in opening(path).partition("\n")[0].split("\t")]
    return bool(chosen or _is_qam(path) or holds_records(path) or find_columns(first, (), True))


def _is_qam(path: File) -> bool:
    return "qam" in re.split(r"[\W_]", path.name.lower())


class Examples:
    """A table of examples. `lang` is for splitting SQuAD's passages into sentences."""

    def __init__(
        self, path: File, lang: str, chosen: Sequence[str], labelled: bool, skipped: Counter[str]
    ) -> None:
        self._chosen, self._labelled = chosen, labelled
        self._find = cache(lambda names: find_columns(names, chosen, labelled))
        self._find(())  # which checks what was chosen
        if is_squad(opening(path)):
            self.table = Table(path, "SQuAD", lambda: squad_records(path, lang, skipped), "passage")
        else:
            fewest = len(QAM) if _is_qam(path) else 0
            self.table = self._open(path, lambda names: bool(self._find(tuple(names))), fewest)
            if not (self.table.has_header or chosen):
                self.table = self.table.with_headings(QAM)

    def __iter__(self) -> Iterator[tuple[int, Record, Columns]]:
        """Yields each record with its number, and the columns that hold its example."""
        has_found = False
        for number, record in self.table.filled() if self._labelled else self.table:
            columns = self._find(tuple(record))
            has_found |= columns is not None
            if not (columns or self._labelled) and (has_found or not record):
                yield number, record, Columns((), None)  # JSON with no text keeps its place
                continue
            if not columns:
                raise self._lacking(
                    f"{self.table.place(number)}: it has {', '.join(record)}, and not"
                )
            for each in _one_language_each(record, columns):
                are_nested = (isinstance(each[name], list | dict) for name in columns.texts)
                if any(are_nested) or isinstance(each.get(columns.label or ""), dict):
                    raise UserError(
                        f"{self.table.place(number)}: a text is a list or a mapping, or a label "
                        "is a mapping; for words with a tag each, use `finetune tag`"
                    )
                yield number, each, columns

    def unused(self, columns: Columns) -> list[str]:
        """What the file holds besides the examples, their languages, splits and ids."""
        used = *columns.texts, columns.label, *LANGUAGES, *IDS, "split"
        others = [self.table.column(name) for name in self.table.headings if name not in used]
        return others + self.table.unused

    def _open(self, path: File, is_header: IsHeader, fewest: int) -> Table:
        try:
            table = open_table(path, is_header, fewest, self._chosen)
        except NoHeaderError as error:
            raise self._lacking(str(error)) from None
        if self._labelled and not self._chosen and (doubt := _label_as_heading(table)):
            raise UserError(doubt)
        return table

    def _lacking(self, start: str) -> NoHeaderError:
        usual = "text" + " and label" * self._labelled + ", or the like"
        numbers = "1,2" if self._labelled else "1"
        return NoHeaderError(
            f"{start} the columns {', '.join(self._chosen) or usual}; name yours with --columns, "
            f"or if it has no header number them, as in --columns {numbers}"
        )


def _label_as_heading(table: Table) -> str | None:
    """A question, if the labels' heading is also a label: `text,category` may be an example."""
    names = list(table.headings)
    columns = find_columns(names, (), True)
    # `target` is as usual for a class as for a heading, so there it is no evidence.
    if not (columns and columns.label) or columns.label == "target":
        return None
    heading = table.headings[columns.label]
    if not any(
        record[columns.label] == heading for _, record in islice(table.filled(), FIRST_ROWS)
    ):
        return None
    own = *columns.texts, columns.label
    return (
        f"{table.file}: {heading!r} is a label in later rows, so the first may be an example; "
        f"if there is no header, give --columns {','.join(str(names.index(n) + 1) for n in own)}, "
        f"and otherwise --columns {','.join(own)}"
    )


def _one_language_each(record: Record, columns: Columns) -> Iterator[Record]:
    """XNLI's `all_languages` on the Hugging Face hub has every translation in one record."""
    premises, hypotheses = record.get("premise"), record.get("hypothesis")
    if not (isinstance(premises, dict) and isinstance(hypotheses, dict)):
        yield record
        return
    languages, texts = hypotheses.get("language", []), hypotheses.get("translation", [])
    for language, text in zip(languages, texts, strict=False):
        yield {
            **record,
            "language": language,
            "premise": premises.get(language),
            "hypothesis": text,
        }


def _cell(record: Record, names: Sequence[str], columns: Columns) -> str:
    """The text of the first of `names` that is there, and is neither a text nor the label."""
    free = (name for name in names if name not in (*columns.texts, columns.label))
    return next((cell_text(record[name]) for name in free if name in record), "")


def language_of(record: Record, columns: Columns, place: str) -> str | None:
    """The language that a record's own column gives, by its code or its name."""
    tag = _cell(record, LANGUAGES, columns)
    try:
        return standard(tag) if tag else None
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def part_of(record: Record, place: str, columns: Columns | None = None) -> tuple[str | None, str]:
    """Returns the language and the split that a record's own columns give, if they do."""
    columns = columns or Columns((), None)
    return language_of(record, columns, place), _cell(record, ["split"], columns).lower()


def read_examples(
    file: File, named: Named, request: Request, spellings: Mapping[str, str] | None = None
) -> Contents:
    """Reads a table of texts and labels. An example with no label has an empty string for it.

    A benchmark of pairs gives the `spellings` of its labels, and no other label is taken.
    """
    contents = Contents(Reading([str(file)], "", "", {}))
    examples, reading = _open(file, named, request, contents.skipped), contents.reading
    table = examples.table
    contents.skipped.clear()  # of what the first look has counted
    rows, groups = Counter[str | None](), defaultdict[str | None, dict[str, str]](dict)
    for number, record, columns in examples:
        place = table.place(number)
        language, split = part_of(record, place, columns)
        rows[language] += 1
        label = label_in(record.get(columns.label or ""))
        if spellings and len(columns.texts) < 2:
            raise UserError(f"{place}: this task needs two texts; for one, use `finetune classify`")
        if spellings and label:
            if label.lower() not in spellings:
                known = ", ".join(dict.fromkeys(filter(None, spellings.values())))
                raise UserError(f"{place}: the label {label[:40]!r} is none of {known}")
            label = spellings[label.lower()]
        if not reading.sample:
            contents.to_translate = ".tsv", columns.texts
            roles = dict.fromkeys(columns.texts, "text") | {columns.label or "": "label"}
            reading.sample = {
                f"{table.column(name)}, {role}": cell_text(record[name])
                for name, role in roles.items()
                if name
            }
            reading.unused, contents.label_column = examples.unused(columns), columns.label or ""
        if not all(cell_text(record[name]) for name in columns.texts):
            contents.skipped["an empty text" if label else "no label"] += 1
            continue
        item = to_item(record, columns, label, rows[language], groups[language] if label else {})
        contents.parts[language, split].append(item)
    reading.form = table.form
    contents.skipped["the header again"] += table.repeated_headers
    return contents


def _open(file: File, named: Named, request: Request, skipped: Counter[str]) -> Examples:
    """Opens a file of examples. One of test data may lack the column of labels."""
    lang, columns = named.language or request.source, request.columns
    try:
        next(iter(examples := Examples(file, lang, columns, True, skipped)), None)
    except NoHeaderError as error:
        if named.split != "test":
            raise
        try:
            next(iter(examples := Examples(file, lang, columns[:-1], False, skipped)), None)
        except NoHeaderError:
            raise error from None
    return examples


def to_item(record: Record, columns: Columns, label: str, row: int, groups: dict[str, str]) -> Item:
    """Makes a record an example. `groups` are the earlier rows', by their premise or passage."""
    first, second, *_ = *(cell_text(record[name]) for name in columns.texts), ""
    shared = second if columns.texts == QAM[:2] else first
    group = _cell(record, ["passage_id"], columns) or groups.setdefault(shared, str(row))
    return Item(first, second, label, _cell(record, IDS, columns) or str(row), row, group)
