"""Reads queries with their documents for fine-tuning, and makes queries where there are none."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from unicoder.trainer.formats.columns import LANGUAGES
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labelled import part_of
from unicoder.trainer.formats.labelled_sets import Contents, Request
from unicoder.trainer.formats.layout import column_name
from unicoder.trainer.formats.listing import Reading
from unicoder.trainer.formats.naming import Named
from unicoder.trainer.formats.search import (
    DOCUMENT,
    QUERY,
    TITLES,
    SearchData,
    documents_in,
    is_relevant,
    read_beir,
    records_with,
    rows_of,
)
from unicoder.trainer.formats.sentences import sentences
from unicoder.trainer.formats.squad import is_squad
from unicoder.trainer.formats.tables import Record, cell_text, holds_records
from unicoder.trainer.formats.text import File, ambiguous, hints_of, opening, plain_name
from unicoder.trainer.formats.texts import text_lines

BEIR_FILES = "corpus.jsonl", "queries.jsonl"
MADE_QUERIES = 3  # the most that are made from one document


class Pair(NamedTuple):
    id: str  # which may be empty
    query: str
    document: str
    group: str  # pairs that share it stay in one split
    grade: int = 1
    part: tuple[str | None, str] = (None, "")  # the language and the split, if its record says


def read_search_file(file: File, named: Named, request: Request) -> Contents:
    """Reads BEIR's qrels, SQuAD's format, a table of queries and documents, or documents alone."""
    contents = Contents(Reading([str(file)], "queries and documents", "", {}))
    pairs: Iterable[Pair]
    if Path(str(file)).parent.name == "qrels":
        pairs = _judged_pairs(file, contents)
    elif is_squad(opening(file)):
        contents.to_translate = ".json", ()
        pairs = (Pair(name, query, document, document) for name, query, document in rows_of(file))
    else:
        pairs = _table_pairs(file, named.language or request.source, request, contents)
    rows, groups, kept = Counter[str | None](), dict[str, str](), list[tuple[Pair, int]]()
    grades: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)  # of a query's documents
    ids: dict[tuple[str | None, str], str] = {}  # a query that has none takes its first row's
    for pair in pairs:
        rows[language := pair.part[0]] += 1
        if pair.query and pair.document and pair.grade > 0:
            pair = pair._replace(
                id=pair.id or ids.setdefault((language, pair.query), str(rows[language]))
            )
            kept.append((pair, rows[language]))
            grades[pair.id, pair.query][pair.document] = pair.grade
        else:
            contents.skipped["no query, or no relevant document"] += 1
    for pair, row in kept:
        own_first = sorted(grades[pair.id, pair.query].values(), key=lambda own: own != pair.grade)
        label = " ".join(map(str, own_first))
        group = groups.get(pair.query) or groups.get(pair.group) or pair.id
        groups.setdefault(pair.group, groups.setdefault(pair.query, group))
        contents.parts[pair.part].append(
            Item(pair.query, pair.document, label, pair.id, row, group)
        )
    for pair, _ in kept[:1]:
        contents.reading.sample = {"query": pair.query, "document": pair.document}
    return contents


def _judged_pairs(qrels: File, contents: Contents) -> Iterator[Pair]:
    beside = (path for path in Path(str(qrels)).parents[1].iterdir() if path.is_file())
    data = read_beir([qrels, *beside], SearchData((None, None)), plain_name(qrels).lower())
    contents.documents = list(filter(None, data.documents.values()))
    for name, grades in data.qrels.items():
        for key, grade in grades.items():
            yield Pair(name, data.queries[name], data.documents.get(key, ""), name, grade)


def _table_pairs(file: File, language: str, request: Request, contents: Contents) -> Iterator[Pair]:
    """Yields each row's pair, or the pairs that are made from a document that has no query."""
    chosen: list[Sequence[str]] = [(column_name(name),) for name in request.columns]
    *queries, documents = chosen or (QUERY, DOCUMENT)
    has_tabs = (
        "\t" in opening(file).partition("\n")[0].strip() and hints_of(file).separator != "none"
    )
    if not (holds_records(file) or chosen or has_tabs):
        for line in map(cell_text, text_lines(file)):
            yield from _made_pairs(Pair("", "", line, line), language, contents)
        return
    for place, record in records_with(file, *(chosen or [documents])):
        query_key = next((key for role in queries for key in role if key in record), "")
        document_key = next(key for key in documents if key in record)
        if not (query_key or chosen):
            _check_no_queries(file, record, document_key)
        name, query = cell_text(record.get("id")), cell_text(record.get(query_key))
        grade = int(is_relevant(record, query_key))
        for document in documents_in(record[document_key]):
            pair = Pair(name, query, document, document, grade, part_of(record, place))
            if query or query_key not in ("", *TITLES):
                contents.to_translate = ".tsv", (query_key, document_key)
                yield pair
            else:
                yield from _made_pairs(pair, pair.part[0] or language, contents)


def _check_no_queries(file: File, record: Record, documents: str) -> None:
    """Asks before it makes queries for a table that may have its own, under another name."""
    for name in sorted(record.keys() - {documents, "split", *LANGUAGES}):
        if not name.endswith("id") and any(map(str.isalpha, cell := cell_text(record[name]))):
            both, alone = f"--columns {name},{documents}", f"--columns {documents}"
            document = cell_text(record[documents])
            raise ambiguous(file, {both: [cell, document], alone: document})


def _made_pairs(pair: Pair, language: str, contents: Contents) -> Iterator[Pair]:
    """Makes some sentences the queries for the rest of their document: the inverse cloze task.

    They share one rest. If each had its own, the others' would hold it, and be its negatives.
    """
    contents.reading.form = "documents, whose own sentences are the queries where they have none"
    parts = sentences(pair.document, language)
    step = max(3, -(-len(parts) // MADE_QUERIES))  # so that most of the document is left
    rest = " ".join(part for at, part in enumerate(parts) if at % step)
    for query in parts[::step]:
        yield pair._replace(query=query, document=rest)
