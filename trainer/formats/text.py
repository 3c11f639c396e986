"""Turning a file's bytes into lines of text. It may be compressed, or lie in a zip."""

import io
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any

from isal.igzip_lib import IsalError
from xopen import xopen

from unicoder.errors import UserError
from unicoder.trainer.base.files import sha256, stamp

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

MAX_LINE, MAX_RECORD = 1 << 20, 1 << 24  # characters; a record may hold a whole document
MAX_DEPTH, MAX_COLUMNS = 100, 16_384
COMPRESSED_SUFFIXES = ".gz", ".xz", ".bz2", ".zst"
SEPARATORS = {"tab": "\t", ",": ",", ";": ";", "|||": "|||", "|": "|", "none": "\n"}
_UNDECODABLE = re.compile("[\0\udc80-\udcff]")  # as `surrogateescape` leaves bad bytes
_DAMAGE: tuple[Any, ...] = (
    OSError, EOFError, IsalError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile
)  # fmt: skip


@dataclass(frozen=True)
class Hints:
    """What the user has said about how to read a file. Prepared data stores a hash of its repr."""

    encoding: str | None = None
    sheet: str | None = None
    separator: str | None = None
    header: int | None = field(default=None, repr=False)  # its line, or 0 if there is none
    columns: tuple[tuple[str, str], ...] = ()  # each one's name or number, and its language
    pair: tuple[str, ...] = field(default=(), repr=False)  # the languages, if the name has none

    def __post_init__(self) -> None:
        try:
            is_known = "\\".encode(self.encoding or "utf-8") != b"\\\\"  # as unicode_escape has it
        except (LookupError, ValueError):
            is_known = False
        if not is_known:
            raise UserError(f"--encoding {self.encoding}: no such encoding; try cp1252 or gbk")
        if self.separator not in (None, *SEPARATORS, "\t"):
            raise UserError(f"--separator {self.separator}: give one of {' '.join(SEPARATORS)}")

    def on(self, file: "File") -> "File":
        """Returns the file, carrying these hints to whichever reader opens it."""
        return file if self == Hints() else replace(as_input(file), hints=self)


@dataclass(frozen=True)
class Input:
    """A file with the user's hints, or a `member` of a zip, which is read without unpacking."""

    path: Path
    member: str = ""
    hints: Hints = field(default_factory=Hints)

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    def stat(self) -> os.stat_result:
        return self.path.stat()


File = Path | Input


def as_input(file: File) -> Input:
    return file if isinstance(file, Input) else Input(file)


def hints_of(file: File) -> Hints:
    return as_input(file).hints


def content_of(file: File) -> tuple[object, ...]:
    """Returns all that decides what is read from a file: its name, a checksum, and the hints."""
    path, hints = as_input(file).path, hints_of(file)
    content = file.name, _checksum(path, (stamp(path), path.stat().st_ctime_ns)), hints
    return content if hints.header is None else (*content, hints.header)


@cache
def _checksum(path: Path, _: object) -> str:
    return sha256(path)


def plain_name(file: File) -> str:
    """Returns the file's name without `.gz` or the like."""
    stem, _, suffix = file.name.rpartition(".")
    return stem if f".{suffix.lower()}" in COMPRESSED_SUFFIXES else file.name


def suffix_of(file: File) -> str:
    """Returns the suffix that names the file's format, in lower case: `.csv` for `a.CSV.gz`."""
    return Path(plain_name(file)).suffix.lower()


def ambiguous(file: object, readings: Mapping[str, str | Sequence[object]]) -> UserError:
    """Returns the error for a file of several readings, given each one's flag and first record."""
    lines = [f"{file} can be read in more than one way; give the flag of the one that you mean:"]
    for flag, record in readings.items():
        cells = [record] if isinstance(record, str) else record[:6]
        shown = ", ".join(repr(str(cell)[:50]) for cell in cells)
        lines.append(f"  with {flag} its first record is {shown}")
    return UserError("\n".join(lines))


@contextmanager
def open_bytes(file: File, mode: Any = "rb", **decoding: Any) -> Iterator[Any]:
    """Opens a file, decompressed. `mode` and `decoding` are as for the built-in `open`."""
    path, member = as_input(file).path, as_input(file).member
    try:
        with ExitStack() as stack:
            archive = zipfile.ZipFile(stack.enter_context(open_bytes(path))) if member else None
            raw: Any = stack.enter_context(archive.open(member) if archive else io.FileIO(path))
            raw.name = ""  # so that xopen goes by content: browsers unpack a .gz and keep its name
            yield stack.enter_context(xopen(io.BufferedReader(raw), mode, threads=0, **decoding))
    except _DAMAGE as error:
        if cause := getattr(error, "strerror", None):
            raise UserError(f"cannot read {file}: {cause}") from None
        raise UserError(f"{file}: the archive is truncated or damaged; fetch it again") from None


