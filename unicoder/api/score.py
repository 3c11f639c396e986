"""`unicoder score`."""

from pathlib import Path
from typing import Annotated, Unpack

from unicoder.api.command import Result, command
from unicoder.api.options import (
    AnyModel,
    Columns,
    FirstSide,
    Layer,
    Overwrite,
    PairLangs,
    Precision,
    Prompt,
    Reading,
    SecondSide,
    StrPath,
    Threshold,
    names_in,
    two_languages,
)
from unicoder.trainer.base.console import say


@command
def score(
    first: FirstSide,
    second: SecondSide = None,
    *,
    model: AnyModel,
    out: Annotated[StrPath, "a table of all the pairs in order, each with its score"],
    langs: PairLangs = (),
    columns: Columns = (),
    min_score: Annotated[Threshold | None, "the threshold to report on (default: fitted)"] = None,
    prompt: Prompt = None,
    layer: Layer = None,
    precision: Precision = "auto",
    overwrite: Overwrite = False,
    **reading: Unpack[Reading],
) -> Result:
    """Scores sentence pairs by how likely each is to be a translation."""
    from unicoder.trainer.base.outputs import OutputFile
    from unicoder.trainer.formats.output import DELIMITED, JSON, check_form
    from unicoder.trainer.formats.pair_file import open_pairs
    from unicoder.trainer.formats.text import Hints
    from unicoder.trainer.inference.lazy_model import LazyModel
    from unicoder.trainer.mining.score import score

    paths, out = [Path(path) for path in (first, second) if path], Path(out)
    check_form(out, [*DELIMITED, *JSON])
    target = OutputFile(out, "score", overwrite, paths)
    pairs = open_pairs(paths, two_languages(langs), Hints(**reading), say, names_in(columns))
    encoder = LazyModel(model, precision, layer, prompt)
    return {"out": str(out)} | score(pairs, encoder, min_score, target)
