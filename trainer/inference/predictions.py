"""Labelling the lines or records of a file."""

import re
from collections.abc import Iterator
from io import TextIOBase
from itertools import islice

from unicoder.errors import UserError
from unicoder.trainer.formats.output import DELIMITED, JSON, write_records
from unicoder.trainer.formats.tables import as_text
from unicoder.trainer.formats.tag_schemes import marks_entities
from unicoder.trainer.formats.texts import Text, Texts, by_language
from unicoder.trainer.inference.predictor import Prediction, Predictor

ROWS_AT_ONCE = 1024


def predictions(texts: Texts, predictor: Predictor) -> Iterator[tuple[Text, Prediction]]:
    """Yields each line or record with its prediction."""
    wanted, remaining = 1 + predictor.model.config.paired, iter(texts)
    while some := list(islice(remaining, ROWS_AT_ONCE)):
        rows = [row for row in some if any(row.texts)]
        if odd := [row for row in rows if len(row.texts) != wanted]:
            raise UserError(
                f"{texts.table.place(odd[0].number)}: the model was trained on {wanted} text(s) at "
                "a time; name them with --columns, or in plain text put a tab between a pair"
            )
        found: dict[int, Prediction] = {}
        for language, places in by_language(rows).items():
            own = [_texts_of(rows[place], predictor) for place in places]
            made = predictor.predictions(own, language)
            found |= {id(rows[place]): each for place, each in zip(places, made, strict=True)}
        for row in some:
            yield row, found.get(id(row), dict.fromkeys(_fields(predictor))) | {"line": row.number}


def _texts_of(row: Text, predictor: Predictor) -> list[str]:
    """Offsets must count the characters as they were written, with all their white space."""
    if predictor.model.config.task not in ("tag", "qa"):
        return row.texts
    return [
        re.sub("[\0\ud800-\udfff]", "\ufffd", str(row.record[name] or ""))
        for name in row.columns.texts
    ]


def _fields(predictor: Predictor) -> list[str]:
    return {
        "scores": ["score"],
        "multilabel": ["labels", "probabilities"],
        "tag": ["entities" if marks_entities(predictor.labels) else "words"],
        "qa": ["answer", "start", "end", "probability"],
    }.get(predictor.model.config.task, ["label", "probability"])


def write_predictions(file: TextIOBase, suffix: str, texts: Texts, predictor: Predictor) -> None:
    """Writes the form that `suffix` names. A table keeps the input's columns, and gains more."""
    found = predictions(texts, predictor)
    if suffix in DELIMITED:
        headings = dict(texts.table.headings)
        names = {
            key: _free("predicted" if key == "label" else key, headings)
            for key in _fields(predictor)
        }
        records = (
            row.record | {name: each[key] for key, name in names.items()} for row, each in found
        )
        write_records(file, suffix, headings | {name: name for name in names.values()}, records)
    elif suffix in JSON or predictor.model.config.task:  # only a label fits a plain line
        write_records(file, suffix if suffix in JSON else ".jsonl", {}, (each for _, each in found))
    else:
        file.writelines(f"{_as_line(each)}\n" for _, each in found)


def _free(name: str, taken: dict[str, str]) -> str:
    return _free(f"new_{name}", taken) if name in taken else name


def _as_line(row: Prediction) -> str:
    if not row["label"]:
        return ""
    return f"{as_text(row['label'])}\t{row['probability']:.4f}\t{row['line']}"
