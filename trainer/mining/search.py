"""`unicoder search`: writes the best documents for each query."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from unicoder.errors import UserError
from unicoder.trainer.base.console import progress, say
from unicoder.trainer.base.outputs import OutputFile
from unicoder.trainer.evaluation.search import Index
from unicoder.trainer.formats.output import DELIMITED, JSON, write_records
from unicoder.trainer.formats.tables import Record, cell_text
from unicoder.trainer.formats.texts import Texts
from unicoder.trainer.inference.lazy_model import LazyModel
from unicoder.trainer.inference.passages import DOCUMENT, QUERY, SearchTokenizer

COLUMNS = "query_id", "rank", "score", "document_id", "query", "passage"
IDS = {
    QUERY: ("qid", "query_id", "id", "_id", "1"),  # a table with no header numbers its columns
    DOCUMENT: ("docid", "doc_id", "document_id", "pid", "id", "_id", "1"),
}


class Entry(NamedTuple):
    id: str  # from its file, or else its line's number
    text: str


def search(
    files: Sequence[Texts],
    model: LazyModel,
    prompts: Sequence[str | None],
    top: int,
    out: OutputFile,
) -> dict[str, Any]:
    """`files` has the queries and the documents. The output is a table, or else a TREC run."""
    suffix = out.path.suffix.lower()
    is_trec = suffix not in (*DELIMITED, *JSON)
    with out.writing() as draft, draft.open("w", encoding="utf-8", newline="") as file:
        languages = [_language(files[side], side, model) for side in (QUERY, DOCUMENT)]
        queries, documents = (_entries(files[side], side, is_trec) for side in (QUERY, DOCUMENT))
        embedder = model.embedder
        layer = embedder.vector_layer(model.layer)
        ids = SearchTokenizer(model.saved.config, embedder.tokenizer, languages, layer, prompts)
        texts = progress((each.text for each in documents), len(documents), "indexing")
        index = Index(embedder, ids, texts)
        found = index.search(index.embed([each.text for each in queries]), top, exact=False)

        @cache  # as a long document may be found for many queries
        def passages(number: int) -> list[str]:
            text, count = documents[number].text, index.starts[number + 1] - index.starts[number]
            _, spans = embedder.tokenizer.locate(text, languages[DOCUMENT])
            starts = [own[0, 0] if len(own) else len(text) for own in np.array_split(spans, count)]
            return [text[a:b].strip() for a, b in pairwise([0, *starts[1:], len(text)])]

        def records() -> Iterator[Record]:
            for query, hits in zip(queries, found, strict=True):
                for rank, (number, score, passage) in enumerate(hits, 1):
                    name, text = documents[number]
                    if not is_trec and index.starts[number + 1] - index.starts[number] > 1:
                        text = passages(number)[passage]
                    values = query.id, rank, round(score, 7), name, query.text, text
                    yield dict(zip(COLUMNS, values, strict=True))

        if is_trec:
            line = "{query_id} Q0 {document_id} {rank} {score} unicoder\n"
            file.writelines(map(line.format_map, records()))
        else:
            write_records(file, suffix, {name: name for name in COLUMNS}, records())
    say(
        f"wrote the best of {len(documents):,} documents for {len(queries):,} queries to {out.path}"
    )
    return {"queries": len(queries), "documents": len(documents), "passages": len(index.vectors)}


def _language(texts: Texts, side: int, model: LazyModel) -> str | None:
    """Checks a file before any work, and returns its language if the model needs to know it."""
    used = IDS[side] if side == QUERY else (*IDS[side], "title")
    languages = [language for language in texts.survey(say, used) if language]
    model.check_texts(texts)
    if languages[1:] and model.saved.config.language_embeddings:
        raise UserError(f"this model takes one language a file, and {texts.table.file} has more")
    return languages[0] if len(languages) == 1 else None


def _entries(texts: Texts, side: int, is_trec: bool) -> list[Entry]:
    """Returns the records that have a text. As in BEIR, a title goes before its document."""
    entries, seen = [], set[str]()
    for row in texts:
        others = row.record.keys() - row.columns.texts
        key = next((key for key in IDS[side] if key in others), None)
        name = cell_text(row.record[key]) if key else str(row.number)
        has_title = side == DOCUMENT and "title" not in row.columns.texts
        title = cell_text(row.record.get("title")) if has_title else ""
        if not (text := " ".join(filter(None, [title, *row.texts]))):
            continue
        if is_trec and (len(name.split()) != 1 or name in seen):
            raise UserError(
                f"{texts.table.place(row.number)}: a TREC run needs ids that differ and have no "
                f"space, unlike {name!r}; correct it, or end --out in .tsv"
            )
        seen.add(name)
        entries.append(Entry(name, text))
    if not entries:
        raise UserError(f"{texts.table.file} has no text")
    return entries
