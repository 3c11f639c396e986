"""Numbered records from any table: CSV, TSV, a workbook, JSON or parquet."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, dropwhile, islice, repeat
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.formats import json_records, workbook
from unicoder.trainer.formats.delimited import split_rows
from unicoder.trainer.formats.layout import (
    IsHeader,
    Layout,
    Wanted,
    column_name,
    delimited_layout,
    filled,
    layouts,
)
from unicoder.trainer.formats.text import (
    MAX_COLUMNS,
    MAX_DEPTH,
    MAX_LINE,
    MAX_RECORD,
    File,
    collapse_spaces,
    hints_of,
    is_parquet,
    is_valid,
    is_zip,
    open_bytes,
    opening,
    raw_lines,
    suffix_of,
    too_long,
)

Record = dict[str, Any]  # by `column_name`; a column with no heading has its number, from 1
Records = Iterator[tuple[int, Record]]
Rows = Iterable[tuple[int, list[Any]]]
SUFFIXES = ".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson", ".parquet"
FIRST_ROWS = 200  # from which a table's layout and its columns' contents are told
_FORMS = {"\t": "TSV", ",": "CSV", "|||": "a ||| b", "\n": "whole lines"}
_FORMULA = re.compile(r"(?![-+]([\d.,]+([eE][-+]?\d+)?%?|inf)?\Z)'*\s*[=+@-]")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class NoHeaderError(UserError):
    """A table lacks the wanted columns. The caller adds to the message which those are."""


@dataclass
class Table:
    """A file of records, which can be read more than once."""

    file: File
    form: str  # as the user is told it
    read: Callable[[], Iterable[tuple[int, Record]]]
    unit: str = "line"  # what its records are numbered by
    has_header: bool = True
    unused: list[str] = field(default_factory=list)  # titles and other sheets
    headings: dict[str, str] = field(default_factory=dict)  # as written, of the columns met so far
    metadata: dict[str, str] = field(default_factory=dict)  # of a parquet file's schema
    repeated_headers: int = 0  # that `filled` last passed over

    def __iter__(self) -> Records:
        """Yields every record with its number, empty ones too."""
        keys: tuple[str, ...] = ()
        names: list[str] = []
        for number, found in self.read():
            if tuple(found) != keys:
                keys = tuple(found)
                names = self.add_columns(keys, number)
            self._check_size(found, number)
            yield number, dict(zip(names, found.values(), strict=True))

    def filled(self) -> Records:
        """Yields the records that are not empty, and are not the header of a file joined to it."""
        self.repeated_headers = 0
        for number, record in self:
            if all(map(_is_blank, record.values())):
                continue
            if self.has_header and len(record) > 1 and all(map(self._is_heading, record.items())):
                self.repeated_headers += 1
            else:
                yield number, record

    def _is_heading(self, cell: tuple[str, Any]) -> bool:
        name, value = cell
        heading = self.headings[name].strip().lower()
        return not heading or (isinstance(value, str) and value.strip().lower() == heading)

    def add_columns(self, headings: Sequence[str], number: int) -> list[str]:
        """Notes the headings of a record or a header, and returns their columns' names."""
        names = [column_name(heading) or str(at) for at, heading in enumerate(headings, 1)]
        for name, heading in zip(names, headings, strict=True):
            self.headings.setdefault(name, heading)
        if max(len(names), len(self.headings)) > MAX_COLUMNS:
            raise UserError(f"{self.place(number)}: over {MAX_COLUMNS:,} columns; remove some")
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise UserError(f"{self.place(number)}: two columns are named {twice[0]}; rename one")
        return names

    def _check_size(self, record: Record, number: int) -> None:
        level, size = list(record.values()), 0
        for _ in range(MAX_DEPTH + 1):
            below: list[Any] = []
            for value in level:
                if isinstance(value, (str, bytes)):
                    if (size := size + len(value)) <= MAX_LINE:
                        continue
                    if size > MAX_RECORD or max(map(len, str(value).split("\n"))) > MAX_LINE:
                        limit = MAX_LINE if len(value) > MAX_LINE else MAX_RECORD
                        raise too_long(self.place(number), limit)
                elif isinstance(value, (dict, list, tuple)):
                    below += value.values() if isinstance(value, dict) else value
            if not (level := below):
                return
        raise UserError(f"{self.place(number)}: nested too deeply, over {MAX_DEPTH} levels")

    def place(self, number: int) -> str:
        return f"{self.file}, {self.unit} {number}"

    def column(self, name: str) -> str:
        """Returns a column as the user is told it."""
        return f"column {collapse_spaces(self.headings.get(name, '')) or name}"

    def with_headings(self, names: Sequence[str]) -> "Table":
        """Returns the same table with these names for its first columns."""
        spelt = [*names, *list(self.headings)[len(names) :]]

        def read() -> Records:
            return ((n, dict(zip(spelt, record.values(), strict=True))) for n, record in self)

        return replace(self, read=read, headings={name: name for name in spelt})


