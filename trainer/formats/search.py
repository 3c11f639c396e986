"""Reads data for search: BEIR's folder, SQuAD's format, or a table of queries and documents."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import files_under
from unicoder.trainer.formats.layout import column_name
from unicoder.trainer.formats.naming import read_name, why_not_data
from unicoder.trainer.formats.questions import question_items
from unicoder.trainer.formats.squad import is_squad
from unicoder.trainer.formats.tables import (
    NoHeaderError,
    Record,
    cell_text,
    holds_records,
    open_table,
)
from unicoder.trainer.formats.text import File, Hints, opening, plain_name
from unicoder.trainer.formats.texts import Texts, open_texts

TITLES = "headline", "title"
# Each role's column is the first of these that a table has.
QUERY = "query", "question", "anchor", *TITLES
DOCUMENT = "document", "passage", "context", "article", "positive", "text", "answer"
IRRELEVANT = "0", "0.0", "-1", "-1.0", "false", "no", "irrelevant", "not relevant"
Row = tuple[str, str, str]  # an id, which may be empty; a query; and its document


@dataclass
class SearchData:
    """Texts by their ids, and each query's relevant documents with their grades."""

    languages: tuple[str | None, str | None]  # of the queries, and of the documents
    queries: dict[str, str] = field(default_factory=dict)
    documents: dict[str, str] = field(default_factory=dict)
    qrels: dict[str, dict[str, int]] = field(default_factory=dict)


def read_search_data(
    paths: Sequence[Path], languages: Sequence[str], hints: Hints, columns: Sequence[str] = ()
) -> SearchData:
    """`languages` are the queries' and the documents'. They choose among several files."""
    if languages[2:]:
        raise UserError("--langs: give the queries' language and the documents', as de,en")
    if len(columns) not in (0, 2):
        raise UserError("--columns: give the queries' column and the documents'")
    for path in (path for path in paths if not path.exists()):
        raise UserError(f"{path} does not exist")
    found = [file for path in paths for file in (files_under(path) if path.is_dir() else [path])]
    files = [hints.on(file) for file in found if not why_not_data(file)]
    asked = (languages[0], languages[-1]) if languages else (None, None)
    if any(file.parent.name == "qrels" for file in found):
        data = read_beir(files, SearchData(asked))
    else:
        data = _from_rows(files, asked, columns)
    if not data.qrels:
        raise UserError(f"{', '.join(map(str, paths))} has no query with a relevant document")
    return data


def read_beir(files: Sequence[File], data: SearchData, qrels: str = "test.tsv") -> SearchData:
    def records(name: str, *columns: str) -> Iterator[tuple[str, Record]]:
        own = [file for file in files if plain_name(file).lower() == name]
        if len(own) != 1:
            raise UserError(f"a BEIR folder needs one file named {name}, and this has {len(own)}")
        for place, record in records_with(own[0], *((column,) for column in columns)):
            yield place, {name: cell_text(value) for name, value in record.items()}

    for _, record in records("corpus.jsonl", "_id", "text"):
        data.documents[record["_id"]] = f"{record.get('title', '')} {record['text']}".strip()
    queries = {each["_id"]: each["text"] for _, each in records("queries.jsonl", "_id", "text")}
    for place, record in records(qrels, "query_id", "corpus_id", "score"):
        query, grade = record["query_id"], record["score"]
        if query not in queries:
            raise UserError(f"{place}: queries.jsonl has no query {query}; add it")
        if not grade.removeprefix("-").isdecimal():
            raise UserError(f"{place}: the score {grade[:20]!r} must be a whole number")
        data.queries[query] = queries[query]
        data.qrels.setdefault(query, {})[record["corpus_id"]] = int(grade)
    return data


def records_with(file: File, *roles: Sequence[str]) -> Iterator[tuple[str, Record]]:
    """Yields a table's records with their places. Each must have a column for each role."""
    wanted = ", and ".join(" or ".join(names) for names in roles)

    def is_complete(names: Sequence[str]) -> bool:
        return all(set(role) & set(names) for role in roles)

    try:
        table = open_table(file, is_complete)
    except NoHeaderError as error:
        raise UserError(f"{error} {wanted}; name its columns with --columns") from None
    for number, record in table.filled():
        if not is_complete(list(record)):
            raise UserError(f"{table.place(number)}: expected {wanted}")
        yield table.place(number), record


