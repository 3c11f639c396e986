"""`unicoder evaluate`."""

from collections.abc import Sequence
from os import PathLike, fspath
from statistics import fmean
from typing import Annotated, Any, Literal

from unicoder.api.command import Count, Names, Result, StrPath, command, languages_in
from unicoder.trainer.evaluation.alignment import evaluate_alignment
from unicoder.trainer.evaluation.retrieval import evaluate_retrieval
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.settings.run import Word

BENCHMARKS = {"retrieval": evaluate_retrieval, "alignment": evaluate_alignment}


@command
def evaluate(
    benchmark: Literal["retrieval", "alignment"],
    *,
    model: StrPath,
    data: StrPath | Sequence[StrPath],
    layer: Annotated[int | Literal["all"] | None, Word] = None,
    max_pairs: Count | None = None,
    langs: Names = (),
    encoding: str | None = None,
    sheet: str | None = None,
) -> Result:
    """Returns a model's retrieval accuracy or alignment error rate, by language and on average.

    `data` is pairs in any form that `prepare` reads, or prepared data; or gold links. `layer="all"`
    scores every layer.
    """
    embedder = Embedder.open(model)
    chosen = embedder.vector_layer if benchmark == "retrieval" else embedder.layer
    layers = range(embedder.model.config.layers + 1) if layer == "all" else [chosen(layer)]
    paths = [fspath(path) for path in ([data] if isinstance(data, str | PathLike) else data)]
    languages, hints = languages_in(langs), Hints(encoding, sheet)
    results = BENCHMARKS[benchmark](embedder, paths, layers, max_pairs, languages, hints)
    reports = [{"languages": found, "average": fmean(found.values())} for found in results]
    if layer == "all":
        return {"layers": {str(number): report for number, report in enumerate(reports)}}
    return Scores(reports[0], embedder.layer(layer))


class Scores(dict[str, Any]):
    """One layer's scores, which remember the `layer` for their table."""

    def __init__(self, scores: Result, layer: int) -> None:
        super().__init__(scores)
        self.layer = layer