def as_text(cell: str) -> str:
    """Adds the apostrophe that stops a spreadsheet from running a cell, if it needs one."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _unguarded(cell: Any) -> Any:
    """Undoes `as_text`."""
    is_guarded = isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell[1:])
    return cell[1:] if is_guarded else cell


def valid_text(text: str) -> str:
    """Replaces NUL and half a surrogate pair, which JSON can spell and no tokenizer takes."""
    return text if is_valid(text) else _NOT_TEXT.sub("\ufffd", text)


def _is_blank(value: object) -> bool:
    return not value.strip() if isinstance(value, str) else value is None or value != value


def cell_text(value: object) -> str:
    """Returns any value as one line. NaN is pandas' empty cell."""
    return collapse_spaces(valid_text("" if value is None or value != value else str(value)))


def holds_records(file: File) -> bool:
    """Whether a file is a table by its name or its start. Plain text may still be one with tabs."""
    return suffix_of(file) in SUFFIXES or is_parquet(file) or is_zip(file) or _is_json(file)


def _is_json(file: File) -> bool:
    start = opening(file)
    return bool(start and ("json" in suffix_of(file) or re.match(r'(\[\s*)?\{\s*"', start)))


def open_table(
    file: File, is_header: IsHeader, fewest: int = 0, chosen: Sequence[str] = ()
) -> Table:
    """Opens a table in any format. With no header, it must have the `fewest` columns, if not 0.

    The user's `chosen` columns, by name or by number, take the place of both.
    """
    line, names = hints_of(file).header, set(map(column_name, chosen))
    is_numbered = bool(names) and all(name.isdecimal() for name in names)
    if is_numbered:
        fewest, line = max(map(int, names)), line or 0
    elif names:
        is_header, fewest = names.issubset, 0
    wanted = Wanted(is_header, fewest, bool(names), line)
    if is_parquet(file):
        return _parquet(file)
    table = (_sheet if is_zip(file) else _json if _is_json(file) else _delimited)(file, wanted)
    if is_numbered and line:
        return table.with_headings([str(at + 1) for at in range(len(table.headings))])
    return table


def _parquet(file: File) -> Table:
    import pyarrow.parquet

    def readable(kind: Any) -> Any:
        """Times are read as text, as some have no Python form."""
        if pyarrow.types.is_struct(kind):
            return pyarrow.struct([(each.name, readable(each.type)) for each in kind])
        return pyarrow.string() if pyarrow.types.is_temporal(kind) else kind

    def read() -> Iterator[Record]:
        with open_bytes(file) as stream:
            try:
                opened = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
                for key, value in (opened.schema_arrow.metadata or {}).items():
                    table.metadata[key.decode(errors="replace")] = value.decode(errors="replace")
                schema = pyarrow.schema(readable(pyarrow.struct(opened.schema_arrow)))
                for batch in opened.iter_batches(64, use_threads=False):
                    yield from batch.cast(schema).to_pylist()
            except (pyarrow.ArrowException, ValueError, OverflowError) as error:
                raise UserError(f"{file}: damaged parquet ({error}); fetch it again") from None

    table = Table(file, "parquet", lambda: enumerate(read(), 1), "row")
    next(iter(table), None)  # which reads the metadata
    return table


def _json(file: File, wanted: Wanted) -> Table:
    form, unit, values = "a JSON array", "record", json_records.json_items
    if json_records.has_value_per_line(file, opening(file)):
        form, unit, values = "JSON lines", "line", json_records.json_lines

    def read() -> Records:
        for number, value in _less_blank_end(values(file)):
            if value and not isinstance(value, dict | str):
                raise UserError(f'{file}, {unit} {number}: expected an object, as {{"text": …}}')
            yield number, {"text": value} if isinstance(value, str) else value or {}

    def rows() -> Rows:
        for number, row in values(file):
            yield number, row if isinstance(row, list) and (row or unit == "line") else [row or ""]

    if not isinstance(next((value for _, value in values(file) if value), None), list):
        return Table(file, form, read, unit)
    grid = [(number, list(map(cell_text, row))) for number, row in islice(rows(), FIRST_ROWS)]
    if not (found := layouts(file, {form: grid}, wanted)):
        raise _no_header(file, ", ".join(grid[0][1]))
    return _grid_table(file, form, unit, found[form], rows, "add a header")


