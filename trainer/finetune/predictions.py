"""Labels the lines or records of a file with a fine-tuned model."""

import json
from collections.abc import Iterable, Iterator, Sequence
from io import TextIOBase
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.workers import in_bounded_chunks
from unicoder.trainer.formats.output import DELIMITED, JSON, write_records
from unicoder.trainer.formats.tables import as_text, valid_text
from unicoder.trainer.formats.texts import Text, Texts, by_language
from unicoder.trainer.inference.batching import Inference
from unicoder.trainer.inference.shared_work import Arrays, SharedWork, Summary
from unicoder.trainer.tasks import task_of
from unicoder.trainer.tasks.task import Prediction

ROWS_AT_ONCE = 1024
Row = tuple[int, str | None, list[str]]  # its number, its language and its texts


class FilePredictor:
    def __init__(self, texts: Texts, model: Inference) -> None:
        self.texts, self.model, self.task = texts, model, task_of(model.model.config)

    def chunks(self) -> Iterator[list[Row]]:
        rows = map(self._checked, self.texts)
        return in_bounded_chunks(rows, ROWS_AT_ONCE, lambda row: sum(map(len, row[2])))

    def _checked(self, row: Text) -> Row:
        paired = self.model.model.config.paired
        wanted = [1, 2] if paired is None else [1 + paired]
        if not any(row.texts):
            return row.number, row.language, []
        if len(row.texts) not in wanted:
            raise UserError(
                f"{self.texts.table.place(row.number)}: the model was trained on {wanted[-1]} "
                "text(s) at a time; name them with --columns, or in plain text part a pair by a tab"
            )
        # Offsets must count the characters as they were written, with all their white space.
        written = [valid_text(str(row.record[name] or "")) for name in row.columns.texts]
        return row.number, row.language, written if self.task.marks_text else row.texts

    def predict(self, rows: Sequence[Row]) -> list[Prediction]:
        """Returns a prediction for each row, which for a blank one has only empty fields."""
        found: dict[int, Prediction] = {}
        for language, places in by_language(language for _, language, _ in rows).items():
            if own := {at: texts for at in places if (texts := rows[at][2])}:
                made = self.task.predict(self.model, list(own.values()), language)
                found |= dict(zip(own, made, strict=True))
        blank = dict.fromkeys(self.task.fields)
        return [found.get(at, blank) | {"line": number} for at, (number, *_) in enumerate(rows)]

    def predictions(self) -> Iterator[Prediction]:
        return self._finished(each for rows in self.chunks() for each in self.predict(rows))

    def write_file(self, work: SharedWork, key: object, suffix: str) -> None:
        """Predicts and writes the output of `work`, together with any other ranks."""

        def compute(chunks: Iterable[list[Row]]) -> Iterator[Arrays]:
            return ({"json": json.dumps(self.predict(rows))} for rows in chunks)

        def fill(results: Iterable[Arrays], draft: Path) -> Summary:
            found = (each for result in results for each in json.loads(str(result["json"])))
            with draft.open("w", encoding="utf-8", newline="") as file:
                self.write(file, suffix, self._finished(found))
            return {}

        work.stream("predicting", key, self.chunks(), compute, fill)

    def _finished(self, found: Iterable[Prediction]) -> Iterator[Prediction]:
        """Adds each record's id, by which scoring scripts match it, and counts the long texts."""
        count = 0
        for row, each in zip(self.texts, found, strict=True):
            count += "windows" in each
            yield each | {"id": row.record["id"]} if "id" in row.record else each
        if count:
            say(f"{count:,} long text(s) were read in windows")

    def write(self, file: TextIOBase, suffix: str, found: Iterable[Prediction]) -> None:
        """Writes the form that `suffix` names. A table keeps the input's columns too."""
        if suffix in DELIMITED:
            headings = dict(self.texts.table.headings)
            fields = self.task.fields
            names = {key: _free("predicted" if key == "label" else key, headings) for key in fields}
            records = (
                row.record | {name: each[key] for key, name in names.items()}
                for row, each in zip(self.texts, found, strict=True)
            )
            headings |= {name: name for name in names.values()}
            write_records(file, suffix, headings, records)
        elif suffix in JSON or not self.task.one_class:  # only a class fits a plain line
            write_records(file, suffix if suffix in JSON else ".jsonl", {}, found)
        else:
            file.writelines(f"{_as_line(each)}\n" for each in found)


def _free(name: str, taken: dict[str, str]) -> str:
    return _free(f"new_{name}", taken) if name in taken else name


def _as_line(row: Prediction) -> str:
    if not row["label"]:
        return ""
    return f"{as_text(row['label'])}\t{row['probability']:.4f}\t{row['line']}"
