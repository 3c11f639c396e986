"""Records from CSV, TSV, JSON lines and parquet, as spreadsheets and scripts really save them."""

import csv
import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.formats.text import (
    MAX_LINE,
    File,
    collapse_spaces,
    is_parquet,
    open_bytes,
    open_text,
    opening,
    plain_name,
    raw_lines,
)

Record = dict[str, Any]  # by `column_name`
Rows = Iterator[tuple[int, list[str]]]  # each with the number of its first line
SEPARATORS = "\t", ",", ";", "|"
HEADER_WITHIN = 20  # lines
MAX_RECORD = 1 << 24  # characters in a line of JSON, which may hold a whole document
MAX_JSON = 1 << 29  # characters in a file that is read whole; SQuAD has 42 million
_CELL_LINES = 200  # that a quoted cell of a TSV may span
_FORMULA = re.compile(r"(?![-+]?[\d.]+$)'*[=+@-]")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class NoHeaderError(UserError):
    """The caller knows which columns it wants, and adds that to the message."""


def column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().casefold())


def as_text(cell: str) -> str:
    """With the apostrophe that stops a spreadsheet from running it. Reading takes that off."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def is_json_lines(start: str) -> bool:
    return re.match(r'\{\s*"', start) is not None


def is_json_array(start: str) -> bool:
    return re.match(r'\[\s*\{\s*"', start) is not None


def read_json(path: File) -> Any:
    with open_text(path) as file:
        text = file.read(MAX_JSON + 1).lstrip("\ufeff")
    if len(text) > MAX_JSON:
        raise UserError(f"{path} has over {MAX_JSON:,} characters; divide it")
    if bad := _NOT_TEXT.search(text):
        line = text.count("\n", 0, bad.start()) + 1
        raise UserError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8")
    return _parse_json(text, str(path))


def records(
    path: File, is_header: Callable[[list[str]], bool], unheaded: Sequence[str] = ()
) -> Iterator[tuple[int, Record]]:
    """Each with its line, or its row in parquet. A table with no header has the `unheaded`."""
    if is_parquet(path):
        return _parquet(path)
    if is_json_lines(opening(path)):
        return _json_lines(path)
    return _delimited(path, is_header, unheaded)


def _parquet(path: File) -> Iterator[tuple[int, Record]]:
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
                    yield number, {column_name(name): value for name, value in row.items()}
        except (pyarrow.ArrowException, UnicodeError) as error:
            raise UserError(
                f"{path}, after row {number}: truncated or damaged parquet ({error}); "
                "fetch it again"
            ) from None


def _json_lines(path: File) -> Iterator[tuple[int, Record]]:
    number = 0
    with open_text(path, lambda: f", after line {number}") as file:
        while line := file.readline(MAX_RECORD + 1):
            number += 1
            place = f"{path}, line {number}"
            if len(line) > MAX_RECORD:
                raise UserError(f"{place}: longer than {MAX_RECORD:,} characters; divide it")
            if _NOT_TEXT.search(line):
                raise UserError(f"{place}: not UTF-8 text; save it as UTF-8")
            if line := line.lstrip("\ufeff").strip():
                if not isinstance(record := _parse_json(line, place), dict):
                    raise UserError(f"{place}: expected one JSON object on each line")
                yield number, {column_name(name): value for name, value in record.items()}


def _parse_json(text: str, place: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else error
        raise UserError(f"{place}: not valid JSON ({cause}); mend it, or fetch it again") from None


def cell_text(value: object) -> str:
    """Any value as one line. JSON can spell half a surrogate pair, which no tokenizer takes."""
    text = "" if value is None or value != value else str(value)  # NaN is pandas' empty cell
    return collapse_spaces(_NOT_TEXT.sub("\ufffd", text))


def _delimited(
    path: File, is_header: Callable[[list[str]], bool], unheaded: Sequence[str]
) -> Iterator[tuple[int, Record]]:
    csv.field_size_limit(MAX_LINE)
    lines = raw_lines(path)
    head = list(islice(lines, HEADER_WITHIN))
    if not "".join(head).strip():
        return
    start, separator, names = _layout(path, head, is_header, unheaded)
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise UserError(f"{path}, line {start}: two columns are named {twice[0]}; rename one")
    body = chain(head[start:], lines)
    rows = _tab_rows(body, len(names)) if separator == "\t" else _rows(path, body, separator, start)
    for number, cells in rows:
        if _used(cells) > len(names):
            raise UserError(
                f"{path}, line {start + number}: {len(cells)} cells, in a table of {len(names)} "
                f"columns; put double quotes around a cell that holds {separator!r}"
            )
        if _used(cells):
            padded = chain(map(_unguarded, cells), [""] * len(names))
            yield start + number, dict(zip(names, padded, strict=False))


def _layout(
    path: File, head: list[str], is_header: Callable[[list[str]], bool], unheaded: Sequence[str]
) -> tuple[int, str, list[str]]:
    """How many lines come before the first record; the separator; and the columns' names."""
    is_csv = plain_name(path).lower().endswith(".csv")
    order = sorted(SEPARATORS, key=lambda separator: is_csv and separator == "\t")
    split = {separator: [_cells(line, separator) for line in head] for separator in order}
    headers = [
        (number + 1, separator, names)
        for number in range(len(head))
        for separator, rows in split.items()
        if is_header(names := [column_name(cell) for cell in rows[number]])
    ]
    if headers and _used(headers[0][2]) == 1:  # a title such as `Text`, if a wider table follows
        for start, separator, names in headers:
            below = [len(row) for row in split[separator][start:] if _used(row)]
            if _used(names) > 1 and below.count(len(names)) > len(below) / 2:
                return start, separator, names
    if headers:
        return headers[0]
    for separator in order if is_csv else "\t":  # in any other file, a comma is just a comma
        widths = [len(row) if any(map(str.strip, row)) else 0 for row in split[separator]]
        used = [_used(row) for row in split[separator]]
        fitting = [used[at] <= len(unheaded) <= width for at, width in enumerate(widths) if width]
        if sum(fitting) > len(fitting) / 2:  # a title is narrower
            start = next(
                at for at, count in enumerate(used) if count >= min(len(unheaded), max(used))
            )
            return start, separator, list(unheaded)
    first = next(line for line in head if line.strip())
    raise NoHeaderError(f"{path} starts with {first[:80]!r}, and has no header that names")


