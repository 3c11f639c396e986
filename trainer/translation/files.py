"""Translating a file: labelled examples, plain lines, or documents."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.base.console import progress
from unicoder.trainer.base.languages import base_language, closest
from unicoder.trainer.formats.columns import LANGUAGES
from unicoder.trainer.formats.items import Item, shuffled
from unicoder.trainer.formats.labelled import IDS, language_of, to_item
from unicoder.trainer.formats.output import write_records
from unicoder.trainer.formats.sentences import sentences
from unicoder.trainer.formats.tables import Record, cell_text
from unicoder.trainer.formats.text import File
from unicoder.trainer.formats.texts import Texts, text_lines
from unicoder.trainer.translation.memory import Memory

Rows = list[tuple[Record, Sequence[str]]]  # each record with the names of its text columns
TEXTS_AT_ONCE = 512
LONGEST = 400  # characters of a sentence; a longer one is cut at spaces, and loses nothing
UNSPACED = "zh", "ja", "yue", "wuu", "lzh"  # put no space between sentences
_STALE = "_parse", "_tokenized"  # the endings of XNLI's columns that describe the original text


@dataclass(frozen=True)
class Translation:
    """Writes a file's translation from `source` into `target`."""

    memory: Memory
    source: str
    target: str
    unchanged: set[str] = field(default_factory=set)  # for which the model gave nothing

    def texts(self, texts: Iterable[str], total: int) -> Iterator[str]:
        """Yields each text's translation, made by sentences, as models drop parts of paragraphs."""
        remaining = progress(texts, total, "translating")
        joiner = "" if base_language(self.target) in UNSPACED else " "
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

    def write_lines(self, path: File, out: Path, most: int | None) -> None:
        """Writes a line for each line. A tab stays where it is."""

        def rows() -> Iterator[list[str]]:
            return (line.split("\t") for line in islice(text_lines(path), most))

        translated = self.texts(map(cell_text, chain.from_iterable(rows())), sum(map(len, rows())))
        with out.open("w", encoding="utf-8") as file:
            file.writelines("\t".join(islice(translated, len(row))) + "\n" for row in rows())

    def write_documents(self, given: Texts, outs: Sequence[Path], most: int | None) -> None:
        """Writes two files with a sentence on each line, as CORPUS/documents holds them."""

        def originals() -> Iterator[str]:
            for line in map(cell_text, islice(given.paragraphs(), most)):
                yield from sentences(line, self.source) or [""]

        sides = originals(), self.texts(originals(), sum(1 for _ in originals()))
        for out, side in zip(outs, sides, strict=True):
            with out.open("w", encoding="utf-8") as file:
                file.writelines(f"{text}\n" for text in side)

    def write_table(self, rows: Rows, out: Path, suffix: str, headings: Mapping[str, str]) -> None:
        """Writes the records with their texts translated, under the input's own `headings`."""
        texts = [cell_text(record[name]) for record, names in rows for name in names]
        translated = self.texts(texts, len(texts))
        records = [
            {name: value for name, value in record.items() if not name.endswith(_STALE)}
            | {name: self.target for name in LANGUAGES if name in record}
            | {name: next(translated) for name in names}
            for record, names in rows
        ]
        written = {name: headings.get(name) or name for name in chain(*records)}
        with out.open("w", encoding="utf-8", newline="") as file:
            write_records(file, suffix, written, records)


def document_files(stem: Path, source: str, target: str) -> list[Path]:
    pair = f".{source}-{target}"
    return [
        stem.with_name(f"{stem.name.removesuffix(pair)}{pair}.{side}") for side in (source, target)
    ]


def rows_in(texts: Texts, source: str, most: int | None) -> Rows:
    """The records in the language `source`, each with an id.

    At `most`, they are the sample that `finetune` takes first, or of plain text the first lines.
    """
    if texts.are_lines:
        return [(text.record, text.columns.texts) for text in islice(texts, most)]
    groups, items, rows = dict[str, str](), list[Item](), Rows()
    for number, _, _, record, found in texts:
        language = language_of(record, found, texts.table.place(number))
        if not language or closest(source, [language]):
            items.append(to_item(record, found, "", len(items) + 1, groups))
            named = not record.keys().isdisjoint(IDS)
            rows.append((record if named else {**record, "id": len(items)}, found.texts))
    if not rows:
        raise UserError(f"{texts.table.file} has no examples in {source}")
    return [rows[row - 1] for row in sorted(item.row for item in shuffled(items)[:most])]
