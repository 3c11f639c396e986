"""Reading the sheets of an `.xlsx` workbook, within limits that keep memory bounded."""

import io
import re
import zipfile
from collections.abc import Iterator
from itertools import islice

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from unicoder.errors import UserError, suggest
from unicoder.trainer.formats.text import File, hints_of, open_bytes

MAX_UNPACKED = 1 << 28  # bytes of XML; and of text, once each shared string stands in its cells
MAX_EXPANSION, _SMALL = 100, 1 << 24  # times the file's size, if it unpacks to more bytes than this
MAX_CELLS = 20_000_000  # in the rectangle from A1 to a sheet's last row and column
_REMEDY = "save the sheet as CSV, which has no such limit"
_REFERENCE = re.compile(rb"""\sr\s*=\s*["']([A-Za-z]*)(\d+)""")
_SHARED = re.compile(rb"""\st\s*=\s*["']s["'][^<]*<(?:\w+:)?v>(\d{1,9})""")


def sheets(file: File) -> dict[str, CalamineSheet]:
    """The visible sheets that hold anything, by name; or only the one that the user has named."""
    with open_bytes(file) as stream:
        content = stream.read(MAX_UNPACKED + 1)
        if len(content) > MAX_UNPACKED:
            raise UserError(f"{file} is over {MAX_UNPACKED >> 20} MB; {_REMEDY}")
        _check_size(file, zipfile.ZipFile(io.BytesIO(content)), len(content))
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
        if wanted := hints_of(file).sheet:
            names = [name for name in book.sheet_names if name.casefold() == wanted.casefold()]
            if not names:
                raise UserError(
                    f"{file} has no sheet {wanted}; {suggest(wanted, book.sheet_names)}"
                )
        found = {name: book.get_sheet_by_name(name) for name in names}
    except CalamineError as error:
        raise UserError(
            f"{file} is not a workbook that can be read ({error}); save it again"
        ) from None
    return {name: sheet for name, sheet in found.items() if sheet.start}


def sheet_rows(sheet: CalamineSheet, first: int = 1) -> Iterator[tuple[int, list[str]]]:
    """Yields each row from number `first` on, with its number, as the text that its cells show."""
    for number, row in islice(enumerate(sheet.iter_rows(), 1), first - 1, None):
        yield number, list(map(_shown, row))


def _shown(value: object) -> str:
    """A cell's value as text. A workbook stores the whole number 1 as 1.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _check_size(file: File, archive: zipfile.ZipFile, packed: int) -> None:
    """Refuses a workbook that would fill the memory, as calamine holds each sheet whole."""
    if "xl/workbook.xml" not in archive.namelist():
        raise UserError(f"{file} is a zip, and not an .xlsx workbook; unpack it first")
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > min(MAX_UNPACKED, max(_SMALL, MAX_EXPANSION * packed)):
        raise UserError(
            f"{file} unpacks to {unpacked >> 20:,} MB, and the limit is {MAX_UNPACKED >> 20} MB or "
            f"{MAX_EXPANSION} times its size; {_REMEDY}"
        )
    cells, strings, uses = 0, list[int](), list[int]()
    for member in archive.infolist():
        try:
            with archive.open(member) as part:  # which fails if the declared size is not true
                xml = part.read(member.file_size + 1)
        except (RuntimeError, NotImplementedError):
            raise UserError(f"{file} has a password, or is oddly packed; save it again") from None
        if member.filename.lower().endswith("sharedstrings.xml"):
            strings = list(map(len, re.split(rb"<(?:\w+:)?si\b", xml)[1:]))
            cells += sum(int(n[:20]) for n in re.findall(rb"""uniqueCount=["'](\d+)""", xml))
        elif b"sheetData" in xml:
            cells += _area(xml)
            uses += map(int, _SHARED.findall(xml))
    if cells > MAX_CELLS:
        raise UserError(
            f"{file} spans over {MAX_CELLS:,} cells; delete any stray cell far from the table, "
            f"or {_REMEDY}"
        )
    if sum(strings[use] for use in uses if use < len(strings)) > MAX_UNPACKED:
        raise UserError(f"{file} holds over {MAX_UNPACKED >> 20} MB of text; {_REMEDY}")


def _area(xml: bytes) -> int:
    """The number of cells from A1 to the last row and column that have a value."""
    rows = columns = 0
    for row in re.split(rb"<(?:\w+:)?row\b", xml)[1:]:
        # A spreadsheet also writes the empty cells that have a style, as `<c r="XFD1" s="1"/>`.
        if valued := re.findall(rb"<(?:\w+:)?c\b([^<>]*)(?<!/)>", row):
            places = _REFERENCE.findall(b" ".join([row.partition(b">")[0], *valued]))
            rows = max([rows + 1, *(int(number[:20]) for _, number in places)])
            last = max((letters for letters, _ in places), key=lambda x: (len(x), x), default=b"")
            column = sum(26**at * (code % 32) for at, code in enumerate(last[:20][::-1]))
            columns = max(columns, column, len(valued))
    return rows * columns
