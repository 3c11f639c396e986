"""Writing records in the format that a file's name says, with every value as it was read."""

import csv
import json
from collections.abc import Collection, Iterable, Mapping
from io import TextIOBase
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.formats.tables import SUFFIXES, Record, as_text, cell_text, valid_text
from unicoder.trainer.formats.text import COMPRESSED_SUFFIXES

DELIMITED, JSON = (".csv", ".tsv"), (".jsonl", ".ndjson", ".json")
_KNOWN_SUFFIXES = (
    *SUFFIXES, *COMPRESSED_SUFFIXES, ".txt", ".npy", ".npz", ".pt", ".safetensors", ".zip", ".xls",
    ".ods", ".xml", ".tmx", ".xlf", ".xliff", ".sgm",
)  # fmt: skip


def check_form(out: Path, written: Collection[str]) -> None:
    """Refuses an output whose name says a format that is not among those `written`."""
    if out.suffix.lower() in _KNOWN_SUFFIXES and out.suffix.lower() not in written:
        raise UserError(f"--out {out}: that form is not written; end it in {', '.join(written)}")


def write_records(
    file: TextIOBase, suffix: str, headings: Mapping[str, str], records: Iterable[Record]
) -> None:
    """Writes CSV, JSON lines or a JSON array, as `suffix` says; and otherwise TSV.

    `headings` are a table's columns, each with the heading to write for it.
    """
    lines = (_as_json({headings.get(k) or k: v for k, v in r.items()}) for r in records)
    if suffix == ".json":
        file.write("[")
        file.writelines(f",\n{line}" if at else f"\n{line}" for at, line in enumerate(lines))
        file.write("\n]\n")
    elif suffix in JSON:
        file.writelines(f"{line}\n" for line in lines)
    else:
        is_csv = suffix == ".csv"
        writer = csv.writer(file) if is_csv else csv.writer(file, "excel-tab", lineterminator="\n")
        writer.writerow(map(_cell, headings.values()))
        writer.writerows([_cell(record.get(name)) for name in headings] for record in records)


def _cell(value: object) -> str:
    text = _as_json(value) if isinstance(value, list | dict) else value
    return as_text(valid_text(text)) if isinstance(text, str) else cell_text(text)


def _as_json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="backslashreplace").decode()  # half a surrogate pair stays an escape
