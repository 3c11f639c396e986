"""Translating a file: labelled examples, plain lines, or documents."""

import csv
import json
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import IO

from unicoder.errors import UserError
from unicoder.trainer.base.console import progress, say
from unicoder.trainer.base.files import atomic_output
from unicoder.trainer.formats.items import Item, shuffled
from unicoder.trainer.formats.labelled import IDS, LANGUAGES, language_of, read_records, to_item
from unicoder.trainer.formats.sentences import sentences
from unicoder.trainer.formats.tables import Record, as_text, cell_text
from unicoder.trainer.formats.text import lines, raw_lines
from unicoder.trainer.translation.memory import Memory

TEXTS_AT_ONCE = 512
LONGEST = 400  # characters of a sentence; a longer one is cut at spaces, and loses nothing
UNSPACED = "zh", "ja"  # put no space between sentences
_STALE = "_parse", "_tokenized"  # the endings of XNLI's columns that describe the original text


@dataclass(frozen=True)
class Translation:
    memory: Memory
    source: str
    target: str
    unchanged: set[str] = field(default_factory=set)  # for which the model gave nothing

    def texts(self, texts: Iterable[str], total: int) -> Iterator[str]:
        """In order, and a sentence at a time: given a paragraph, the models drop some of it."""
        remaining, joiner = (
            progress(texts, total, "translating"),
            " " * (self.target[:2] not in UNSPACED),
        )
        while some := [self._parts(text) for text in islice(remaining, TEXTS_AT_ONCE)]:
            found = self.memory.translate(list(chain(*some)))
            self.unchanged.update(part for part, text in found.items() if not text)
            # The original keeps the example and its place.
            yield from (joiner.join(found[part] or part for part in parts) for parts in some)

    def _parts(self, text: str) -> list[str]:
        return [
            p
            for s in sentences(text, self.source)
            for p in textwrap.wrap(s, LONGEST, break_on_hyphens=False)
        ]

    def write_lines(self, path: Path, out: Path, most: int | None) -> None:
        """A tab stays where it is."""

        def rows() -> Iterator[list[str]]:
            return (line.split("\t") for line in islice(raw_lines(path), most))

        translated = self.texts(map(cell_text, chain.from_iterable(rows())), sum(map(len, rows())))
        with atomic_output(out) as draft, draft.open("w", encoding="utf-8") as file:
            file.writelines("\t".join(islice(translated, len(row))) + "\n" for row in rows())

    def write_documents(self, path: Path, stem: Path, most: int | None) -> list[Path]:
        """Two files, a sentence a line, as CORPUS/documents holds them."""

        def originals() -> Iterator[str]:
            for line in islice(lines(path), most):
                yield from sentences(line, self.source) or [""]

        outs = document_files(stem, self.source, self.target)
        if path.resolve() in [out.resolve() for out in outs]:
            raise UserError(f"--out {stem} would overwrite {path}; choose another")
        with atomic_output(outs[0]) as first, atomic_output(outs[1]) as second:
            sides = originals(), self.texts(originals(), sum(1 for _ in originals()))
            for draft, side in zip((first, second), sides, strict=True):
                with draft.open("w", encoding="utf-8") as file:
                    file.writelines(f"{text}\n" for text in side)
        return outs

    def write_table(self, rows: list[tuple[Record, Sequence[str]]], out: Path) -> None:
        texts = [cell_text(record[name]) for record, names in rows for name in names]
        translated = self.texts(texts, len(texts))
        records = [
            {name: value for name, value in record.items() if not name.endswith(_STALE)}
            | {name: self.target for name in LANGUAGES if name in record}
            | {name: next(translated) for name in names}
            for record, names in rows
        ]
        with atomic_output(out) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            _write(records, file, out.suffix.lower())


def document_files(stem: Path, source: str, target: str) -> list[Path]:
    pair = f".{source}-{target}"
    return [
        stem.with_name(f"{stem.name.removesuffix(pair)}{pair}.{side}") for side in (source, target)
    ]


def table_rows(
    path: Path, source: str, columns: Sequence[str], most: int | None
) -> list[tuple[Record, Sequence[str]]]:
    """The records in `source`, each with an id, and with the names of its text columns.

    At `most`, they are the sample that `finetune` takes first.
    """
    skipped, groups, items = Counter[str](), dict[str, str](), list[Item]()
    rows: list[tuple[Record, Sequence[str]]] = []
    for line, record, found in read_records(path, source, columns, False, skipped):
        if language_of(record, found, f"{path}, line {line}") in (None, source):
            items.append(to_item(record, found, "", len(items) + 1, groups))
            named = not record.keys().isdisjoint(IDS)
            rows.append((record if named else {**record, "id": len(items)}, found.texts))
    if not rows:
        raise UserError(f"{path} has no examples in {source}")
    for reason, count in skipped.items():
        say(f"skipped {count:,} in {path}: {reason}")
    return [rows[row - 1] for row in sorted(item.row for item in shuffled(items)[:most])]


def _write(records: list[Record], file: IO[str], suffix: str) -> None:
    if suffix in (".jsonl", ".json"):
        file.writelines(json.dumps(record, default=str) + "\n" for record in records)
        return
    names = list(dict.fromkeys(chain(*records)))
    rows = [names, *([record.get(name, "") for name in names] for record in records)]
    cells = ([as_text(cell_text(value)) for value in row] for row in rows)
    if suffix == ".csv":
        csv.writer(file).writerows(cells)
    else:
        file.writelines("\t".join(row) + "\n" for row in cells)
