"""Search: does a query find its documents? BM25 is scored beside the model, as the baseline."""

import unicodedata
from collections.abc import Sequence
from itertools import pairwise

import regex

from unicoder.trainer.base.console import progress
from unicoder.trainer.base.scripts import UNSPACED
from unicoder.trainer.base.workers import in_chunks
from unicoder.trainer.evaluation.margin import Floats
from unicoder.trainer.evaluation.neighbours import among_blocks
from unicoder.trainer.formats.search import SearchData
from unicoder.trainer.inference.embedder import Embedder, unit_rows

DEPTH = 10
MEASURES = {"ndcg@10": "nDCG@10", "recall@1": "R@1", "recall@10": "R@10"}  # and ir-measures' names
TEXTS_AT_ONCE = 1024
PROMPTS = ("query",), ("document", "passage", "corpus")  # as `sentence-transformers` chooses them
_RUNS = regex.compile(rf"({UNSPACED.pattern}+)|((?:(?!{UNSPACED.pattern})\w)+)")
Ranking = dict[str, dict[str, float]]  # each query's best documents, with their scores


def measure(data: SearchData, ranking: Ranking) -> dict[str, float]:
    """Returns the percentages of `MEASURES`. A query that finds nothing scores 0."""
    import ir_measures

    measures = {name: ir_measures.parse_measure(theirs) for name, theirs in MEASURES.items()}
    found = ir_measures.calc_aggregate(measures.values(), data.qrels, ranking)
    return {name: 100 * found[each] for name, each in measures.items()}


def rank_by_vectors(
    embedder: Embedder, data: SearchData, layer: int | None, given: Sequence[str | None]
) -> Ranking:
    """Searches exactly, by cosine. It holds the vectors of only a few documents at a time.

    The prompts that are `given`, for queries and for documents, replace the model's own.
    """
    own = embedder.model.config.sentences if layer is None else None
    prompts = dict(own.prompts) if own else {}

    def vectors(texts: Sequence[str], side: int) -> Floats:
        usual = next((name for name in PROMPTS[side] if name in prompts), None)
        prompt = usual if given[side] is None else given[side]
        return unit_rows(embedder.embed(texts, data.languages[side], layer, prompt=prompt))

    documents = progress(data.documents.values(), len(data.documents), "searching")
    blocks = (vectors(texts, 1) for texts in in_chunks(documents, TEXTS_AT_ONCE))
    queries, depth = vectors(list(data.queries.values()), 0), min(DEPTH, len(data.documents))
    cosines, places = among_blocks(queries, blocks, depth)
    return _ranking(data, places.tolist(), cosines.tolist())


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


def _ranking(data: SearchData, places: list[list[int]], scores: list[list[float]]) -> Ranking:
    names = list(data.documents)
    return {
        query: {names[place]: score for place, score in zip(*best, strict=True)}
        for query, *best in zip(data.queries, places, scores, strict=True)
    }
