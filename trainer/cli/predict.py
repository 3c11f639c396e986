import json
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

from unicoder.trainer.classifier import Classifier
from unicoder.trainer.files import check_output, whole
from unicoder.trainer.finetune.labelled import is_table, language_of, read_records
from unicoder.trainer.tables import as_text, cell_text
from unicoder.trainer.text import raw_lines

ROWS_AT_ONCE = 1024
Row = tuple[str | None, list[str]]  # its language, and its text or two


def run(arguments: Namespace) -> None:
    check_output(arguments.out, arguments.file)
    rows = _rows(arguments.file, arguments.lang, arguments.columns)
    rows = chain(list(islice(rows, 1)), rows)  # a bad file need not wait for the model
    classifier = Classifier.open(arguments.model)
    with ExitStack() as stack:
        file = None
        if arguments.out:
            file = stack.enter_context(
                stack.enter_context(whole(arguments.out)).open("w", encoding="utf-8")
            )
        while some := list(islice(rows, ROWS_AT_ONCE)):
            found: dict[int, tuple[str, float]] = {}
            for language in dict.fromkeys(language for language, _ in some):
                places = [
                    at for at, (own, texts) in enumerate(some) if own == language and any(texts)
                ]
                labels = classifier.predict([some[at][1] for at in places], language)
                found |= dict(zip(places, labels, strict=True))
            for at in range(len(some)):
                print(_line(found.get(at), arguments.json), file=file)


def _rows(path: Path, lang: str | None, columns: list[str]) -> Iterator[Row]:
    if not is_table(path, columns):
        yield from ((lang, list(map(cell_text, line.split("\t", 1)))) for line in raw_lines(path))
        return
    for line, record, found in read_records(path, lang or "en", columns, False, Counter()):
        language = lang or language_of(record, f"{path}, line {line}")
        yield language, [cell_text(record[name]) for name in found.texts]


def _line(prediction: tuple[str, float] | None, as_json: bool) -> str:
    if prediction is None:
        return json.dumps({"label": None, "probability": None}) if as_json else ""
    label, probability = prediction
    if as_json:
        return json.dumps({"label": label, "probability": round(probability, 4)})
    return f"{as_text(label)}\t{probability:.4f}"
