"""Records from any table: CSV, TSV, a workbook, JSON or parquet."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.formats import workbook
from unicoder.trainer.formats.delimited import FORMS, Rows, split_rows
from unicoder.trainer.formats.json_records import (
    Objects,
    is_json_array,
    is_json_lines,
    json_array,
    json_lines,
)
from unicoder.trainer.formats.layout import (
    MAX_COLUMNS,
    IsHeader,
    Layout,
    Wanted,
    column_name,
    delimited_layout,
    filled,
    headed,
    headless,
)
from unicoder.trainer.formats.text import (
    MAX_LINE,
    File,
    collapse_spaces,
    is_parquet,
    is_zip,
    open_bytes,
    opening,
    raw_lines,
    suffix_of,
)

Record = dict[str, Any]  # by `column_name`; a column with no heading has its number, from 1
SUFFIXES = ".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson", ".parquet"
GLANCE = 200  # rows, from which a table's layout and its columns' contents are told
_FORMULA = re.compile(r"(?![-+]?[\d.]+$)'*\s*[=+@-]")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class NoHeaderError(UserError):
    """A table lacks the wanted columns. The caller adds to the message which those are."""


@dataclass
class Table:
    """A file of records, which can be read more than once."""

    file: File
    form: str  # as the user is told it
    read: Callable[["Table"], Iterator[tuple[int, Record]]]
    unit: str = "line"  # what its records are numbered by
    has_header: bool = True
    unused: list[str] = field(default_factory=list)  # titles and other sheets
    headings: dict[str, str] = field(default_factory=dict)  # as written, of the columns met so far
    repeated_headers: int = 0  # that the last reading passed over

    def __iter__(self) -> Iterator[tuple[int, Record]]:
        """Yields each record with its number."""
        return self.read(self)

    def place(self, number: int) -> str:
        return f"{self.file}, {self.unit} {number}"

    def column(self, name: str) -> str:
        """A column as the user is told it."""
        heading = collapse_spaces(self.headings.get(name, ""))
        return f"column {heading or name}"

    def with_headings(self, names: Sequence[str]) -> "Table":
        """The same table with these names for its first columns, which have only numbers."""
        spelt = [*names, *list(self.headings)[len(names) :]]

        def read(_: Table) -> Iterator[tuple[int, Record]]:
            return ((n, dict(zip(spelt, record.values(), strict=True))) for n, record in self)

        return replace(self, read=read, headings=dict(zip(spelt, spelt, strict=True)))


def holds_records(path: File) -> bool:
    """Whether a file is a table by its name or its start. Plain text may still be one with tabs."""
    start = opening(path)
    if suffix_of(path) in SUFFIXES or is_json_lines(start) or is_json_array(start):
        return True
    return not start and (is_parquet(path) or is_zip(path))


def open_table(
    path: File,
    is_header: IsHeader,
    fewest: int = 0,
    is_told: bool = False,
    is_sure: IsHeader | None = None,
) -> Table:
    """Opens a table in any form. The other arguments are those of `Wanted`."""
    wanted = Wanted(is_header, fewest, is_told, is_sure)
    if is_parquet(path):
        return Table(path, "parquet", partial(_named, _parquet), "row")
    if is_zip(path):
        return _sheet(path, wanted)
    start, is_json = opening(path), "json" in suffix_of(path)
    if start.startswith("```"):
        raise UserError(f"{path} starts with Markdown's ```; remove that line, and the last")
    if is_json_array(start) or (is_json and start.startswith("[")):
        return Table(path, "a JSON array", partial(_named, json_array), "record")
    if is_json_lines(start) or (is_json and re.match(r"\{|//|/\*|#", start)):
        if not start.startswith("{"):
            raise UserError(f"{path} starts with a comment, which JSON does not allow; remove it")
        return Table(path, "JSON lines", partial(_named, json_lines))
    return _delimited(path, wanted)


def as_text(cell: str) -> str:
    """A cell with the apostrophe that stops a spreadsheet from running it, if it needs one."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _unguarded(cell: str) -> str:
    """The inverse of `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def valid_text(text: str) -> str:
    """Replaces NUL and half a surrogate pair, which JSON can spell and no tokenizer takes."""
    return _NOT_TEXT.sub("\ufffd", text)


def cell_text(value: object) -> str:
    """Any value as one line."""
    text = "" if value is None or value != value else str(value)  # NaN is pandas' empty cell
    return collapse_spaces(valid_text(text))


def _named(read: Callable[[File], Objects], table: Table) -> Iterator[tuple[int, Record]]:
    """Yields the objects of JSON or parquet, with their keys as `column_name` spells them."""
    keys: tuple[str, ...] = ()
    names: list[str] = []
    for number, found in read(table.file):
        if tuple(found) != keys:
            keys, names = tuple(found), list(map(column_name, found))
            table.headings |= zip(names, keys, strict=True)
            if len(table.headings) > MAX_COLUMNS:
                raise UserError(f"{table.place(number)}: over {MAX_COLUMNS:,} different keys")
        yield number, dict(zip(names, found.values(), strict=True))


def _parquet(path: File) -> Objects:
    import pyarrow.parquet

    number = 0
    with open_bytes(path) as stream:
        try:
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            # Times are never text, and some have no Python form.
            names = [
                field.name
                for field in file.schema_arrow
                if not re.search("time|date|duration", str(field.type))
            ]
            for batch in file.iter_batches(256, columns=names, use_threads=False):
                for row in batch.to_pylist():
                    number += 1
                    yield number, row
        except (pyarrow.ArrowException, UnicodeError) as error:
            raise UserError(
                f"{path}, after row {number}: truncated or damaged parquet ({error}); "
                "fetch it again"
            ) from None


def _delimited(path: File, wanted: Wanted) -> Table:
    head = list(islice(raw_lines(path), GLANCE))
    if not "".join(head).strip():
        return Table(path, "an empty file", lambda _: iter(()))
    if not (found := delimited_layout(path, head, wanted)):
        first = next(line for line in head if line.strip())
        raise NoHeaderError(f"{path} starts with {first[:80]!r}, and has no header that names")
    separator, layout = found

    def rows() -> Rows:
        lines = islice(raw_lines(path), layout.first - 1, None)
        return split_rows(path, lines, separator, layout.width, layout.first)

    remedy = f"put double quotes around a cell that holds {separator!r}"
    table = _grid_table(path, FORMS[separator], "line", layout, rows, remedy)
    if above := [line for line in head[: layout.first - 1] if re.search(r"\w", line)]:
        table.unused.append(f"{len(above)} line(s) above the table, from {above[0][:40]!r}")
    return table


def _sheet(path: File, wanted: Wanted) -> Table:
    sheets = workbook.sheets(path)
    if not sheets:
        return Table(path, "an empty workbook", lambda _: iter(()))
    grids = {name: list(islice(workbook.sheet_rows(s), GLANCE)) for name, s in sheets.items()}
    layouts = {name: found for name in grids if (found := headed(grids[name], wanted))}
    if (fewest := wanted.fewest) and not layouts:
        layouts = {name: found for name in grids if (found := headless(grids[name], fewest))}
    if not layouts:
        first = next((cells for grid in grids.values() for _, cells in grid if filled(cells)), [])
        shown = ", ".join(first)[:80]
        raise NoHeaderError(f"{path} starts with {shown!r}, and has no header that names")
    if len(layouts) > 1:
        raise UserError(
            f"{path} has a table in each of the sheets {', '.join(layouts)}; choose one with "
            "--sheet NAME"
        )
    ((name, layout),) = layouts.items()

    def rows() -> Rows:
        for number, cells in workbook.sheet_rows(sheets[name], layout.first):
            if any(len(cell) > MAX_LINE for cell in cells):
                raise UserError(f"{path}, row {number}: a cell of over {MAX_LINE:,} characters")
            yield number, cells

    table = _grid_table(path, f"sheet {name}", "row", layout, rows, "add a header")
    if above := sum(line < layout.first for line, cells in grids[name] if filled(cells)):
        table.unused.append(f"{above} row(s) above the table")
    table.unused += [f"sheet {other}" for other in sheets if other != name]
    return table


def _grid_table(
    path: File, form: str, unit: str, layout: Layout, rows: Callable[[], Rows], remedy: str
) -> Table:
    """A table of rows and columns. `remedy` is for a row that has too many cells."""
    if layout.width > MAX_COLUMNS:
        raise UserError(f"{path}, {unit} {layout.first}: over {MAX_COLUMNS:,} columns")
    headings = list(map(_unguarded, layout.header or [""] * layout.width))
    spelt = list(map(column_name, headings))
    names = [name or str(number) for number, name in enumerate(spelt, 1)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(
            f"{path}, {unit} {layout.first}: two columns are named {twice[0]}; rename one"
        )
    last = filled(headings) - 1

    def is_header_again(cells: list[str]) -> bool:
        """Joining files with `cat` leaves their headers in the middle."""
        if last < 1 or len(cells) <= last or len(cells[last]) > len(headings[last]) + 2:
            return False
        return list(map(column_name, cells[: last + 1])) == spelt[: last + 1]

    def read(table: Table) -> Iterator[tuple[int, Record]]:
        table.repeated_headers = 0
        for number, cells in islice(rows(), table.has_header, None):
            if (count := filled(cells)) > len(names):
                raise UserError(
                    f"{table.place(number)}: {len(cells)} cells, in a table of {len(names)} "
                    f"columns; {remedy}"
                )
            if is_header_again(cells):
                table.repeated_headers += 1
            elif count:
                padded = chain(map(_unguarded, cells), [""] * len(names))
                yield number, dict(zip(names, padded, strict=False))

    form += "" if layout.header else ", no header"
    written = dict(zip(names, headings, strict=True))
    return Table(path, form, read, unit, bool(layout.header), headings=written)
