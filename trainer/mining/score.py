"""`unicoder score`: a score for each given pair."""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.outputs import OutputFile
from unicoder.trainer.evaluation.pair_scores import Scored, score_pairs, windows
from unicoder.trainer.evaluation.thresholds import FEWEST, HIGHEST, Threshold, for_pairs, separates
from unicoder.trainer.formats.pair_file import PairFile
from unicoder.trainer.formats.text import content_of
from unicoder.trainer.inference.lazy_model import LazyModel
from unicoder.trainer.inference.shared_work import Arrays, Chunk, SharedWork, Spool, Summary, Writer
from unicoder.trainer.mining.summary import rounded, summarise, write_table


def score(pairs: PairFile, model: LazyModel, min_score: float | None, out: OutputFile) -> Summary:
    """Writes every pair in order, with its score and its other columns."""
    model.check_pairs(pairs)
    work = SharedWork(out)
    content = [*map(content_of, pairs.source.files)], pairs.source.languages, pairs.languages

    def score_window(rows: Chunk) -> Arrays:
        return {"scored": score_pairs(model, rows, pairs.languages)}

    def compute() -> Writer:
        if not (spool := work.spool(content, windows(pairs))):
            raise UserError(f"{pairs.source} has no pairs")
        return partial(write, spool, work.map("scoring", model.key(), score_window, spool))

    def write(spool: Spool, results: Iterable[Arrays], draft: Path) -> Summary:
        scored = Scored(*np.concatenate([result["scored"] for result in results], axis=1))
        scores = rounded(scored.scores)
        own = ["score", *pairs.languages]
        others = {name: name for name in chain.from_iterable(pairs.others())}
        for name in others:
            if name.lower() in own:  # as in a file that has been scored before
                while others[name] in others:
                    others[name] = f"input_{others[name]}"
        records = (
            dict(zip(own, [float(value), *pair], strict=True))
            | {others[name]: cell for name, cell in cells.items()}
            for value, pair, cells in zip(scores, spool, pairs.others(), strict=True)
        )
        write_table(draft, out.path, [*own, *others.values()], records)
        return summarise(_threshold(scored, min_score), scores, spool.take)

    return work.write((model.key(), content, min_score), compute)


def _threshold(scored: Scored, given: float | None) -> Threshold:
    if not (evidence := scored.evidence()):
        say(f"a pair is scored against the others, so fewer than {FEWEST} say little")
        return Threshold(HIGHEST if given is None else given)
    threshold = for_pairs(*evidence, given)
    if given is None and not separates(*evidence, threshold.score):
        say("this model cannot tell these pairs from false ones, so it is given no threshold")
        return Threshold(0)
    return threshold
