"""`unicoder score`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Unpack

from unicoder.api.command import Result, command
from unicoder.api.options import (
    AnyModel,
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
    min_score: Annotated[Threshold | None, "the threshold to report on (default: fitted)"] = None,
    prompt: Prompt = None,
    layer: Layer = None,
    precision: Precision = "auto",
    overwrite: Overwrite = False,
    **reading: Unpack[Reading],
) -> Result:
    """Scores sentence pairs by how likely each is to be a translation."""
    from unicoder.api.encoder import Encoder
    from unicoder.trainer.base.outputs import OutputFile
    from unicoder.trainer.base.work_queue import digest
    from unicoder.trainer.formats.output import DELIMITED, JSON, check_form
    from unicoder.trainer.formats.pair_file import open_pairs
    from unicoder.trainer.formats.text import Hints
    from unicoder.trainer.inference.shared_work import FORMAT, Output
    from unicoder.trainer.mining import score as scoring

    paths, out = [Path(path) for path in (first, second) if path], Path(out)
    check_form(out, [*DELIMITED, *JSON])
    target = OutputFile(out, "score", overwrite, paths)
    pairs = open_pairs(paths, two_languages(langs), Hints(**reading), say)
    encoder = Encoder(model, layer, precision, prompt=prompt)
    encoder.check(*pairs.languages)
    encoder.check_scripts(pairs)
    output = Output(target, digest(FORMAT, encoder.terms, scoring.terms_of(pairs), min_score))
    work = partial(scoring.score, pairs, encoder.scorer, encoder.terms, min_score, output)
    return {"out": str(out)} | output.make(work)
