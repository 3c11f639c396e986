"""Splitting the lines of a CSV, a TSV or a word aligner's `a ||| b` file into cells."""

from collections import deque
from collections.abc import Iterable, Iterator
from importlib.util import find_spec, module_from_spec
from itertools import islice
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.formats.text import MAX_LINE, File

Rows = Iterator[tuple[int, list[str]]]  # each with the number of its first line
BARS = "|||"
SEPARATORS = "\t", ",", ";", "|"
FORMS = {"\t": "TSV", ",": "CSV", ";": "CSV with ;", "|": "CSV with |", BARS: "a ||| b"}
_CELL_LINES = 200  # that a quoted cell of a TSV may span


def _own_csv() -> Any:
    """Loads `csv`'s parser once more, as its limit on a cell would hold for the whole process."""
    spec = find_spec("_csv")
    assert spec and spec.loader
    spec.loader.exec_module(module := module_from_spec(spec))
    module.field_size_limit(MAX_LINE)
    return module


csv = _own_csv()


def split_rows(file: File, lines: Iterator[str], separator: str, width: int, first: int) -> Rows:
    """Yields the rows of a table of `width` columns, whose `lines` start at line `first`."""
    if separator == BARS:
        yield from enumerate((line.split(BARS) for line in lines), first)
    elif separator == "\t":
        yield from _tab_rows(lines, width, first)
    else:
        reader, number = _reader(lines, separator), first
        try:
            for cells in reader:
                yield number, cells
                number = first + reader.line_num
        except csv.Error:
            raise UserError(
                f'{file}, line {number}: a cell opens with " and does not end with one; '
                'inside a quoted cell, write ""'
            ) from None


def trial_rows(head: list[str], separator: str) -> Rows:
    """Yields the rows that a file's first lines would be with this separator. It never fails."""
    at = 0
    while at < len(head):
        cells, length = head[at].split(separator), 1
        if separator != BARS and '"' in head[at]:
            cells, length = _first_row(head[at:], separator) or (cells, 1)
        yield at + 1, cells
        at += length


def _reader(lines: Iterable[str], separator: str) -> Any:
    ended = (line.replace("\r", " ") + "\n" for line in lines)
    return csv.reader(ended, delimiter=separator, strict=True, skipinitialspace=separator != "\t")


def _first_row(lines: list[str], separator: str) -> tuple[list[str], int] | None:
    """The well-formed row that `lines` start with, if there is one, and how many it takes."""
    reader = _reader(lines, separator)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return None


def _tab_rows(lines: Iterator[str], width: int, number: int) -> Rows:
    """Yields a TSV's rows. Most TSV is written with no quoting, and spreadsheets' with it.

    So quotes count only where they make a well-formed row, and never join lines that are whole
    rows by themselves.
    """
    ahead = deque[str]()
    while (line := ahead.popleft() if ahead else next(lines, None)) is not None:
        cells, length = line.split("\t"), 1
        if '"' in line and any(cell.startswith('"') for cell in cells):
            ahead.extend(islice(lines, _CELL_LINES - len(ahead)))
            if quoted := _first_row(following := [line, *ahead], "\t"):
                whole_rows = sum(each.count("\t") + 1 >= width for each in following[: quoted[1]])
                fits = len(quoted[0]) == width or (quoted[1] == 1 and len(quoted[0]) == len(cells))
                if fits and (whole_rows < 2 or width == 1):
                    cells, length = quoted
        yield number, cells
        number += length
        for _ in range(length - 1):
            ahead.popleft()
