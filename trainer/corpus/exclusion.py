"""The sentences of evaluation sets, which training must not see."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.corpus import tmx
from unicoder.trainer.corpus.cleaning import text_hash
from unicoder.trainer.corpus.columns import language_named
from unicoder.trainer.files import files_under
from unicoder.trainer.finetune.squad import is_squad, read_json
from unicoder.trainer.sentences import sentences
from unicoder.trainer.tables import SEPARATORS, cell_text, is_json_lines, is_parquet, records
from unicoder.trainer.text import MAX_LINE, File, plain_name, raw_lines, unzipped


def excluded_hashes(paths: Iterable[Path]) -> frozenset[int]:
    """Of every text in these files, and of each of its sentences. A folder's training sets stay."""
    hashes = set[int]()
    for path in paths:
        if not path.exists():
            raise UserError(f"--exclude {path} does not exist")
        inside = files_under(path) if path.is_dir() else [path]
        for file in (file for each in inside for file in unzipped(each)):
            if path.is_dir() and "train" in re.split(r"[\W_]", file.name.lower()):
                continue
            language = language_named(file) or "en"
            for text in filter(None, map(cell_text, _texts(file))):
                hashes.update(map(text_hash, {text, *sentences(text, language)}))
    return frozenset(hashes)


def _texts(file: File) -> Iterator[str]:
    name = plain_name(file).lower()
    if is_parquet(file) or (is_json_lines(file) and not is_squad(file)):
        yield from (text for _, record in records(file, bool) for text in _strings(record))
    elif is_squad(file):
        yield from _strings(read_json(file))
    elif name.endswith(".tmx"):
        yield from (text for _, texts in tmx.units(file) for text in texts.values())
    else:
        csv.field_size_limit(MAX_LINE)
        for line in raw_lines(file):
            yield from {line, *line.split("\t")}
            for separator in SEPARATORS * name.endswith((".csv", ".tsv")):
                if name.endswith(".csv") or separator == "\t":
                    yield from next(csv.reader([line.replace("\r", " ")], delimiter=separator), [])


def _strings(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, dict | list):
            waiting += value.values() if isinstance(value, dict) else value
