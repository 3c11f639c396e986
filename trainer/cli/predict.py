import json
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from unicoder.errors import UserError
from unicoder.trainer.base.files import atomic_output, check_output
from unicoder.trainer.formats.labelled import is_table, language_of, read_records
from unicoder.trainer.formats.tables import as_text, cell_text
from unicoder.trainer.formats.text import raw_lines
from unicoder.trainer.inference.classifier import Classifier

ROWS_AT_ONCE = 1024


class Row(NamedTuple):
    line: int
    language: str | None
    texts: list[str]


def run(arguments: Namespace) -> None:
    path = arguments.file
    check_output(arguments.out, path)
    tabular = is_table(path, arguments.columns)
    classifier = Classifier.open(arguments.model)
    wanted = 1 + classifier.model.config.paired
    rows = (
        _records(path, arguments.lang, arguments.columns)
        if tabular
        else _lines(path, arguments.lang, wanted)
    )
    with ExitStack() as stack:
        file = None
        if arguments.out:
            draft = stack.enter_context(atomic_output(arguments.out))
            file = stack.enter_context(draft.open("w", encoding="utf-8"))
        while some := list(islice(rows, ROWS_AT_ONCE)):
            if odd := [row for row in some if any(row.texts) and len(row.texts) != wanted]:
                raise UserError(
                    f"{path}, line {odd[0].line}: the model was trained on {wanted} text(s) at a "
                    "time; name them with --columns, or in plain text put a tab between a pair"
                )
            for row, prediction in zip(some, _predict(classifier, some), strict=True):
                print(_shown(row.line, prediction, arguments.json), file=file)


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


def _shown(line: int, prediction: tuple[str, float] | None, as_json: bool) -> str:
    label, probability = (prediction[0], round(prediction[1], 4)) if prediction else (None, None)
    if as_json:
        return json.dumps({"label": label, "probability": probability, "line": line})
    return f"{as_text(label)}\t{probability:.4f}\t{line}" if label else ""
