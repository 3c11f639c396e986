"""Labelling the lines or records of a file."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from unicoder.errors import UserError
from unicoder.trainer.formats.labelled import is_table, language_of, read_records
from unicoder.trainer.formats.tables import as_text, cell_text
from unicoder.trainer.formats.text import raw_lines
from unicoder.trainer.inference.classifier import Classifier

ROWS_AT_ONCE = 1024


class Row(NamedTuple):
    line: int
    language: str | None
    texts: list[str]


def predictions(
    path: Path, model: str, lang: str | None, columns: list[str]
) -> Iterator[dict[str, Any]]:
    """Yields each row's label, its probability and the row's line. An empty row's are None."""
    tabular, classifier = is_table(path, columns), Classifier.open(model)
    if not classifier.model.config.labels:
        raise UserError(f"{model} has no labels; train it with `unicoder finetune`")
    wanted = 1 + classifier.model.config.paired
    rows = _records(path, lang, columns) if tabular else _lines(path, lang, wanted)
    while some := list(islice(rows, ROWS_AT_ONCE)):
        if odd := [row for row in some if any(row.texts) and len(row.texts) != wanted]:
            raise UserError(
                f"{path}, line {odd[0].line}: the model was trained on {wanted} text(s) at a "
                "time; name them with --columns, or in plain text put a tab between a pair"
            )
        for row, found in zip(some, _predict(classifier, some), strict=True):
            label, probability = (found[0], round(found[1], 4)) if found else (None, None)
            yield {"label": label, "probability": probability, "line": row.line}


def as_line(row: dict[str, Any], as_json: bool) -> str:
    if as_json:
        return json.dumps(row)
    return (
        f"{as_text(row['label'])}\t{row['probability']:.4f}\t{row['line']}" if row["label"] else ""
    )


def _lines(path: Path, lang: str | None, texts: int) -> Iterator[Row]:
    for number, line in enumerate(raw_lines(path), 1):
        yield Row(number, lang, list(map(cell_text, line.split("\t", texts - 1))))


def _records(path: Path, lang: str | None, columns: list[str]) -> Iterator[Row]:
    for line, record, found in read_records(path, lang or "en", columns, False, Counter()):
        language = lang or language_of(record, found, f"{path}, line {line}")
        yield Row(line, language, [cell_text(record[name]) for name in found.texts])


def _predict(classifier: Classifier, rows: list[Row]) -> list[tuple[str, float] | None]:
    """None for an empty row."""
    found: dict[int, tuple[str, float]] = {}
    for language in dict.fromkeys(row.language for row in rows if any(row.texts)):
        places = [at for at, row in enumerate(rows) if row.language == language and any(row.texts)]
        labels = classifier.predict([rows[at].texts for at in places], language)
        found |= dict(zip(places, labels, strict=True))
    return list(map(found.get, range(len(rows))))
