"""Writing records in the form that a file's name says, so that users' text stays text."""

import csv
import json
import re
from collections.abc import Collection, Iterable, Mapping
from io import TextIOBase
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.formats.tables import SUFFIXES, Record, as_text, cell_text, valid_text
from unicoder.trainer.formats.text import COMPRESSED_SUFFIXES

DELIMITED, JSON = (".csv", ".tsv"), (".jsonl", ".ndjson", ".json")
_PROMISES = (
    *SUFFIXES, *COMPRESSED_SUFFIXES, ".txt", ".npy", ".npz", ".pt", ".safetensors", ".zip", ".xls",
    ".ods", ".xml", ".tmx", ".xlf", ".xliff", ".sgm",
)  # fmt: skip


def check_form(out: Path, written: Collection[str]) -> None:
    """Refuses an output whose name says a form that is not among those `written`."""
    if out.suffix.lower() in _PROMISES and out.suffix.lower() not in written:
        raise UserError(f"--out {out}: that form is not written; end it in {', '.join(written)}")


def write_records(
    file: TextIOBase,
    suffix: str,
    headings: Mapping[str, str],
    records: Iterable[Record],
    exact: bool = False,
) -> None:
    """Writes CSV, JSON lines or a JSON array, as `suffix` says; and otherwise TSV.

    `headings` are a table's columns, each with the heading to write for it. If `exact`, a cell
    keeps its white space, so that offsets into it hold.
    """
    if suffix in JSON:
        lines = (_as_json({headings.get(k, k): v for k, v in r.items()}) for r in records)
        if suffix == ".json":
            file.write("[")
            file.writelines(f"{',' * bool(number)}\n{line}" for number, line in enumerate(lines))
            file.write("\n]\n")
        else:
            file.writelines(f"{line}\n" for line in lines)
        return
    is_csv = suffix == ".csv"
    writer = csv.writer(file) if is_csv else csv.writer(file, "excel-tab", lineterminator="\n")
    writer.writerow(_cell(heading, is_csv) for heading in headings.values())
    writer.writerows(
        [_cell(record.get(name), is_csv, exact) for name in headings] for record in records
    )


def _cell(value: object, keeps_lines: bool, exact: bool = False) -> str:
    """A value as a cell. Most readers of TSV take a line for a row, so there it has one line."""
    text = _as_json(value) if isinstance(value, list | dict) else value
    if exact and isinstance(text, str):
        text = valid_text(text)
        return as_text(text if keeps_lines else re.sub(r"\s", " ", text))
    if keeps_lines and isinstance(text, str) and "\n" in text:
        return as_text("\n".join(map(cell_text, text.split("\n"))))
    return as_text(cell_text(text))


def _as_json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="backslashreplace").decode()  # half a surrogate pair stays an escape