def _used(cells: list[str]) -> int:
    """How many there are, less empty ones at the end."""
    return max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _cells(line: str, separator: str) -> list[str]:
    if separator == "\t":
        cells = line.split("\t")
        return quoted[0] if (quoted := _quoted_row([line], len(cells))) else cells
    return next(csv.reader([line.replace("\r", " ")], delimiter=separator), [])


def _rows(path: File, lines: Iterator[str], separator: str, offset: int) -> Rows:
    ended = (line.replace("\r", " ") + "\n" for line in lines)
    reader, number = csv.reader(ended, delimiter=separator, strict=True, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        raise UserError(
            f'{path}, line {offset + number}: a cell opens with " and does not end with one; '
            'inside a quoted cell, write ""'
        ) from None


def _tab_rows(lines: Iterator[str], width: int) -> Rows:
    """Most TSV is written with no quoting, and spreadsheets' with it.

    So quotes count only where they make a well-formed row, and never join lines that are whole
    rows by themselves.
    """
    ahead, number = deque[str](), 1
    while (line := ahead.popleft() if ahead else next(lines, None)) is not None:
        cells, length = line.split("\t"), 1
        if any(cell.startswith('"') for cell in cells):
            ahead.extend(islice(lines, _CELL_LINES - len(ahead)))
            cells, length = _quoted_row([line, *ahead], width) or (cells, 1)
        yield number, cells
        number += length
        for _ in range(length - 1):
            ahead.popleft()


def _quoted_row(lines: list[str], width: int) -> tuple[list[str], int] | None:
    """The well-formed row that `lines` start with, if there is one; and how many it takes."""
    reader = csv.reader((f"{line}\n" for line in lines), delimiter="\t", strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return None
    whole_rows = sum(line.count("\t") + 1 >= width for line in lines[: reader.line_num])
    return (
        (cells, reader.line_num) if len(cells) == width and (whole_rows < 2 or width == 1) else None
    )
