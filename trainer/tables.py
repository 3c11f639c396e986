"""Records from CSV, TSV, JSON lines and parquet, as spreadsheets and scripts really save them."""

import csv
import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.text import MAX_LINE, File, open_bytes, open_text, opening, raw_lines

Record = dict[str, Any]  # by `column_name`
Rows = Iterator[tuple[int, list[str]]]  # each with the number of its first line
SEPARATORS = "\t", ",", ";", "|"
HEADER_WITHIN = 20  # lines
MAX_RECORD = 1 << 24  # characters in a line of JSON, which may hold a whole document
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


def is_parquet(path: File) -> bool:
    with open_bytes(path) as stream:
        return stream.read(4) == b"PAR1"


def is_json_lines(path: File) -> bool:
    return re.match(r'\{\s*"', opening(path)) is not None


def records(
    path: File, is_header: Callable[[list[str]], bool], unheaded: Sequence[str] = ()
) -> Iterator[tuple[int, Record]]:
    """Each with its line, or its row in parquet. A table with no header has the `unheaded`."""
    if is_parquet(path):
        return _parquet(path)
    return _json_lines(path) if is_json_lines(path) else _delimited(path, is_header, unheaded)


def _parquet(path: File) -> Iterator[tuple[int, Record]]:
    import pyarrow.parquet

    number = 0
    with open_bytes(path) as stream:
        try:
            file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            for batch in file.iter_batches(256, use_threads=False):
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
                record = parse_json(line, place, "one JSON object on each line")
                yield number, {column_name(name): value for name, value in record.items()}


def parse_json(text: str, place: str, expected: str) -> Record:
    try:
        content = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else error
        raise UserError(f"{place}: not valid JSON ({cause}); expected {expected}") from None
    if not isinstance(content, dict):
        raise UserError(f"{place}: expected {expected}")
    return content


def cell_text(value: object) -> str:
    """Any value as one line. JSON can spell half a surrogate pair, which no tokenizer takes."""
    text = "" if value is None or value != value else str(value)  # NaN is pandas' empty cell
    return " ".join(_NOT_TEXT.sub("\ufffd", text).split())


def _delimited(
    path: File, is_header: Callable[[list[str]], bool], unheaded: Sequence[str]
) -> Iterator[tuple[int, Record]]:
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
        if any(cell.strip() for cell in cells[len(names) :]):
            raise UserError(
                f"{path}, line {start + number}: {len(cells)} cells, in a table of {len(names)} "
                f"columns; put double quotes around a cell that holds {separator!r}"
            )
        if any(cell.strip() for cell in cells):
            padded = chain(map(_unguarded, cells), [""] * len(names))
            yield start + number, dict(zip(names, padded, strict=False))


def _layout(
    path: File, head: list[str], is_header: Callable[[list[str]], bool], unheaded: Sequence[str]
) -> tuple[int, str, list[str]]:
    """How many lines come before the first record; the separator; and the columns' names."""
    split = {separator: [_cells(line, separator) for line in head] for separator in SEPARATORS}
    for number in range(len(head)):
        for separator, rows in split.items():
            if is_header(names := [column_name(cell) for cell in rows[number]]):
                return number + 1, separator, names
    for separator, rows in split.items():
        filled = [number for number, cells in enumerate(rows) if any(map(str.strip, cells))]
        fitting = [number for number in filled if len(rows[number]) == len(unheaded)]
        if len(fitting) > len(filled) / 2:
            return fitting[0], separator, list(unheaded)
    first = next(line for line in head if line.strip())
    raise NoHeaderError(f"{path} starts with {first[:80]!r}, and has no header that names")


def _cells(line: str, separator: str) -> list[str]:
    if separator == "\t":
        return _strictly([line]) or line.split("\t")
    csv.field_size_limit(MAX_LINE)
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
        cells, taken = line.split("\t"), 0
        if any(cell.startswith('"') for cell in cells):
            joined = [line]
            while not (quoted := _strictly(joined)) and len(joined) < _CELL_LINES:
                ahead.extend(islice(lines, len(joined) - len(ahead)))
                if quoted is None or len(ahead) < len(joined):
                    break
                joined.append(ahead[len(joined) - 1])
                if all(each.count("\t") + 1 >= width for each in joined[:2]):
                    break
            if quoted and len(quoted) == width:
                cells, taken = quoted, len(joined) - 1
        yield number, cells
        number += 1 + taken
        for _ in range(taken):
            ahead.popleft()


def _strictly(lines: list[str]) -> list[str] | None:
    """The cells of one quoted row: none if it is still open, and None if it is malformed."""
    csv.field_size_limit(MAX_LINE)
    try:
        return next(csv.reader((f"{line}\n" for line in lines), delimiter="\t", strict=True))
    except csv.Error as error:
        return [] if "end of data" in str(error) else None
