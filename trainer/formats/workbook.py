"""Reading the sheets of an `.xlsx` workbook, within limits that keep memory bounded."""

import io
import re
import zipfile
from collections.abc import Iterator

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from unicoder.errors import UserError, suggest
from unicoder.trainer.formats.text import File, hints_of, open_bytes

MAX_UNPACKED = 1 << 28  # bytes of XML; and of text, once each shared string stands in its cells
MAX_EXPANSION, _SMALL = 100, 1 << 24  # times the file's size, if it unpacks to more bytes than this
MAX_CELLS = 20_000_000  # in the rectangle from A1 to a sheet's last row and column
_REMEDY = "save the sheet as CSV, which has no such limit"
# This leaves out the empty cells that have a style, which are written as `<c r="XFD1" s="1"/>`.
_CELL = re.compile(rb"""<(?:\w+:)?c\b[^<>]*?\sr\s*=\s*["']([A-Za-z]{1,9})(\d{1,12})[^<>]*(?<!/)>""")
_SHARED = re.compile(rb"""\st\s*=\s*["']s["'][^<]*<(?:\w+:)?v>(\d{1,9})""")


def sheets(file: File) -> dict[str, CalamineSheet]:
    """Returns the visible sheets that hold anything, or only the one that the user has named."""
    try:
        with open_bytes(file) as stream:
            _check_size(file, zipfile.ZipFile(stream))
            stream.seek(0)
            book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if wanted := hints_of(file).sheet:
            names = [name for name in book.sheet_names if name.casefold() == wanted.casefold()]
        if wanted and not names:
            raise UserError(f"{file} has no sheet {wanted}; {suggest(wanted, book.sheet_names)}")
        return {name: sheet for name in names if (sheet := book.get_sheet_by_name(name)).start}
    except (CalamineError, RuntimeError) as error:
        raise UserError(f"{file} is not a workbook that can be read ({error})") from None


def sheet_rows(sheet: CalamineSheet) -> Iterator[tuple[int, list[str]]]:
    """Yields each row with its number, as text. A workbook stores the whole number 1 as 1.0."""
    for number, row in enumerate(sheet.iter_rows(), 1):
        yield number, [str(int(x) if isinstance(x, float) and x.is_integer() else x) for x in row]


def _check_size(file: File, archive: zipfile.ZipFile) -> None:
    """Refuses a workbook that would fill the memory, as calamine holds each sheet whole."""
    members = archive.infolist()
    unpacked, packed = sum(m.file_size for m in members), sum(m.compress_size for m in members)
    if unpacked > min(MAX_UNPACKED, max(_SMALL, MAX_EXPANSION * packed)):
        raise UserError(
            f"{file} unpacks to {unpacked >> 20:,} MB, and the limit is {MAX_UNPACKED >> 20} MB or "
            f"{MAX_EXPANSION} times its size; {_REMEDY}"
        )
    cells, lengths, uses = 0, list[int](), list[int]()
    for member in members:
        with archive.open(member) as part:  # which fails if the declared size is not true
            xml = part.read(member.file_size + 1)
        if member.filename.lower().endswith("sharedstrings.xml"):
            lengths = list(map(len, re.split(rb"<(?:\w+:)?si\b", xml)[1:]))
            cells += sum(map(int, re.findall(rb"""uniqueCount=["'](\d{1,20})""", xml)))
        uses += map(int, _SHARED.findall(xml))
        if places := _CELL.findall(xml):
            last = max({letters for letters, _ in places}, key=lambda each: (len(each), each))
            columns = sum(26**at * (code % 32) for at, code in enumerate(reversed(last)))
            cells += columns * max(int(row) for _, row in places)
    if cells > MAX_CELLS:
        raise UserError(f"{file} spans over {MAX_CELLS:,} cells; delete stray ones, or {_REMEDY}")
    if sum(lengths[use] for use in uses if use < len(lengths)) > MAX_UNPACKED:
        raise UserError(f"{file} holds over {MAX_UNPACKED >> 20} MB of text; {_REMEDY}")
