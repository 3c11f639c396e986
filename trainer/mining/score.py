"""`unicoder score`: a score for each given pair."""

from bisect import bisect
from collections.abc import Callable
from itertools import accumulate, chain

import numpy as np

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.evaluation.pair_scores import Scored, Scorer, windows
from unicoder.trainer.evaluation.thresholds import FEWEST, HIGHEST, Threshold, for_pairs, separates
from unicoder.trainer.formats.pair_file import PairFile
from unicoder.trainer.formats.text import content_of
from unicoder.trainer.inference.shared_work import Output, SharedWork, Summary, read_part
from unicoder.trainer.mining.threshold import around, rounded


def terms_of(pairs: PairFile) -> object:
    return [*map(content_of, pairs.source.files)], pairs.source.languages, pairs.languages


def score(
    pairs: PairFile,
    scorer: Callable[[], Scorer],
    model: object,
    min_score: float | None,
    out: Output,
    work: SharedWork,
) -> Summary:
    """Writes every pair with its score, in order. `model` identifies the vectors."""
    if not (parts := work.spool(terms_of(pairs), windows(pairs))):
        raise UserError(f"{pairs.source} has no pairs")
    files = work.map("scoring", model, lambda rows: scorer().scores(rows, pairs.languages), parts)
    by_part = list(map(np.load, files))
    firsts = [0, *accumulate(part.shape[1] for part in by_part)]
    scored = Scored(*np.concatenate(by_part, 1))
    scores, threshold = (
        rounded(scored.scores),
        Threshold(HIGHEST if min_score is None else min_score),
    )
    if not (evidence := scored.evidence()):
        say(f"a pair is scored against the others, so fewer than {FEWEST} say little")
    elif not separates(*evidence, for_pairs(*evidence).score) and min_score is None:
        threshold = Threshold(0)
        say("this model cannot tell these pairs from false ones, so it is given no threshold")
    else:
        threshold = for_pairs(*evidence, min_score)

    def pair_at(at: int) -> list[str]:
        number = bisect(firsts, at) - 1
        return list(read_part(parts[number])[at - firsts[number]])

    rows = zip(scores, chain.from_iterable(map(read_part, parts)), strict=True)
    written = ((float(value), *pair) for value, pair in rows)
    return out.write(pairs.languages, written, around(threshold, scores, pair_at))
