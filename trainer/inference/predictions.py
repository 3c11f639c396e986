"""Labelling the lines or records of a file."""

import json
from collections.abc import Iterable, Iterator, Sequence
from io import TextIOBase

import numpy as np
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.workers import in_bounded_chunks
from unicoder.trainer.formats.items import IN_THE_TEXT
from unicoder.trainer.formats.output import DELIMITED, JSON, write_records
from unicoder.trainer.formats.tables import as_text, valid_text
from unicoder.trainer.formats.tag_schemes import marks_entities
from unicoder.trainer.formats.texts import Text, Texts, by_language
from unicoder.trainer.inference.predictor import Prediction, Predictor
from unicoder.trainer.inference.shared_work import SharedWork

ROWS_AT_ONCE = 1024
Row = tuple[int, str | None, list[str]]  # its number, its language and its texts


def chunks_of(texts: Texts, predictor: Predictor) -> Iterator[list[Row]]:
    """Yields the lines or records in chunks, checked, and ready for `predict_chunk`."""
    paired = predictor.model.config.paired
    wanted = [1, 2] if paired is None else [1 + paired]

    def checked(row: Text) -> Row:
        if any(row.texts) and len(row.texts) not in wanted:
            raise UserError(
                f"{texts.table.place(row.number)}: the model was trained on {wanted[-1]} text(s) "
                "at a time; name them with --columns, or in plain text put a tab between a pair"
            )
        return row.number, row.language, _texts_of(row, predictor) if any(row.texts) else []

    return in_bounded_chunks(map(checked, texts), ROWS_AT_ONCE, lambda row: sum(map(len, row[2])))


def predict_chunk(rows: Sequence[Row], predictor: Predictor) -> list[Prediction]:
    """Returns a prediction for each row, which for a blank one has only empty fields."""
    found: dict[int, Prediction] = {}
    for language, places in by_language(language for _, language, _ in rows).items():
        if own := {at: texts for at in places if (texts := rows[at][2])}:
            made = predictor.predictions(list(own.values()), language)
            found |= dict(zip(own, made, strict=True))
    blank = dict.fromkeys(_fields(predictor))
    return [found.get(at, blank) | {"line": number} for at, (number, *_) in enumerate(rows)]


def predictions(texts: Texts, predictor: Predictor) -> Iterator[Prediction]:
    chunks = chunks_of(texts, predictor)
    return counting_long_texts(each for rows in chunks for each in predict_chunk(rows, predictor))


def shared_predictions(
    texts: Texts, predictor: Predictor, work: SharedWork, terms: object
) -> Iterator[Prediction]:
    """As `predictions`, but all are made at once, together with any other processes."""

    def compute(rows: list[Row]) -> NDArray[np.uint8]:
        return np.frombuffer(json.dumps(predict_chunk(rows, predictor)).encode(), np.uint8)

    made = work.map("predicting", terms, compute, work.spool(terms, chunks_of(texts, predictor)))
    return counting_long_texts(each for p in made for each in json.loads(np.load(p).tobytes()))


def counting_long_texts(found: Iterable[Prediction]) -> Iterator[Prediction]:
    count = 0
    for each in found:
        count += "windows" in each
        yield each
    if count:
        say(f"{count:,} long text(s) were read in windows")


def _texts_of(row: Text, predictor: Predictor) -> list[str]:
    """Offsets must count the characters as they were written, with all their white space."""
    if predictor.model.config.task not in IN_THE_TEXT:
        return row.texts
    return [valid_text(str(row.record[name] or "")) for name in row.columns.texts]


def _fields(predictor: Predictor) -> list[str]:
    return {
        "scores": ["score"],
        "multilabel": ["labels", "probabilities"],
        "tag": ["entities" if marks_entities(predictor.labels) else "words"],
        "qa": ["answer", "start", "end", "probability"],
    }.get(predictor.model.config.task, ["label", "probability"])


def write_predictions(
    file: TextIOBase, suffix: str, texts: Texts, predictor: Predictor, found: Iterable[Prediction]
) -> None:
    """Writes the form that `suffix` names. A table keeps the input's columns, and gains more."""
    task = predictor.model.config.task
    if suffix in DELIMITED:
        headings = dict(texts.table.headings)
        names = {
            key: _free("predicted" if key == "label" else key, headings)
            for key in _fields(predictor)
        }
        records = (
            row.record | {name: each[key] for key, name in names.items()}
            for row, each in zip(texts, found, strict=True)
        )
        headings |= {name: name for name in names.values()}
        write_records(file, suffix, headings, records, task in IN_THE_TEXT)
    elif suffix in JSON or task:  # only a label fits a plain line
        if task == "qa":  # the published scoring scripts match answers by their ids
            found = (
                each | {key: row.record[key] for key in row.record.keys() & {"id"}}
                for row, each in zip(texts, found, strict=True)
            )
        write_records(file, suffix if suffix in JSON else ".jsonl", {}, found)
    else:
        file.writelines(f"{_as_line(each)}\n" for each in found)


def _free(name: str, taken: dict[str, str]) -> str:
    return _free(f"new_{name}", taken) if name in taken else name


def _as_line(row: Prediction) -> str:
    if not row["label"]:
        return ""
    return f"{as_text(row['label'])}\t{row['probability']:.4f}\t{row['line']}"
