"""`unicoder evaluate`."""

from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal, Unpack

from unicoder.api.command import Result, command
from unicoder.api.options import (
    AlignmentMethod,
    Count,
    Names,
    Paths,
    Reading,
    languages_in,
    names_in,
    paths_in,
)
from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.settings.run import Word

ByLanguage = dict[str, float]


@command
def evaluate(
    benchmark: Annotated[
        Literal["retrieval", "alignment", "search"], "retrieval, alignment or search"
    ],
    *,
    model: Annotated[Paths, "one or more runs, model folders or hub names"],
    data: Annotated[Paths, "pairs or prepared data; gold alignments; or queries and documents"],
    layer: Annotated[int | Literal["all"] | None, Word, "the layer to score, or `all`"] = None,
    max_pairs: Annotated[Count | None, "use only each language's first N pairs"] = None,
    langs: Annotated[Names, "the languages of the two sides, or of queries and documents"] = (),
    method: AlignmentMethod = "nearest",
    skip_untrained: Annotated[bool, "skip retrieval's baseline with random weights"] = False,
    columns: Annotated[Names, "for search, the queries' column and the documents'"] = (),
    query_prompt: Annotated[str | None, "a prefix for each search query"] = None,
    document_prompt: Annotated[str | None, "a prefix for each searched document"] = None,
    **reading: Unpack[Reading],
) -> Result:
    """Scores a model, or several side by side.

    Retrieval gives the accuracy of finding each sentence's translation, beside that of the same
    model untrained, as shared names and digits lift that well above chance. Alignment gives the
    word alignment error rate. Search gives nDCG@10 and recall, beside BM25's; its data is a BEIR
    folder, files in SQuAD's format, or a table of queries and documents.
    """
    from unicoder.trainer.evaluation.alignment import error_rates
    from unicoder.trainer.evaluation.retrieval import accuracies, named_pairs, prepared_data
    from unicoder.trainer.evaluation.search import measure, rank_by_bm25, rank_by_vectors
    from unicoder.trainer.formats.search import read_search_data
    from unicoder.trainer.formats.text import Hints
    from unicoder.trainer.inference.embedder import POOLED, Embedder
    from unicoder.trainer.model_files.huggingface import require
    from unicoder.trainer.model_files.saved_model import SavedModel

    paths, languages, hints = paths_in(data), languages_in(langs), Hints(**reading)
    if not (models := {name: SavedModel(name) for name in paths_in(model)}):
        raise UserError("--model: must be given")
    if benchmark == "search":
        if layer == "all" or max_pairs:
            raise UserError("search takes one --layer, and no --max-pairs")
        found = read_search_data(list(map(Path, paths)), languages, hints, names_in(columns))
        for package in ("bm25s", "faiss", "ir_measures"):
            require(package, "evaluate search", "search")
        say(f"{len(found.queries):,} queries, {len(found.documents):,} documents")
        searched, baseline = {}, {"bm25": measure(found, rank_by_bm25(found))}
        for name, saved in models.items():
            embedder = Embedder(saved.model(), saved.tokenizer)
            ranking = rank_by_vectors(embedder, found, layer, (query_prompt, document_prompt))
            searched[name] = measure(found, ranking) | baseline
        return next(iter(searched.values())) if len(searched) == 1 else {"models": searched}
    if query_prompt or document_prompt or columns:
        raise UserError("--columns, --query-prompt and --document-prompt are for search")

    scores, untrained = dict[str, dict[int, ByLanguage]](), dict[str, dict[int, ByLanguage]]()
    if benchmark == "retrieval":  # refuses the data of another tokenizer before any long work
        for saved in models.values():
            prepared_data(paths, saved.tokenizer)
    for name, saved in models.items():
        embedder = Embedder(saved.model(), saved.tokenizer)
        chosen = embedder.vector_layer if benchmark == "retrieval" else embedder.word_layer
        layers = range(saved.config.layers + 1) if layer == "all" else [chosen(layer)]
        if benchmark == "alignment":
            scores[name] = error_rates(embedder, paths, layers, max_pairs, languages, hints, method)
        else:
            pairs = named_pairs(embedder, paths, layers[0], max_pairs, languages, hints)
            scores[name] = accuracies(embedder, pairs, layers)
            if not skip_untrained:
                untrained[name] = accuracies(embedder.untrained(), pairs, layers)
        del embedder, chosen  # before the next model is loaded

    known = [set(own) for by_layer in scores.values() for own in by_layer.values()]
    if not (shared := sorted(set.intersection(*known))):
        raise UserError("the models share none of these languages; score each by itself")
    if len(shared) < len(set.union(*known)):
        say(f"the averages are over the languages that all the models have: {', '.join(shared)}")
    results = dict[str, Result]()
    for name, by_layer in scores.items():
        reports = dict[str, Result]()
        for at, own in by_layer.items():
            report = Scores(languages=own, average=fmean(own[language] for language in shared))
            if name in untrained:
                report["untrained"] = fmean(untrained[name][at][language] for language in shared)
            report.layer = models[name].config.sentence_layer if at == POOLED else at
            reports[str(at)] = dict(report)
        results[name] = {"layers": reports} if layer == "all" else report
    return next(iter(results.values())) if len(results) == 1 else {"models": results}


class Scores(dict[str, Any]):
    """One layer's scores, which remember the `layer` for their table."""

    layer: int
