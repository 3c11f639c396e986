"""The sentences of evaluation sets, which training must not see."""

import csv
import html
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import files_under
from unicoder.trainer.corpus.cleaning import text_hash
from unicoder.trainer.formats import tmx
from unicoder.trainer.formats.columns import language_named
from unicoder.trainer.formats.sentences import sentences
from unicoder.trainer.formats.squad import is_squad
from unicoder.trainer.formats.tables import (
    SEPARATORS,
    cell_text,
    is_json_array,
    is_json_lines,
    read_json,
    records,
)
from unicoder.trainer.formats.text import (
    MAX_LINE,
    File,
    is_parquet,
    opening,
    plain_name,
    raw_lines,
    unzipped,
)

_SEGMENT = re.compile(r"<seg\b[^>]*>([^<]*)</seg>")  # as in WMT's test sets


def excluded_hashes(paths: Iterable[Path]) -> frozenset[int]:
    """Of every text in these files, and of each of its sentences. A folder's training sets stay."""
    hashes = set[int]()
    for path in paths:
        if not path.exists():
            raise UserError(f"--exclude {path} does not exist")
        before, inside = len(hashes), files_under(path) if path.is_dir() else [path]
        for file in (file for each in inside for file in unzipped(each)):
            if path.is_dir() and "train" in re.split(r"[\W_]", file.name.lower()):
                continue
            language = language_named(file) or "en"
            lines = (cell_text(line) for text in _texts(file) for line in {text, *text.split("\n")})
            for line in filter(None, lines):
                hashes.update(map(text_hash, {line, *sentences(line, language)}))
        say(f"keeping {len(hashes) - before:,} texts and sentences of {path} out of training")
    return frozenset(hashes)


def _texts(file: File) -> Iterator[str]:
    start = opening(file)
    if is_parquet(file) or (is_json_lines(start) and not is_squad(start)):
        yield from (text for _, record in records(file, bool) for text in _strings(record))
    elif is_squad(start) or is_json_array(start):
        yield from _strings(read_json(file))
    elif tmx.is_tmx(start):
        yield from (text for _, texts in tmx.units(file) for text in texts.values())
    else:
        csv.field_size_limit(MAX_LINE)
        separators = {".csv": SEPARATORS, ".tsv": "\t"}.get(plain_name(file).lower()[-4:], "")
        for line in raw_lines(file):
            yield from {line, *line.split("\t"), *map(html.unescape, _SEGMENT.findall(line))}
            for separator in separators:
                yield from next(csv.reader([line.replace("\r", " ")], delimiter=separator), [])


def _strings(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value
