"""Search: does a query find its documents? BM25 is scored beside the model, as the baseline."""

import tempfile
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import regex

from unicoder.trainer.base.console import progress
from unicoder.trainer.base.scripts import UNSPACED
from unicoder.trainer.base.workers import in_bounded_chunks, in_chunks
from unicoder.trainer.evaluation.margin import Floats
from unicoder.trainer.evaluation.neighbours import exactly, nearest
from unicoder.trainer.formats.search import SearchData
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.inference.passages import DOCUMENT, QUERY, SearchTokenizer

DEPTH = 10
MEASURES = {"ndcg@10": "nDCG@10", "recall@1": "R@1", "recall@10": "R@10"}  # and ir-measures' names
TEXTS_AT_ONCE = 1024
_RUNS = regex.compile(rf"({UNSPACED.pattern}+)|((?:(?!{UNSPACED.pattern})\w)+)")
Ranking = dict[str, dict[str, float]]  # each query's best documents, with their scores


def measure(data: SearchData, ranking: Ranking) -> dict[str, float]:
    """Returns the percentages of `MEASURES`. A query that finds nothing scores 0."""
    import ir_measures

    measures = {name: ir_measures.parse_measure(theirs) for name, theirs in MEASURES.items()}
    found = ir_measures.calc_aggregate(measures.values(), data.qrels, ranking)
    return {name: 100 * found[each] for name, each in measures.items()}


class Hit(NamedTuple):
    document: int
    score: float  # the cosine of its best passage
    passage: int  # which of its passages that is


class Index:
    """The vectors of some documents' passages. They lie in a temporary file."""

    def __init__(self, model: Embedder, ids: SearchTokenizer, documents: Iterable[str]) -> None:
        self._model, self._ids, counts = model, ids, list[int]()
        with tempfile.TemporaryFile() as file:
            for texts in in_bounded_chunks(documents, TEXTS_AT_ONCE, len):
                passages = list(ids.passages(texts))
                counts += map(len, passages)
                file.write(ids.embed(model, chain(*passages), DOCUMENT).tobytes())
            file.flush()
            self.vectors = np.memmap(file, np.float32, "r").reshape(sum(counts), -1)
        self.starts = np.cumsum([0, *counts])  # each document's first row, and then the end
        self._owners = np.arange(len(counts)).repeat(counts)

    def embed(self, queries: Sequence[str]) -> Floats:
        chunks = map(self._ids.queries, in_chunks(queries, TEXTS_AT_ONCE))
        return np.concatenate([self._ids.embed(self._model, ids, QUERY) for ids in chunks])

    def search(self, queries: Floats, top: int, exact: bool = True) -> list[list[Hit]]:
        """Returns each query's best documents. Unless `exact`, a large search is approximate."""
        found: list[list[Hit]] = [[] for _ in queries]
        top, rows = min(top, len(self.starts) - 1), len(self.vectors)
        waiting, depth = list(range(len(queries))), min(2 * top, rows)
        while waiting:  # one document may have many of the best passages, so look further
            best = (exactly if exact else nearest)(queries[waiting], self.vectors, depth)
            for query, scores, own in zip(waiting, *best, strict=True):
                firsts = np.sort(np.unique(self._owners[own], return_index=True)[1])[:top]
                found[query] = [self._hit(own[at], scores[at]) for at in firsts]
            waiting = [query for query in waiting if len(found[query]) < top and depth < rows]
            depth = min(4 * depth, rows)
        return found

    def _hit(self, row: int, score: float) -> Hit:
        document = int(self._owners[row])
        return Hit(document, float(score), int(row - self.starts[document]))


def rank_by_vectors(
    model: Embedder, data: SearchData, layer: int | None, prompts: Sequence[str | None]
) -> Ranking:
    """Searches exactly. The `prompts`, for queries and for documents, replace the model's own."""
    own = model.vector_layer(layer)
    ids = SearchTokenizer(model.model.config, model.tokenizer, data.languages, own, prompts)
    index = Index(model, ids, progress(data.documents.values(), len(data.documents), "indexing"))
    found = index.search(index.embed(list(data.queries.values())), DEPTH)
    places, scores = ([[hit[field] for hit in hits] for hits in found] for field in (0, 1))
    return _ranking(data, places, scores)


def rank_by_bm25(data: SearchData) -> Ranking:
    """Ranks by Lucene's BM25, with no stemming. A document that shares no term is not found."""
    import bm25s

    index = bm25s.BM25()
    index.index([terms(text) or [" "] for text in data.documents.values()], show_progress=False)
    queries = [terms(text) for text in data.queries.values()]
    places, scores = index.retrieve(queries, k=min(DEPTH, len(data.documents)), show_progress=False)
    return {
        query: {document: score for document, score in found.items() if score > 0}
        for query, found in _ranking(data, places.tolist(), scores.tolist()).items()
    }


def terms(text: str) -> list[str]:
    """Returns a text's words; and in a script without spaces, its characters and their pairs."""
    found: list[str] = []
    for unspaced, word in _RUNS.findall(unicodedata.normalize("NFKC", text).casefold()):
        found += [word] if word else [*unspaced, *map("".join, pairwise(unspaced))]
    return found


def _ranking(data: SearchData, places: list[list[Any]], scores: list[list[float]]) -> Ranking:
    names = list(data.documents)
    return {
        query: {names[place]: score for place, score in zip(*best, strict=True)}
        for query, *best in zip(data.queries, places, scores, strict=True)
    }