def _from_rows(
    files: Sequence[File], asked: tuple[str | None, str | None], columns: Sequence[str]
) -> SearchData:
    first, second = (_choose(files, language) for language in asked)
    named = read_name(first)
    usual = named.pair or (named.language, named.language)
    data = SearchData((asked[0] or usual[0], asked[1] or usual[1]))
    rows = translated = rows_of(second, columns)
    if first != second:
        translated = rows_of(first, columns)
        for file, own in ((first, translated), (second, rows)):
            if len({name for name, _, _ in own} - {""}) < len(own):
                raise UserError(
                    f"{file} needs a column `id`, different in each row, to say which rows of the "
                    "two languages belong together; or put queries and documents in one table"
                )
        document_of = {name: document for name, _, document in rows}
        translated = [(name, query, document_of.get(name, "")) for name, query, _ in translated]
    ids = {text: f"d{at}" for at, (_, _, text) in enumerate(rows) if text}
    data.documents = {name: text for text, name in ids.items()}
    keys: dict[tuple[str, str], str] = {}  # rows with the same id and query are one query
    for name, query, document in translated:
        if query and document:
            data.queries[key := keys.setdefault((name, query), f"q{len(keys)}")] = query
            data.qrels.setdefault(key, {})[ids[document]] = 1
    if lacking := sum(bool(query and not document) for _, query, document in translated):
        say(f"{lacking:,} queries have no document, and are left out")
    return data


def _choose(files: Sequence[File], language: str | None) -> File:
    """Returns the one file in a language, of the test split if there are several."""
    names = {file: read_name(file) for file in files}
    if len(files) == 1:
        return files[0]
    own = [file for file in files if language in (None, names[file].language)]
    for splits in (("test",), (None, "dev"), ("train",)):
        if len(chosen := [file for file in own if names[file].split in splits]) == 1:
            return chosen[0]
        if chosen:
            remedy = "give one of them" if language else "choose with --langs QUERIES,DOCUMENTS"
            raise UserError(f"--data has both {chosen[0]} and {chosen[1]}; {remedy}")
    raise UserError(f"--data has no file named for {language or 'a language'}, as test.en.csv is")


def is_relevant(record: Record, query_column: str) -> bool:
    """A `label` of 0 denies that a document answers a query. Beside a title, it is only a topic."""
    is_asked = query_column not in ("", *TITLES)
    return not (is_asked and cell_text(record.get("label")).lower() in IRRELEVANT)


def documents_in(cell: object) -> list[str]:
    """Returns a cell's document, or each of them if it has a list."""
    return [cell_text(each) for each in (cell if isinstance(cell, list) else [cell])] or [""]


def rows_of(file: File, columns: Sequence[str] = ()) -> list[Row]:
    if is_squad(opening(file)):
        items, _ = question_items(file)
        say(f"{file}: each question is a query, and its passage the document")
        # An unanswerable question has no relevant passage.
        return [(i.id, i.first * (i.label != "[]"), cell_text(i.second)) for i in items]
    rows = list[Row]()
    roles: list[Sequence[str]] = [(column_name(name),) for name in columns] or [QUERY, DOCUMENT]
    for _, record in records_with(file, *roles):
        query, document = (next(n for n in role if n in record) for role in roles)
        if not rows:
            say(f"{file}: the column {query} is the query, and {document} its document")
        name, asked = cell_text(record.get("id")), cell_text(record[query])
        rows += (
            (name, asked * is_relevant(record, query), d) for d in documents_in(record[document])
        )
    return rows


def open_side(
    path: Path, lang: str | None, chosen: str, usual: Sequence[str], hints: Hints
) -> Texts:
    """Opens queries or documents, by the `chosen` column, the first `usual` one, or its lines."""
    if holds_records(file := hints.on(path)):
        for name in [chosen] if chosen else [key for key in (*usual, "text") if key != "title"]:
            with suppress(NoHeaderError):
                return open_texts(path, lang, [name], hints)
    return open_texts(path, lang, [chosen] if chosen and holds_records(file) else [], hints)
