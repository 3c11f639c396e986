"""Reading text as people save it: compressed or not, any Unicode encoding, any line ending."""

import bz2
import codecs
import gzip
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
from itertools import zip_longest
from pathlib import Path
from typing import Any

import yaml

from unicoder.errors import UserError

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

MAX_LINE = 1 << 20  # characters
MAX_SETTINGS_FILE = 1 << 20  # characters
COMPRESSED_SUFFIXES = (".gz", ".xz", ".bz2", ".zst")
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.open,
    rb"\x28\xb5\x2f\xfd": zstd.open,
}
_DAMAGE = OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile
_ZIP_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA
_BOMS = {  # UTF-32's starts like UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
UNDECODABLE = re.compile("[\0\udc80-\udcff]")  # as `surrogateescape` leaves bad bytes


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


File = Path | Zipped


def plain_name(path: File) -> str:
    """Less the suffix of its compression."""
    stem, _, suffix = path.name.rpartition(".")
    return stem if f".{suffix.lower()}" in COMPRESSED_SUFFIXES else path.name


def _decompressed(path: File, stack: ExitStack) -> io.BufferedReader:
    if isinstance(path, Zipped):
        archive = stack.enter_context(zipfile.ZipFile(_decompressed(path.archive, stack)))
        member: Any = stack.enter_context(archive.open(path.member))
        stream = io.BufferedReader(member)
    else:
        stream = stack.enter_context(path.open("rb"))
    for magic, decompress in _DECOMPRESSORS.items():
        if re.match(magic, stream.peek(16)):
            return io.BufferedReader(stack.enter_context(decompress(stream)))
    return stream


def unzipped(path: Path) -> list[File]:
    """A zip's files, less hidden ones; or any other file itself."""
    with open_bytes(path) as stream:
        if stream.read(4) != b"PK\3\4":
            return [path]
        members = zipfile.ZipFile(stream).infolist()
    if any(member.flag_bits & 1 or member.compress_type not in _ZIP_METHODS for member in members):
        raise UserError(f"{path} has a password, or an unusual compression; unpack it first")
    names = sorted(member.filename for member in members if not member.is_dir())
    return [Zipped(path, name) for name in names if not re.search(r"(^|/)(\.|__MACOSX)", name)]


@contextmanager
def open_bytes(path: File, place: Callable[[], str] = str) -> Iterator[io.BufferedReader]:
    """Decompressed, whatever its name. `place` says, for an error, how far reading has come."""
    try:
        with ExitStack() as stack:
            yield _decompressed(path, stack)
    except UnicodeError:
        raise UserError(f"{path}{place()}: broken UTF-16; save it as UTF-8") from None
    except _DAMAGE as error:
        if cause := getattr(error, "strerror", None):
            raise UserError(f"cannot read {path}: {cause}") from None
        raise UserError(
            f"{path}{place()}: the archive is truncated or damaged ({error}); fetch it again"
        ) from None


@contextmanager
def open_text(path: File, place: Callable[[], str] = str) -> Iterator[io.TextIOWrapper]:
    with open_bytes(path, place) as stream:
        encoding = _encoding(stream.peek(4096)[:4096])
        errors = "surrogateescape" if encoding == "utf-8" else "strict"
        # Only LF ends a line. U+2028, U+0085 or a lone CR on one side would misalign the pairs.
        yield io.TextIOWrapper(stream, encoding, errors, newline="\n")


def is_parquet(path: File) -> bool:
    with open_bytes(path) as stream:
        return stream.read(4) == b"PAR1"


def opening(path: File) -> str:
    """Its first few thousand characters, by which to tell its format. Parquet has none."""
    if is_parquet(path):
        return ""
    with open_text(path, lambda: ", at its start") as file:
        return file.read(4096).lstrip("\ufeff").lstrip()


def _encoding(head: bytes) -> str:
    for bom, encoding in _BOMS.items():
        if head.startswith(bom):
            return encoding
    # UTF-16 without a mark: its spaces and line ends have a zero byte, always on the same side.
    units = {head[at : at + 2] for at in range(0, len(head), 2)}
    little, big = bool(units & {b"\n\0", b" \0"}), bool(units & {b"\0\n", b"\0 "})
    if little != big and head.count(0) >= max(2, head.count(b"\n")):
        return "utf-16-le" if little else "utf-16-be"
    return "utf-8"


def raw_lines(path: File) -> Iterator[str]:
    """Each line as written, less its ending and any byte-order mark."""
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
            if UNDECODABLE.search(text):
                raise UserError(f"{path}, line {number}: not UTF-8 text; save it as UTF-8")
            if number == 1 and not line.endswith("\n") and "\r" in text:
                raise UserError(f"{path} ends its lines with CR alone; save it with LF or CRLF")
            yield text


def collapse_spaces(text: str) -> str:
    return " ".join(text.split())


def lines(path: File) -> Iterator[str]:
    return map(collapse_spaces, raw_lines(path))


def aligned_lines(first: File, second: File) -> Iterator[tuple[str, str]]:
    """Line n of both files. Only blank lines at the very end may differ in number."""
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
