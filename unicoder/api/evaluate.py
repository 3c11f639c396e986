"""`unicoder evaluate`."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal

from unicoder.api.command import Count, Names, Result, StrPath, command, languages_in
from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.evaluation.alignment import Method, evaluate_alignment
from unicoder.trainer.evaluation.retrieval import accuracies, named_pairs, prepared_data
from unicoder.trainer.evaluation.search import measure, rank_by_bm25, rank_by_vectors
from unicoder.trainer.formats.search import SearchData, read_search_data
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.model_files.huggingface import require
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.settings.run import Word

ByLanguage = dict[str, float]


@command
def evaluate(
    benchmark: Literal["retrieval", "alignment", "search"],
    *,
    model: StrPath | Sequence[StrPath],
    data: StrPath | Sequence[StrPath],
    layer: Annotated[int | Literal["all"] | None, Word] = None,
    max_pairs: Count | None = None,
    langs: Names = (),
    method: Annotated[Method, Word] = "nearest",
    skip_untrained: bool = False,
    query_prompt: str | None = None,
    document_prompt: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Result:
    """Returns a model's retrieval accuracy or alignment error rate, by language and on average.

    `data` is pairs in any form that `prepare` reads, or prepared data; or gold links. `layer="all"`
    scores every layer. Of several models, each one's result is under `"models"`.

    Retrieval also has the average of the same model `"untrained"`, as shared names and digits lift
    that well above chance. `method` is that of `align`.

    Search returns nDCG@10 and recall, and the same for `"bm25"`. Its `data` is BEIR's folder, files
    in SQuAD's format, or a table of queries and documents. `langs` are the languages of those two.
    """
    paths, languages, hints = _listed(data), languages_in(langs), Hints(encoding, sheet)
    if not (models := {name: SavedModel(name) for name in _listed(model)}):
        raise UserError("--model: must be given")
    if benchmark == "search":
        if layer == "all" or max_pairs:
            raise UserError("search takes one --layer, and no --max-pairs")
        found = read_search_data(list(map(Path, paths)), languages, hints)
        return _search(models, found, layer, (query_prompt, document_prompt))
    if query_prompt or document_prompt:
        raise UserError("--query-prompt and --document-prompt are for search")

    def scored(saved: SavedModel) -> tuple[list[ByLanguage], list[ByLanguage]]:
        """Returns each layer's scores, and the untrained model's."""
        embedder = Embedder(saved.model(), saved.tokenizer)
        own = embedder.vector_layer if benchmark == "retrieval" else embedder.word_layer
        layers = range(saved.config.layers + 1) if layer == "all" else [own(layer)]
        if benchmark == "alignment":
            how = max_pairs, languages, hints, method
            return evaluate_alignment(embedder, paths, layers, *how), []
        pairs = named_pairs(embedder, paths, layers[0], max_pairs, languages, hints)
        untrained = [] if skip_untrained else accuracies(embedder.untrained(), pairs, layers)
        return accuracies(embedder, pairs, layers), untrained

    for saved in models.values() if benchmark == "retrieval" else ():  # before any long work
        prepared_data(paths, saved.tokenizer)
    scores, results = {name: scored(saved) for name, saved in models.items()}, dict[str, Result]()
    known = [set(trained[0]) for trained, _ in scores.values()]
    if not (shared := sorted(set.intersection(*known))):
        raise UserError("the models share none of these languages; score each by itself")
    if len(shared) < len(set.union(*known)):
        say(f"the averages are over the languages that all the models have: {', '.join(shared)}")
    for name, (trained, untrained) in scores.items():
        reports: list[Result] = [{"languages": each} for each in trained]
        for key, some in (("average", trained), ("untrained", untrained)):
            for report, each in zip(reports, some, strict=False):
                report[key] = fmean(each[language] for language in shared)
        if layer == "all":
            results[name] = {"layers": {str(at): report for at, report in enumerate(reports)}}
        else:
            config = models[name].config
            usual = config.sentence_layer if benchmark == "retrieval" else config.word_layer
            results[name] = Scores(reports[0], usual if layer is None else layer)
    return next(iter(results.values())) if len(results) == 1 else {"models": results}


def _search(
    models: dict[str, SavedModel],
    data: SearchData,
    layer: int | None,
    prompts: Sequence[str | None],
) -> Result:
    for package in ("bm25s", "ir_measures"):
        require(package, "evaluate search", "search")
    say(f"{len(data.queries):,} queries, {len(data.documents):,} documents")
    results, baseline = {}, {"bm25": measure(data, rank_by_bm25(data))}
    for name, saved in models.items():
        ranking = rank_by_vectors(Embedder(saved.model(), saved.tokenizer), data, layer, prompts)
        results[name] = measure(data, ranking) | baseline
    return next(iter(results.values())) if len(results) == 1 else {"models": results}


def _listed(paths: StrPath | Sequence[StrPath]) -> list[str]:
    return [fspath(path) for path in ([paths] if isinstance(paths, str | PathLike) else paths)]


class Scores(dict[str, Any]):
    """One layer's scores, which remember the `layer` for their table."""

    def __init__(self, scores: Result, layer: int) -> None:
        super().__init__(scores)
        self.layer = layer
