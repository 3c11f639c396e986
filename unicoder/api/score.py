"""`unicoder score`."""

from functools import partial
from pathlib import Path

from unicoder.api.command import Names, Result, StrPath, command, two_languages
from unicoder.api.encoder import Encoder, Precision, Threshold
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import check_output
from unicoder.trainer.base.work_queue import digest
from unicoder.trainer.evaluation.pair_scores import MIN_SCORE
from unicoder.trainer.formats.output import DELIMITED, JSON, check_form
from unicoder.trainer.formats.pair_file import open_pairs
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.inference.shared_work import Output
from unicoder.trainer.mining import score as scoring


@command
def score(
    first: StrPath,
    second: StrPath | None = None,
    *,
    model: StrPath,
    out: StrPath,
    langs: Names = (),
    min_score: Threshold = MIN_SCORE,
    layer: int | None = None,
    precision: Precision = "auto",
    encoding: str | None = None,
    sheet: str | None = None,
    overwrite: bool = False,
) -> Result:
    """Writes each pair of two aligned files, or of one table, with its score.

    Returns how many reach `min_score`, with a histogram of the scores and the pairs around it.
    """
    paths, out = [Path(path) for path in (first, second) if path], Path(out)
    check_form(out, [*DELIMITED, *JSON])
    for path in paths:
        check_output(out, path)
    pairs = open_pairs(paths, two_languages(langs), Hints(encoding, sheet), say)
    encoder = Encoder(model, layer, precision)
    encoder.check(*pairs.languages)
    output = Output(out, overwrite, digest(encoder.terms, scoring.terms_of(pairs), min_score))
    work = partial(scoring.score, pairs, encoder.scorer, encoder.terms, min_score, output)
    return {"out": str(out)} | output.make(work)
