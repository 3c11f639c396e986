"""Splitting the lines of a CSV, a TSV or a word aligner's `a ||| b` file into cells."""

from collections import deque
from collections.abc import Iterable, Iterator
from importlib.util import find_spec, module_from_spec
from itertools import chain, islice
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.formats.text import MAX_RECORD, File

Rows = Iterator[tuple[int, list[str]]]  # each with the number of its first line
BARS = "|||"
_CELL_LINES = 200  # that a quoted cell of a TSV may span

# Our own copy of the `csv` module's parser, as its limit on a cell holds for the whole process.
_spec: Any = find_spec("_csv")
csv: Any = module_from_spec(_spec)
_spec.loader.exec_module(csv)
csv.field_size_limit(MAX_RECORD)


def split_rows(file: File, lines: Iterator[str], separator: str, width: int, first: int) -> Rows:
    """Yields the rows of a table of `width` columns, whose `lines` start at line `first`."""
    if separator not in (",", ";", "|"):
        yield from tolerant_rows(lines, separator, width, first)
        return
    top, number = next(lines, ""), first
    # Spaces after a separator belong to the cell, unless the table starts as `text, label` does.
    reader = _reader(chain([top], lines), separator, f"{separator} " in top.split('"')[0])
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num
    except csv.Error:
        raise UserError(
            f'{file}, line {number}: a cell opens with " and does not end with one; '
            'inside a quoted cell, write ""'
        ) from None


def tolerant_rows(lines: Iterator[str], separator: str, width: int = 0, number: int = 1) -> Rows:
    """Yields rows, and never fails. Most TSV is written with no quoting, and spreadsheets' with it.

    So quotes count only where they make a well-formed row. If the `width` is known, they never
    join lines that are whole rows by themselves.
    """
    ahead = deque[str]()
    while (line := ahead.popleft() if ahead else next(lines, None)) is not None:
        cells, length = line.split(separator) if line else [], 1
        if separator == BARS:
            cells = [cell.strip(" ") for cell in cells]
        elif '"' in line and separator != "\n" and any(c.lstrip(" ")[:1] == '"' for c in cells):
            ahead.extend(islice(lines, _CELL_LINES - len(ahead)))
            cells, length = _quoted_row([line, *ahead], separator, width) or (cells, 1)
        yield number, cells
        number += length
        for _ in range(length - 1):
            ahead.popleft()


def _quoted_row(lines: list[str], separator: str, width: int) -> tuple[list[str], int] | None:
    """Returns the well-formed row that `lines` start with, if any, and how many lines it takes."""
    reader = _reader(lines, separator, separator != "\t")
    try:
        cells = next(reader)
    except csv.Error:
        return None
    widths = [line.count(separator) + 1 for line in lines[: reader.line_num]]
    fits = len(cells) == width or widths == [len(cells)]
    joins_rows = width > 1 and sum(each >= width for each in widths) > 1
    return (cells, reader.line_num) if not width or (fits and not joins_rows) else None


def _reader(lines: Iterable[str], separator: str, skips_spaces: bool) -> Any:
    ended = (line.replace("\r", " ") + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, strict=True, skipinitialspace=skips_spaces)
