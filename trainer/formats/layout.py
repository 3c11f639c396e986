"""Finding where a table starts, whether it has a header, and what separates its columns."""

import re
import unicodedata
from collections.abc import Callable
from statistics import median_low
from typing import NamedTuple

from unicoder.errors import UserError
from unicoder.trainer.formats.delimited import BARS, FORMS, SEPARATORS, trial_rows
from unicoder.trainer.formats.text import File, hints_of, suffix_of

Grid = list[tuple[int, list[str]]]  # a table's first rows, each with its line
IsHeader = Callable[[list[str]], bool]  # is given a row's cells as `column_name` spells them
HEADER_WITHIN = 20  # rows
MAX_COLUMNS = 16_384  # as in a spreadsheet
_SEPARATOR_LINE = re.compile(r'"?sep=([\t,;|])"?', re.IGNORECASE)  # Excel's convention
_SENTENCE = re.compile(r"[^ \n]* .*[.!?]")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")


class Wanted(NamedTuple):
    """What a reader looks for in a table."""

    is_header: IsHeader
    fewest: int = 0  # columns, if the table has no header; with 0 it must have one
    is_told: bool = False  # whether the user has named the columns, which leaves no doubt
    is_sure: IsHeader | None = None  # whether a header's names are more than chance would give


class Layout(NamedTuple):
    """Where a table's records start, and what its columns are called."""

    first: int  # the line of its header, or else of its first record
    header: list[str] | None
    width: int


def column_name(cell: str) -> str:
    """A heading in the one spelling by which it is looked up: `Review Text` is `review_text`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", cell).strip().casefold())


def filled(cells: list[str]) -> int:
    """The number of cells, not counting empty ones at the end."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def headed(grid: Grid, wanted: Wanted) -> Layout | None:
    """The layout of a table that has a header among its first rows."""
    found = [
        Layout(line, cells, len(cells))
        for at, (line, cells) in enumerate(grid[:HEADER_WITHIN])
        if len(cells) <= MAX_COLUMNS and _is_header(grid, at, wanted)
    ]
    return _likeliest([(layout, grid) for layout in found])


def _is_header(grid: Grid, at: int, wanted: Wanted) -> bool:
    cells = grid[at][1]
    if not wanted.is_header(names := list(map(column_name, cells))):
        return False
    if wanted.is_sure and wanted.is_sure(names) and grid[at + 1 :]:  # a last row heads nothing
        return True
    if wanted.fewest and _follows_records(grid, at):
        return False
    return wanted.is_told or not _is_record(cells, grid, wanted.is_header)


def _follows_records(grid: Grid, at: int) -> bool:
    """Whether the two rows above this one are as full as it is. A title is narrower, or apart."""
    return at >= 2 and all(filled(cells) == filled(grid[at][1]) for _, cells in grid[at - 2 : at])


def _is_record(cells: list[str], grid: Grid, is_header: IsHeader) -> bool:
    """Whether a row only happens to hold a column's name, as `text,spam` and `7,text` do.

    Its other cells then look like those below them: they are numbers or sentences, or come again.
    """
    others = [row for _, row in grid if row != cells and len(row) == len(cells)]
    alike = [
        at
        for at, cell in enumerate(cells[:100])
        if cell.strip() and any(_are_alike(cell, row[at]) for row in others)
    ]
    rest = ["" if at in alike else column_name(cell) for at, cell in enumerate(cells)]
    return bool(alike) and is_header(rest) and 2 * len(alike) >= filled(cells) - 1


def _are_alike(a: str, b: str) -> bool:
    return a == b or any(kind.fullmatch(a) and kind.fullmatch(b) for kind in (_NUMBER, _SENTENCE))


def _likeliest(found: list[tuple[Layout, Grid]]) -> Layout | None:
    """The first header; unless it is one word, as the title `Text` is, and a wider one follows."""
    if found and filled(found[0][0].header or []) == 1:
        for layout, grid in found:
            below = [len(row) for line, row in grid if line > layout.first and filled(row)]
            if filled(layout.header or []) > 1 and below.count(layout.width) > len(below) / 2:
                return layout
    return found[0][0] if found else None


def headless(grid: Grid, fewest: int) -> Layout | None:
    """The layout of a table with no header, if most of its rows have the `fewest` columns."""
    rows = [(line, cells) for line, cells in grid if filled(cells)]
    if sum(len(cells) >= fewest for _, cells in rows) <= len(rows) / 2:
        return None
    counts = [filled(cells) for _, cells in rows if len(cells) >= fewest]
    # A title is narrower than the table.
    first = next(line for line, cells in rows if filled(cells) >= min(fewest, max(counts)))
    return Layout(first, None, max(fewest, median_low(counts)))


def delimited_layout(file: File, head: list[str], wanted: Wanted) -> tuple[str, Layout] | None:
    """The separator and layout of a file that starts with the lines `head`."""
    separator = hints_of(file).separator
    if declared := _SEPARATOR_LINE.fullmatch(head[0].strip(" ")):
        separator, head = separator or declared[1], ["", *head[1:]]
    is_csv = suffix_of(file) == ".csv"
    usual = sorted([*SEPARATORS, BARS], key=lambda each: (each == "|", is_csv and each == "\t"))
    grids = {each: list(trial_rows(head, each)) for each in ([separator] if separator else usual)}
    headers = {each: found for each, grid in grids.items() if (found := headed(grid, wanted))}
    if headers:
        order = sorted(headers, key=lambda each: headers[each].first)
        layout = _likeliest([(headers[each], grids[each]) for each in order])
        return next((each, headers[each]) for each in order if headers[each] is layout)
    if not (fewest := wanted.fewest):
        return None
    fitting = {
        each: found
        for each, grid in grids.items()
        if separator or is_csv or each in ("\t", BARS)  # elsewhere a comma is just a comma
        if (found := headless(grid, max(2, fewest)))
    }
    if not fitting:
        lines = headless(list(trial_rows(head, "\t")), 1) if fewest == 1 else None
        return ("," if is_csv else "\t", lines) if lines else None
    chosen = separator or _separator(file, head, fitting)
    return chosen, fitting[chosen]


def _separator(file: File, head: list[str], fitting: dict[str, Layout]) -> str:
    """The one of the `fitting` separators that is not punctuation, or else a question."""
    order = ("\t", BARS) if suffix_of(file) == ".tsv" else (BARS, "\t")
    if plain := [each for each in order if each in fitting]:
        return plain[0]
    unquoted = re.sub(r'"[^"]*"', '""', "\n".join(head))
    spaced = {each for each in fitting if unquoted.count(f"{each} ") > unquoted.count(each) / 4}
    likely = [each for each in fitting if each not in spaced] or list(fitting)
    if len(likely) > 1:
        raise UserError(
            f"{file} has no header, and both {likely[0]!r} and {likely[1]!r} could separate its "
            f"columns; add the line sep={likely[1]} or sep={likely[0]} at its top, or a header"
        )
    (chosen,) = likely
    if chosen in spaced and fitting[chosen].width > 2:
        raise UserError(
            f"{file} has no header, and as {FORMS[chosen]} it has {fitting[chosen].width} columns "
            f"that may be parts of sentences; put double quotes around a text that holds "
            f"{chosen!r}, or add a header"
        )
    return chosen
