"""Reading text as people save it: compressed or not, in any encoding, with any line ending."""

import codecs
import io
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import charset_normalizer
import yaml
from charset_normalizer.utils import identify_sig_or_bom
from isal.igzip_lib import IsalError
from xopen import xopen

from unicoder.errors import UserError
from unicoder.trainer.base.files import sha256, stamp

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

MAX_LINE = 1 << 20  # characters
MAX_SETTINGS_FILE = 1 << 20  # characters
COMPRESSED_SUFFIXES = (".gz", ".xz", ".bz2", ".zst")
UNDECODABLE = re.compile("[\0\udc80-\udcff]")  # as `surrogateescape` leaves bad bytes
_HEAD = 1 << 16  # bytes, from which the encoding is told
_WIDE = ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding=["'](?!utf)([\w-]+)""", re.IGNORECASE)
_DAMAGE: tuple[Any, ...] = (
    OSError, EOFError, IsalError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile
)  # fmt: skip
_ZIP_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA


@dataclass(frozen=True)
class Zipped:
    """A file inside a zip, which is read without unpacking."""

    archive: Path
    member: str

    def __str__(self) -> str:
        return f"{self.archive}/{self.member}"

    @property
    def name(self) -> str:
        return self.member.rpartition("/")[2]

    def stat(self) -> os.stat_result:
        return self.archive.stat()


@dataclass(frozen=True)
class Hints:
    """What the user has said about how to read a file."""

    encoding: str | None = None  # of a file that is not in Unicode
    sheet: str | None = None
    separator: str | None = None
    columns: tuple[tuple[str, str], ...] = ()  # each one's name or number, and its language

    def __post_init__(self) -> None:
        if self.encoding and not _is_encoding(self.encoding):
            raise UserError(
                f"--encoding {self.encoding}: no such encoding; give one such as cp1252, "
                "cp1251, gbk or shift_jis"
            )

    def on(self, file: "File") -> "File":
        """The file, carrying these hints to whichever reader opens it."""
        return file if self == Hints() else Hinted(bare(file), self)


@dataclass(frozen=True)
class Hinted:
    """A file together with the user's hints."""

    file: Path | Zipped
    hints: Hints

    def __str__(self) -> str:
        return str(self.file)

    @property
    def name(self) -> str:
        return self.file.name

    def stat(self) -> os.stat_result:
        return self.file.stat()


File = Path | Zipped | Hinted


def hints_of(file: File) -> Hints:
    return file.hints if isinstance(file, Hinted) else Hints()


def bare(file: File) -> Path | Zipped:
    """The file without its hints."""
    return file.file if isinstance(file, Hinted) else file


def content_of(file: File) -> tuple[str, str, Hints]:
    """Returns all that decides what is read from a file: its name, a checksum, and the hints."""
    path = own if isinstance(own := bare(file), Path) else own.archive
    return file.name, _checksum(path, (stamp(path), path.stat().st_ctime_ns)), hints_of(file)


@cache
def _checksum(path: Path, _: object) -> str:
    return sha256(path)


def plain_name(path: File) -> str:
    """The file's name without `.gz` or the like."""
    stem, _, suffix = path.name.rpartition(".")
    return stem if f".{suffix.lower()}" in COMPRESSED_SUFFIXES else path.name


def suffix_of(path: File) -> str:
    """The suffix that names the file's form, in lower case: `.csv` for `a.CSV.gz`."""
    return Path(plain_name(path)).suffix.lower()


def _decompressed(path: Path | Zipped, stack: ExitStack) -> io.BufferedReader:
    raw: Any
    if isinstance(path, Zipped):
        archive = stack.enter_context(zipfile.ZipFile(_decompressed(path.archive, stack)))
        raw = stack.enter_context(archive.open(path.member))
    else:
        raw = stack.enter_context(io.FileIO(path))
    raw.name = ""  # so that xopen goes by content: browsers unpack a .gz and keep its name
    stream: Any = stack.enter_context(xopen(io.BufferedReader(raw), "rb", threads=0))
    return io.BufferedReader(stream, _HEAD)