def _delimited(file: File, wanted: Wanted) -> Table:
    head, first = list(islice(raw_lines(file), FIRST_ROWS)), 1
    if not (top := next(filter(str.strip, head), "")):
        return Table(file, "an empty file", list)
    if top.startswith("```"):
        raise UserError(f"{file} starts with Markdown's ```; remove that line, and the last")
    hints = hints_of(file)
    if declared := re.fullmatch(r'(?i) *"?sep=([\t,;|])"? *', head[0]):  # Excel's convention
        file = replace(hints, separator=hints.separator or declared[1]).on(file)
        head[0], first = "", 2
    if not (found := delimited_layout(file, head, wanted)):
        if max(line.count(separator) for line in head for separator in ",;\t") >= MAX_COLUMNS:
            raise UserError(f"{file}: over {MAX_COLUMNS:,} columns; remove some")
        raise _no_header(file, top)
    separator, layout = found
    first = max(first, layout.line)

    def rows() -> Rows:
        lines = islice(raw_lines(file), first - 1, None)
        return split_rows(file, lines, separator, len(layout.headings), first)

    remedy = f"put double quotes around a cell that holds {separator!r}, or give its --separator"
    form = _FORMS.get(separator, f"CSV with {separator}")
    table = _grid_table(file, form, "line", layout, rows, remedy)
    if above := [line for line in head[: first - 1] if re.search(r"\w", line)]:
        table.unused.append(f"{len(above)} line(s) above the table, from {above[0][:40]!r}")
    return table


def _sheet(file: File, wanted: Wanted) -> Table:
    if not (sheets := workbook.sheets(file)):
        return Table(file, "an empty workbook", list)
    grids = {name: list(islice(workbook.sheet_rows(s), FIRST_ROWS)) for name, s in sheets.items()}
    if not (found := layouts(file, grids, wanted)):
        raise _no_header(file, " ".join(next(iter(grids.values()))[0][1]))
    if len(found) > 1:
        names = ", ".join(found)
        raise UserError(f"{file} has a table in each of {names}; choose one with --sheet NAME")
    ((name, layout),) = found.items()
    rows = partial(workbook.sheet_rows, sheets[name])
    table = _grid_table(file, f"sheet {name}", "row", layout, rows, "add a header")
    if above := sum(line < layout.line for line, cells in grids[name] if filled(cells)):
        table.unused.append(f"{above} row(s) above the table")
    table.unused += [f"sheet {other}" for other in sheets if other != name]
    return table


def _no_header(file: File, start: str) -> NoHeaderError:
    return NoHeaderError(f"{file} starts with {start[:80]!r}, and has no header that names")


def _grid_table(
    file: File, form: str, unit: str, layout: Layout, rows: Callable[[], Rows], remedy: str
) -> Table:
    """Returns a table of rows and columns. `remedy` is for a row that has too many cells."""

    def read() -> Records:
        below = dropwhile(lambda row: row[0] <= layout.line, rows())
        for number, cells in _less_blank_end(below):
            if len(cells) > len(names) and not all(map(_is_blank, cells[len(names) :])):
                problem = f"{len(cells)} cells, in a table of {len(names)} columns"
                raise UserError(f"{table.place(number)}: {problem}; {remedy}")
            padded = chain(map(_unguarded, cells), repeat(""))
            yield number, dict(zip(names, padded, strict=False))

    table = Table(file, form if layout.line else f"{form}, no header", read, unit, layout.line > 0)
    names = table.add_columns(list(map(_unguarded, layout.headings)), layout.line or 1)
    return table


def _less_blank_end(rows: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Yields all rows but the blank lines at a file's end, which have no cells at all."""
    blanks = range(0)
    for number, row in rows:
        if row == []:
            blanks = range(blanks.start or number, number + 1)
        else:
            yield from ((blank, []) for blank in blanks)
            yield number, row
            blanks = range(0)
