"""Labelling the lines or records of a file."""

from collections.abc import Iterator
from io import TextIOBase
from itertools import islice
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.formats.output import DELIMITED, JSON, write_records
from unicoder.trainer.formats.tables import as_text
from unicoder.trainer.formats.texts import Text, Texts, by_language
from unicoder.trainer.inference.classifier import Classifier

Prediction = dict[str, Any]  # the label, its probability and the line; an empty row has no label
ROWS_AT_ONCE = 1024


def predictions(texts: Texts, classifier: Classifier) -> Iterator[tuple[Text, Prediction]]:
    """Yields each line or record with its prediction."""
    wanted, remaining = 1 + classifier.model.config.paired, iter(texts)
    while some := list(islice(remaining, ROWS_AT_ONCE)):
        rows = [row for row in some if any(row.texts)]
        if odd := [row for row in rows if len(row.texts) != wanted]:
            raise UserError(
                f"{texts.table.place(odd[0].number)}: the model was trained on {wanted} text(s) at "
                "a time; name them with --columns, or in plain text put a tab between a pair"
            )
        found: dict[int, tuple[str, float]] = {}
        for language, places in by_language(rows).items():
            labels = classifier.predict([rows[place].texts for place in places], language)
            found |= {id(rows[place]): label for place, label in zip(places, labels, strict=True)}
        for row in some:
            label, probability = found.get(id(row), (None, None))
            rounded = probability and round(probability, 4)
            yield row, {"label": label, "probability": rounded, "line": row.number}


def write_predictions(file: TextIOBase, suffix: str, texts: Texts, classifier: Classifier) -> None:
    """Writes the form that `suffix` names. A table keeps the input's columns, and gains two."""
    found = predictions(texts, classifier)
    if suffix in DELIMITED:
        headings = dict(texts.table.headings)
        label, probability = (_free(name, headings) for name in ("predicted", "probability"))
        records = (
            row.record | {label: each["label"], probability: each["probability"]}
            for row, each in found
        )
        write_records(file, suffix, headings | {label: label, probability: probability}, records)
    elif suffix in JSON:
        write_records(file, suffix, {}, (each for _, each in found))
    else:
        file.writelines(f"{_as_line(each)}\n" for _, each in found)


def _free(name: str, taken: dict[str, str]) -> str:
    return _free(f"new_{name}", taken) if name in taken else name


def _as_line(row: Prediction) -> str:
    if not row["label"]:
        return ""
    return f"{as_text(row['label'])}\t{row['probability']:.4f}\t{row['line']}"