def unzipped(path: Path) -> list[File]:
    """The files in a zip, without hidden ones. A workbook or any other file is given as it is."""
    if not is_zip(path):
        return [path]
    with open_bytes(path) as stream:
        members = zipfile.ZipFile(stream).infolist()
    if any(member.flag_bits & 1 or member.compress_type not in _ZIP_METHODS for member in members):
        raise UserError(f"{path} has a password, or an unusual compression; unpack it first")
    names = sorted(member.filename for member in members if not member.is_dir())
    if "xl/workbook.xml" in names:
        return [path]
    return [Zipped(path, name) for name in names if not re.search(r"(^|/)(\.|__MACOSX)", name)]


@contextmanager
def open_bytes(path: File, place: Callable[[], str] = str) -> Iterator[io.BufferedReader]:
    """Opens a file, decompressed. `place` says, for an error, how far reading has come."""
    try:
        with ExitStack() as stack:
            yield _decompressed(bare(path), stack)
    except UnicodeDecodeError as error:
        name = error.encoding.upper().removesuffix("-LE").removesuffix("-BE")
        raise UserError(
            f"{path}{place()}: broken {name}; save it as UTF-8, or give its --encoding"
        ) from None
    except UnicodeError as error:  # before Python 3.13, the error for a missing byte-order mark
        raise UserError(
            f"{path}: {error}; give its byte order, as in --encoding utf-16-le"
        ) from None
    except _DAMAGE as error:
        if cause := getattr(error, "strerror", None):
            raise UserError(f"cannot read {path}: {cause}") from None
        raise UserError(
            f"{path}{place()}: the archive is truncated or damaged ({error}); fetch it again"
        ) from None


@contextmanager
def open_text(path: File, place: Callable[[], str] = str) -> Iterator[io.TextIOWrapper]:
    """Opens a file as text. Bytes that are not of its encoding match `UNDECODABLE`."""
    with open_bytes(path, place) as stream:
        head = stream.peek(_HEAD)
        encoding = _encoding(head, hints_of(path).encoding)
        errors = "strict" if _is_wide(encoding) else "surrogateescape"
        # Only LF ends a line. U+2028, U+0085 or a lone CR on one side would misalign the pairs.
        # The exception is a table that Excel has saved "for Macintosh".
        is_mac = suffix_of(path) in (".csv", ".tsv") and b"\n" not in head and b"\r" in head
        yield io.TextIOWrapper(stream, encoding, errors, newline="\r" if is_mac else "\n")


def _encoding(head: bytes, given: str | None) -> str:
    """The encoding of a file that starts with `head`. One in Unicode ignores what is `given`."""
    if marked := identify_sig_or_bom(head)[0]:
        return marked
    wide = codecs.lookup(given).name if given and _is_wide(given) else None
    if wide and b"\0" not in head:  # which any space or line ending would have in it
        given = None
    if head.count(0) > 1 and not (wide or "").endswith(("le", "be")):
        # Nearly any bytes are valid UTF-16, so it is believed only if it yields words or lines.
        matches = charset_normalizer.from_bytes(head[:4096], cp_isolation=_WIDE, threshold=1)
        given = next((m.encoding for m in matches if re.search("[ \n]", str(m))), given)
    elif not given and (declared := _DECLARED.match(head)) and _is_encoding(declared[1].decode()):
        given = None if _is_wide(declared[1].decode()) else declared[1].decode()
    text = codecs.utf_8_decode(head, "surrogateescape", False)[0]
    return given if given and (text.isascii() or UNDECODABLE.search(text)) else "utf-8"


def _is_wide(encoding: str) -> bool:
    return codecs.lookup(encoding).name.startswith(("utf-16", "utf-32"))


