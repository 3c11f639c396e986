"""`unicoder score`: a score for each given pair."""

from bisect import bisect
from collections.abc import Callable
from itertools import accumulate, chain

import numpy as np

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.evaluation.pair_scores import FEWEST, Scorer, windows
from unicoder.trainer.formats.pair_file import PairFile
from unicoder.trainer.inference.shared_work import Output, SharedWork, Summary, read_part, state_of
from unicoder.trainer.mining.threshold import around, rounded


def terms_of(pairs: PairFile) -> object:
    return state_of(pairs.source.files), pairs.source.languages, pairs.languages


def score(
    pairs: PairFile,
    scorer: Callable[[], Scorer],
    model: object,
    min_score: float,
    out: Output,
    work: SharedWork,
) -> Summary:
    """Writes every pair with its score, in order. `model` identifies the vectors."""
    if not (parts := work.spool(terms_of(pairs), windows(pairs))):
        raise UserError(f"{pairs.source} has no pairs")
    files = work.map("scoring", model, lambda rows: scorer().scores(rows, pairs.languages), parts)
    by_part = list(map(np.load, files))
    firsts, scores = [0, *accumulate(map(len, by_part))], rounded(np.concatenate(by_part))
    if len(scores) < FEWEST:
        say(f"warning: a pair is scored against the others, so fewer than {FEWEST} say little")

    def pair_at(at: int) -> list[str]:
        number = bisect(firsts, at) - 1
        return list(read_part(parts[number])[at - firsts[number]])

    rows = zip(scores, chain.from_iterable(map(read_part, parts)), strict=True)
    written = ((float(value), *pair) for value, pair in rows)
    return out.write(pairs.languages, written, around(min_score, scores, pair_at))
