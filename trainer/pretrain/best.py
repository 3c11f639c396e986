"""Keeps the model of the lowest held-out loss, and delivers it if the run then overfits."""

import shutil
from collections.abc import Mapping
from math import inf

from unicoder.trainer.base.files import dump_record
from unicoder.trainer.base.work_queue import digest
from unicoder.trainer.model_files.model_folder import FORMAT, SCORES, STEP, Scores, read_scores
from unicoder.trainer.runtime.metrics import read_lines
from unicoder.trainer.runtime.run import Run
from unicoder.trainer.runtime.run_folder import BEST, METRICS, MODEL, outputs_of

LOSS = "eval/loss"
TOLERANCE = 1.01  # the last model is delivered unless its loss is over this multiple of the best


def _basis(run: Run) -> str:
    """Hashes the settings that a resumed run may change, and that its losses depend on."""
    return digest(run.data, sorted(run.record["loss_weights"].items()), run.record["eval_examples"])


def _best(run: Run) -> Scores | None:
    best = read_scores(run.settings.out / BEST)
    return best if best and best.basis == _basis(run) else None


def keep_if_best(run: Run, values: Mapping[str, float]) -> None:
    best = run.engine.cluster.by_leader(lambda: _best(run))
    if values.get(LOSS, inf) < (best.values[LOSS] if best else inf):
        finite = {name: value for name, value in values.items() if value < inf}
        scores = Scores(run.step, _basis(run), finite | {"tokens": run.tokens})
        run.export(BEST, {SCORES: dump_record(scores, FORMAT).encode()})


def deliver_if_better(run: Run) -> Scores | None:
    """Makes the best model the run's own, if the last is clearly worse. Rank 0 calls it."""
    out, best = run.settings.out, _best(run)
    last = [line for line, _ in read_lines(out / METRICS) if line["step"] == run.step]
    if not (best and last and LOSS in last[0]):
        return None
    if (last[0][LOSS] or inf) <= TOLERANCE * best.values[LOSS]:
        return None
    with outputs_of(out).writing(MODEL) as draft:
        shutil.copytree(out / BEST, draft)
        (draft / STEP).write_text(f"{run.step}\n")  # so that no checkpoint counts as later
    return best