@contextmanager
def open_text(file: File) -> Iterator[IO[str]]:
    """Opens a file as text. Pass what is read through `decoded`, which refuses bad bytes."""
    encoding = hints_of(file).encoding or "utf-8-sig"
    # Only LF ends a line: U+2028, U+0085 or a lone CR on one side would misalign the pairs.
    with open_bytes(file, "rt", encoding=encoding, errors="surrogateescape", newline="\n") as text:
        try:
            yield text
        except UnicodeError as error:  # UTF-16 has errors that `surrogateescape` cannot mark
            raise UserError(f"{file}: not {encoding} ({error}); give another --encoding") from None


def is_valid(text: str) -> bool:
    """Whether a text has no NUL and no half of a surrogate pair. A regex would be slower."""
    try:
        return "\0" not in text and (text.isascii() or bool(text.encode()))
    except UnicodeEncodeError:
        return False


def decoded(text: str, file: File, line: int = 1) -> str:
    """Returns `text`, which starts at `line` of the file, unless it has undecodable bytes."""
    if not is_valid(text) and (bad := _UNDECODABLE.search(text)):
        line += text.count("\n", 0, bad.start())
        problem = "a NUL byte, which is not" if bad[0] == "\0" else "not"
        raise UserError(
            f"{file}, line {line}: {problem} {hints_of(file).encoding or 'UTF-8'} text; mend it, "
            "or give its encoding, as in --encoding cp1252 or --encoding utf-16"
        )
    return text


def unzipped(path: Path) -> list[File]:
    """Returns the files in a zip, less hidden ones; or a workbook or any other file as it is."""
    if not is_zip(path):
        return [path]
    with open_bytes(path) as stream:
        members = zipfile.ZipFile(stream).infolist()
    methods = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA
    if any(member.flag_bits & 1 or member.compress_type not in methods for member in members):
        raise UserError(f"{path} has a password, or an unusual compression; unpack it first")
    names = sorted(member.filename for member in members if not member.is_dir())
    if "xl/workbook.xml" in names:
        return [path]
    return [Input(path, name) for name in names if not re.search(r"(^|/)(\.|__MACOSX)", name)]


def is_parquet(file: File) -> bool:
    with open_bytes(file) as stream:
        return bool(stream.read(4) == b"PAR1")


def is_zip(file: File) -> bool:
    with open_bytes(file) as stream:
        return bool(stream.read(4) == b"PK\3\4")


def opening(file: File) -> str:
    """Returns the first few thousand characters, which show the format of a text file."""
    if is_parquet(file) or is_zip(file):
        return ""
    with open_text(file) as text:
        return text.read(4096).lstrip("\ufeff").lstrip()


def raw_lines(file: File, longest: int = MAX_LINE) -> Iterator[str]:
    """Yields each line as it is written, without its ending or a byte-order mark."""
    with open_text(file) as text:
        for number, ended in enumerate(iter(lambda: text.readline(longest + 2), ""), 1):
            line = decoded(ended, file, number).rstrip("\r\n").removeprefix("\ufeff")
            if number == 1 and "\r" in line and not ended.endswith("\n"):
                if suffix_of(file) not in (".csv", ".tsv") or len(ended) > longest:
                    raise UserError(f"{file} ends its lines with CR alone; save it with LF or CRLF")
                yield from line.split("\r")  # a table that Excel has saved "for Macintosh"
                return
            if len(ended) > longest + 1:
                raise too_long(f"{file}, line {number}", longest)
            yield line


def too_long(place: str, limit: int) -> UserError:
    return UserError(f"{place}: longer than {limit:,} characters; divide it into shorter ones")


def collapse_spaces(text: str) -> str:
    return " ".join(text.split())


def words_of(text: str) -> list[str]:
    """Returns what white space parts. A no-break space, as in 10 000, parts nothing."""
    return re.findall("[\\S\xa0\u2007\u202f]+", text)


def lines(file: File) -> Iterator[str]:
    """Yields each line, with every run of white space made one space."""
    return map(collapse_spaces, raw_lines(file))


def aligned_lines(
    first: File, second: File, clean: Callable[[str], str] = collapse_spaces
) -> Iterator[tuple[str, str]]:
    """Yields line n of both files together. Only blank lines at the end may differ in number."""
    last: tuple[str | None, str | None] = " ", " "  # the last pair that has any text
    is_uneven = False
    for a, b in zip_longest(map(clean, raw_lines(first)), map(clean, raw_lines(second))):
        last = (a, b) if a or b else last
        if a is None or b is None:
            is_uneven = True
        else:
            yield a, b
    if is_uneven and not all(last):
        counts = [sum(1 for _ in raw_lines(file)) for file in (first, second)]
        raise UserError(
            f"{first} has {counts[0]} lines and {second} has {counts[1]}; "
            "the two sides must be line-aligned"
        )
