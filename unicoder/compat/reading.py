"""The readers that release 0.1.0 had, in terms of today's."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from unicoder.trainer.evaluation.alignment import word_links
from unicoder.trainer.formats.columns import pair_table, paragraphs_in, text_table
from unicoder.trainer.formats.items import Item, TaskName
from unicoder.trainer.formats.labelled import Columns, Examples, items_in
from unicoder.trainer.formats.naming import read_name
from unicoder.trainer.formats.tables import Record, open_table
from unicoder.trainer.formats.text import File
from unicoder.trainer.formats.texts import open_texts
from unicoder.trainer.formats.word_links import Gold, Links
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.translation.files import Rows, rows_in


class Row(NamedTuple):
    line: int
    language: str | None
    texts: list[str]


def pair_in(text: str) -> tuple[str, str] | None:
    return read_name(Path(text, "file")).pair


def pair_named(file: File) -> tuple[str, str] | None:
    return read_name(file).pair


def language_named(file: File) -> str | None:
    return read_name(file).language


def records(
    path: File, is_header: Callable[[list[str]], bool], unheaded: Sequence[str] = ()
) -> Iterator[tuple[int, Record]]:
    table = open_table(path, is_header, len(unheaded))
    return iter(table if table.has_header else table.with_headings(unheaded))


def text_records(file: File) -> Iterator[tuple[int, list[str], bool]]:
    table, names = text_table(file)
    for number, record in table:
        yield number, paragraphs_in(record, names, table.place(number)), "revid" in record


def pair_records(file: File) -> Iterator[tuple[int, dict[str, str]]]:
    return iter(pair_table(file))


def read_records(
    path: File, lang: str, chosen: Sequence[str], labelled: bool, skipped: Counter[str]
) -> Iterator[tuple[int, Record, Columns]]:
    return iter(Examples(path, lang, chosen, labelled, skipped))


def read_items(
    path: File, task: TaskName, lang: str, chosen: Sequence[str], skipped: Counter[str]
) -> dict[tuple[str | None, str], list[Item]]:
    found = items_in(Examples(path, lang, chosen, True, skipped), task, skipped)
    skipped.update("no label" for items in found.values() for item in items if not item.label)
    labelled = {part: [item for item in items if item.label] for part, items in found.items()}
    return {part: items for part, items in labelled.items() if items}


def table_rows(path: Path, source: str, columns: Sequence[str], most: int | None) -> Rows:
    return rows_in(open_texts(path, source, columns), source, most)


def align(
    embedder: Embedder, gold: Sequence[Gold], languages: Sequence[str], layers: Sequence[int]
) -> list[list[Links]]:
    return word_links(embedder, [pair.words for pair in gold], languages, layers, "nearest")
