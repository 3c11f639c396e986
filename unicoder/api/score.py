"""`unicoder score`."""

from functools import partial
from pathlib import Path

from unicoder.api.command import Names, Result, StrPath, command, two_languages
from unicoder.api.encoder import Encoder, Precision, Threshold
from unicoder.trainer.base.console import say
from unicoder.trainer.base.outputs import OutputFile
from unicoder.trainer.base.work_queue import digest
from unicoder.trainer.formats.output import DELIMITED, JSON, check_form
from unicoder.trainer.formats.pair_file import open_pairs
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.inference.shared_work import FORMAT, Output
from unicoder.trainer.mining import score as scoring


@command
def score(
    first: StrPath,
    second: StrPath | None = None,
    *,
    model: StrPath,
    out: StrPath,
    langs: Names = (),
    min_score: Threshold | None = None,
    prompt: str | None = None,
    layer: int | None = None,
    precision: Precision = "auto",
    encoding: str | None = None,
    sheet: str | None = None,
    overwrite: bool = False,
) -> Result:
    """Writes each pair of two aligned files, or of one table, with its score.

    Returns how many reach `min_score`, with a histogram of the scores and the pairs around it.
    By default that is fitted to this model and these pairs.
    """
    paths, out = [Path(path) for path in (first, second) if path], Path(out)
    check_form(out, [*DELIMITED, *JSON])
    target = OutputFile(out, "score", overwrite, paths)
    pairs = open_pairs(paths, two_languages(langs), Hints(encoding, sheet), say)
    encoder = Encoder(model, layer, precision, prompt=prompt)
    encoder.check(*pairs.languages)
    encoder.check_scripts(pairs)
    output = Output(target, digest(FORMAT, encoder.terms, scoring.terms_of(pairs), min_score))
    work = partial(scoring.score, pairs, encoder.scorer, encoder.terms, min_score, output)
    return {"out": str(out)} | output.make(work)
