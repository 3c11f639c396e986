"""The sentences of evaluation sets, which training must not see."""

import html
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import files_under
from unicoder.trainer.base.workers import in_chunks
from unicoder.trainer.corpus.cleaning import text_hash
from unicoder.trainer.formats import workbook
from unicoder.trainer.formats.delimited import BARS, SEPARATORS, trial_rows
from unicoder.trainer.formats.forms import form_of
from unicoder.trainer.formats.json_records import is_json_array, read_json
from unicoder.trainer.formats.naming import read_name, why_not_data
from unicoder.trainer.formats.output import DELIMITED
from unicoder.trainer.formats.readers import TRANSLATIONS
from unicoder.trainer.formats.sentences import sentences
from unicoder.trainer.formats.squad import is_squad
from unicoder.trainer.formats.tables import cell_text, open_table
from unicoder.trainer.formats.text import File, Hints, is_zip, opening, suffix_of, unzipped
from unicoder.trainer.formats.texts import text_lines

_SEGMENT = re.compile(r"<seg\b[^>]*>([^<]*)</seg>")  # as in WMT's XML of several languages
_LINES_AT_ONCE = 1 << 12


def excluded_hashes(paths: Iterable[Path], hints: Hints | None = None) -> frozenset[int]:
    """The hashes of every text in these files, and of each of its sentences.

    A folder's training sets are not among them.
    """
    hashes, encoding = set[int](), Hints(hints.encoding if hints else None)
    for path in paths:
        if not path.exists():
            raise UserError(f"--exclude {path} does not exist")
        before, inside = len(hashes), files_under(path) if path.is_dir() else [path]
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


def _texts(file: File) -> Iterator[str]:
    """Yields whatever may be a text in a file. Too much does no harm, so no column is chosen."""
    form, start = form_of(file), opening(file)
    if form in TRANSLATIONS:
        yield from (text for _, texts in TRANSLATIONS[form](file) for text in texts.values())
    elif is_squad(start) or _is_one_value(file, start):
        yield from _strings(read_json(file))
    elif is_zip(file):
        for sheet in workbook.sheets(file).values():
            yield from (cell for _, cells in workbook.sheet_rows(sheet) for cell in cells)
    elif form == "table" and _has_objects(start) and suffix_of(file) not in DELIMITED:
        yield from (text for _, record in open_table(file, bool) for text in _strings(record))
    else:
        separators, lines = SEPARATORS if suffix_of(file) == ".csv" else "\t", text_lines(file)
        for some in in_chunks(lines, _LINES_AT_ONCE):
            for line in some:
                yield from {line, *line.split("\t"), *line.split(BARS)}
                yield from map(html.unescape, _SEGMENT.findall(line))
            for separator in separators:
                yield from (cell for _, cells in trial_rows(some, separator) for cell in cells)


def _is_one_value(file: File, start: str) -> bool:
    """Whether a file is JSON that is not records: a list of lists, or one indented object."""
    if suffix_of(file) != ".json" or is_json_array(start):
        return False
    return bool(re.match(r"\{\s*\n|\[", start)) and not re.match(r".*\]\s*\n\[", start)


def _has_objects(start: str) -> bool:
    """Whether a table that starts so is parquet, which has no such start, or JSON's objects."""
    return not start or start.startswith("{") or is_json_array(start)


def _strings(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value
