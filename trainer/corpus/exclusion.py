"""The sentences of evaluation sets, which training must not see."""

import html
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import files_under
from unicoder.trainer.corpus.cleaning import text_hash
from unicoder.trainer.formats import workbook
from unicoder.trainer.formats.columns import PAIR_FORMS, PairTable
from unicoder.trainer.formats.delimited import BARS, tolerant_rows
from unicoder.trainer.formats.forms import form_of
from unicoder.trainer.formats.json_records import has_value_per_line, json_lines, read_json
from unicoder.trainer.formats.naming import read_name, why_not_data
from unicoder.trainer.formats.output import DELIMITED
from unicoder.trainer.formats.sentences import sentences
from unicoder.trainer.formats.squad import is_squad
from unicoder.trainer.formats.tables import cell_text, open_table
from unicoder.trainer.formats.text import (
    File,
    Hints,
    is_parquet,
    is_zip,
    opening,
    suffix_of,
    unzipped,
)
from unicoder.trainer.formats.texts import text_lines

_SEGMENT = re.compile(r"<seg\b[^>]*>([^<]*)</seg>")  # as in WMT's XML of several languages


def excluded_hashes(paths: Iterable[Path], hints: Hints | None = None) -> frozenset[int]:
    """The hashes of every text in these files, and of each of its sentences.

    A folder's training sets are not among them.
    """
    hashes, encoding = set[int](), Hints(hints.encoding if hints else None)
    for path in paths:
        before, inside = len(hashes), _files(path)
        for file in (file for each in inside for file in unzipped(each)):
            named = read_name(file)
            if (file != path and why_not_data(file)) or (path.is_dir() and named.split == "train"):
                continue
            texts = _texts(encoding.on(file))
            lines = (cell_text(line) for text in texts for line in {text, *text.split("\n")})
            for line in filter(None, lines):
                hashes.update(map(text_hash, {line, *sentences(line, named.language or "en")}))
        say(f"keeping {len(hashes) - before:,} texts and sentences of {path} out of training")
    return frozenset(hashes)


def all_lines(paths: Iterable[Path], hints: Hints) -> Iterator[str]:
    """Yields every line of every text in these files and folders, whatever their form."""
    for path in paths:
        for file in (file for each in _files(path) for file in unzipped(each)):
            if file == path or not why_not_data(file):
                yield from (line for text in _texts(hints.on(file)) for line in text.split("\n"))


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"{path} does not exist")
    return list(files_under(path)) if path.is_dir() else [path]


def _texts(file: File) -> Iterator[str]:
    """Yields whatever may be a text in a file. Too much does no harm, so no column is chosen."""
    form, start = form_of(file), opening(file)
    if form in PAIR_FORMS:
        yield from (text for texts in PairTable(file, form) for text in texts.values())
    elif is_zip(file):
        for sheet in workbook.sheets(file).values():
            yield from (cell for _, cells in workbook.sheet_rows(sheet) for cell in cells)
    elif is_parquet(file):
        yield from (text for _, record in open_table(file, bool) for text in _strings(record))
    elif form == "table" and start.startswith(("{", "[")) and suffix_of(file) not in DELIMITED:
        is_lines = has_value_per_line(file, start) and not is_squad(start)
        for _, value in json_lines(file) if is_lines else [(0, read_json(file))]:
            yield from _strings(value)
    else:
        for line in text_lines(file):
            yield from {line, *line.split("\t"), *line.split(BARS)}
            yield from map(html.unescape, _SEGMENT.findall(line))
        for separator in "\t,;|" if suffix_of(file) == ".csv" else "\t":
            for _, cells in tolerant_rows(text_lines(file), separator):
                yield from cells


def _strings(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value