def _is_encoding(name: str) -> bool:
    try:
        return bool(b"text".decode(name, "surrogateescape")) and "escape" not in name
    except UnicodeDecodeError:
        return True
    except (LookupError, ValueError):
        return False


def not_text(path: File, line: int, character: str) -> UserError:
    """The error for a `character` that matches `UNDECODABLE`."""
    if character == "\0":
        return UserError(f"{path}, line {line}: a NUL byte, which is not text; remove it")
    if given := hints_of(path).encoding:
        return UserError(f"{path}, line {line}: neither UTF-8 nor {given}; give another --encoding")
    return UserError(
        f"{path}, line {line}: not UTF-8 text; give its encoding, as in --encoding cp1252 or "
        "--encoding gbk, or save it as UTF-8"
    )


def _starts_with(path: File, magic: bytes) -> bool:
    with open_bytes(path) as stream:
        return stream.read(len(magic)) == magic


def is_parquet(path: File) -> bool:
    return _starts_with(path, b"PAR1")


def is_zip(path: File) -> bool:
    return _starts_with(path, b"PK\3\4")


def is_empty(path: File) -> bool:
    return not (opening(path) or is_parquet(path) or is_zip(path))


def opening(path: File) -> str:
    """The first few thousand characters, by which to tell a file's form. Binary forms have none."""
    if is_parquet(path) or is_zip(path):
        return ""
    with open_text(path, lambda: ", at its start") as file:
        return file.read(4096).lstrip("\ufeff").lstrip()


def raw_lines(path: File) -> Iterator[str]:
    """Yields each line as it is written, without its ending or a byte-order mark."""
    number = 0
    with open_text(path, lambda: f", after line {number}") as file:
        while line := file.readline(MAX_LINE + 2):
            number += 1
            text = line.rstrip("\r\n").removeprefix("\ufeff")
            if len(line) > MAX_LINE + 1:
                raise UserError(
                    f"{path}, line {number}: longer than {MAX_LINE:,} characters; "
                    "put one sentence or paragraph on a line"
                )
            if bad := UNDECODABLE.search(text):
                raise not_text(path, number, bad[0])
            if number == 1 and not line.endswith("\n") and "\r" in text:
                raise UserError(f"{path} ends its lines with CR alone; save it with LF or CRLF")
            yield text


def collapse_spaces(text: str) -> str:
    return " ".join(text.split())


def lines(path: File) -> Iterator[str]:
    """Yields each line, with every run of white space made one space."""
    return map(collapse_spaces, raw_lines(path))


def aligned_lines(first: File, second: File) -> Iterator[tuple[str, str]]:
    """Yields line n of both files together. Only blank lines at the end may differ in number."""
    counts, last_text = [0, 0], [0, 0]
    for number, (a, b) in enumerate(zip_longest(lines(first), lines(second)), 1):
        counts = [counts[0] + (a is not None), counts[1] + (b is not None)]
        last_text = [number if a else last_text[0], number if b else last_text[1]]
        if a is not None and b is not None:
            yield a, b
    if counts[0] != counts[1] and last_text[0] != last_text[1]:
        raise UserError(
            f"{first} has {counts[0]} lines and {second} has {counts[1]}; "
            "the two sides must be line-aligned"
        )


def read_settings_text(path: Path) -> str:
    text = io.StringIO()
    for line in raw_lines(path):
        text.write(line + "\n")
        if text.tell() > MAX_SETTINGS_FILE:
            raise UserError(
                f"{path} has over {MAX_SETTINGS_FILE:,} characters: not a settings file"
            )
    return text.getvalue()


class _Loader(yaml.BaseLoader):
    """Leaves every scalar a string: YAML would read Norwegian's `no` as false, and 1:30 as 90."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str):
                if key.value in seen:
                    problem = f"{key.value} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(read_settings_text(path), _Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise UserError(f"{path} is not valid YAML, or is nested too deeply") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold `name: value` lines")
    return content
