"""Finding a table's header, and what separates its columns. Where there is doubt, it asks."""

import re
import shlex
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from statistics import median_low
from typing import NamedTuple

from unicoder.trainer.formats.delimited import BARS, tolerant_rows
from unicoder.trainer.formats.text import (
    MAX_COLUMNS,
    SEPARATORS,
    File,
    ambiguous,
    hints_of,
    suffix_of,
)

Grid = list[tuple[int, list[str]]]  # a table's first rows, each with its line
IsHeader = Callable[[list[str]], bool]  # is given a row's cells as `column_name` spells them
HEADER_WITHIN = 20  # rows
_MOST_TITLES = 2  # rows as wide as the table. Below more of them, a row is never a header.
_VALUES = re.compile(r"[-+]?\d+([.,]\d+)?"), re.compile(r"[^ \n]* .*[.!?]")  # numbers; sentences


class Wanted(NamedTuple):
    """What a reader looks for in a table."""

    is_header: IsHeader
    fewest: int  # columns, if the table has no header; with 0 it must have one
    is_named: bool  # whether the user has named the columns, which leaves no doubt
    line: int | None  # of the header, if the user has given it


class Layout(NamedTuple):
    """Where a table's header is, and what it says."""

    line: int  # 0 if it has none
    headings: list[str]  # one for each column, which may be empty


def column_name(cell: str) -> str:
    """Returns the one spelling by which a heading is looked up: `Review Text` is `review_text`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", cell).strip().casefold())


def filled(cells: list[str]) -> int:
    """Returns the number of cells, not counting empty ones at the end."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def layouts(file: File, grids: Mapping[str, Grid], wanted: Wanted) -> dict[str, Layout]:
    """Returns the layouts of the grids that have the wanted header, or else enough columns."""
    found = {key: own for key, grid in grids.items() if (own := _header(grid, wanted))}
    for key, header in found.items():
        _check_header(file, grids[key], header, wanted)
    if found or wanted.line or not wanted.fewest:
        return found
    for key, grid in grids.items():
        rows = [cells for _, cells in grid if filled(cells)]
        widths = [filled(cells) for cells in rows if len(cells) >= wanted.fewest]
        if widths and 2 * len(widths) >= len(rows):
            found[key] = Layout(0, [""] * max(wanted.fewest, median_low(widths)))
    return found


def _header(grid: Grid, wanted: Wanted) -> Layout | None:
    """Returns the first row that names the wanted columns, unless it stands among records."""
    if wanted.line is not None:
        return next((Layout(*row) for row in grid if row[0] == wanted.line), None)
    for at, (line, cells) in enumerate(grid[:HEADER_WITHIN]):
        if wanted.is_header(list(map(column_name, cells[:MAX_COLUMNS]))):
            above = len(_as_full(grid[:at], cells))
            is_parted = [len(row) > 1 for _, row in grid[at:] if row]
            is_table = len(cells) == 1 or 2 * sum(is_parted) >= len(is_parted)
            if is_table and (wanted.is_named or above <= _MOST_TITLES):
                return Layout(line, cells)
    return None


def _check_header(file: File, grid: Grid, header: Layout, wanted: Wanted) -> None:
    """Asks if the header may be a record or a title, or if the rows above it may be records."""
    if wanted.line or wanted.is_named:
        return
    at, width = grid.index(header), filled(header.headings)
    above = _as_full(grid[:at], header.headings)
    below = {line: cells for line, cells in grid[at + 1 :] if filled(cells)}
    first, second = [*below.values(), [], []][:2]
    readings = {f"--header {header.line}": first}
    if width == 1 and filled(first) > 1 and wanted.is_header(list(map(column_name, first))):
        raise ambiguous(file, readings | {f"--header {min(below)}": second})
    is_apart = at > 0 and not filled(grid[at - 1][1]) and not wanted.fewest
    if (above and not is_apart) or _is_like(header.headings, below.values(), wanted.is_header):
        no_header = "--header 0" if wanted.fewest else "no header, as in --columns 1,2 or 1,"
        raise ambiguous(file, readings | {no_header: [*above, header.headings][0]})


def _as_full(grid: Grid, header: list[str]) -> list[list[str]]:
    """Returns the rows that are as wide as the header and mostly filled, as no title is."""
    wide = (cells for _, cells in grid if filled(cells) >= filled(header))
    return [cells for cells in wide if 2 * sum(map(bool, cells)) > sum(map(bool, header))]


def _is_like(cells: list[str], rows: Iterable[list[str]], is_header: IsHeader) -> bool:
    """Whether a row may be a record that happens to hold a column's name, as `text,spam` does.

    Its other cells then look like those below them: they are numbers or sentences, or come again.
    """
    rest = list(map(column_name, cells))
    others = [row for row in rows if len(row) == len(cells) and list(map(column_name, row)) != rest]
    for at, column in enumerate(zip(*others, strict=True)):
        kinds = [kind for kind in _VALUES if kind.fullmatch(cells[at])]
        if cells[at] in column or any(any(map(kind.fullmatch, column)) for kind in kinds):
            rest[at] = ""
    named = sum(bool(cell.strip()) for cell in cells)
    return 2 * sum(map(bool, rest)) <= named and is_header(rest)


def delimited_layout(file: File, head: list[str], wanted: Wanted) -> tuple[str, Layout] | None:
    """Returns the separator and the layout of a file that starts with the lines `head`."""
    is_csv, given = suffix_of(file) == ".csv", hints_of(file).separator
    tried = [",", ";", "\t", "|"] if is_csv else ["\t", ",", ";", "|"]
    if BARS in "".join(head) and all(BARS in line for line in head if "|" in line):
        tried[-1] = BARS
    if given:
        tried = [SEPARATORS.get(given, given)]
    grids = {each: list(tolerant_rows(iter(head), each)) for each in tried}
    headers = {each: _header(grids[each], wanted) for each in tried if each != BARS or wanted.line}
    places = {each: (own.line, -filled(own.headings)) for each, own in headers.items() if own}
    if top := {each: grids[each] for each in places if places[each] == min(places.values())}:
        # A header of one word fits any separator, so take one that parts no row below it.
        whole = (each for each in top if all(len(cells) <= 1 for _, cells in grids[each]))
        separator = next(whole, next(iter(top)))
        return separator, layouts(file, top, wanted)[separator]
    if wanted.line or not wanted.fewest:
        return None
    if not (given or is_csv):  # elsewhere a comma is punctuation
        grids = {each: grid for each, grid in grids.items() if each in ("\t", BARS)}
    found = layouts(file, grids, wanted._replace(fewest=max(2, wanted.fewest), line=0))
    if not found:
        return (tried[0], Layout(0, [""])) if wanted.fewest == 1 else None
    # Punctuation parts some rows more often than others. A row of one cell may be a title.
    even = [s for s in found if len({len(cells) for _, cells in grids[s]} - {0, 1}) == 1]
    fitting = ["\t"] if "\t" in found and suffix_of(file) == ".tsv" else even or list(found)
    if len(fitting) > 1:
        flags = {each: "--separator " + shlex.quote(each.replace("\t", "tab")) for each in fitting}
        raise ambiguous(file, {flag: grids[each][0][1] for each, flag in flags.items()})
    return fitting[0], found[fitting[0]]
