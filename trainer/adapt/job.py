"""An adaptation: plan it, train in the usual loop, and deliver the best model that does no harm."""

import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import replace

import torch
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.model.embeddings import TOKENS
from unicoder.trainer.adapt import report
from unicoder.trainer.adapt.choice import SOURCE, candidates_of, held_out_texts
from unicoder.trainer.adapt.plan import Plan, plan_for
from unicoder.trainer.base.lock import exclusive
from unicoder.trainer.corpus.options import Options
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.model_files.model_folder import write_model
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.pretrain.dry_run import seconds_a_step
from unicoder.trainer.pretrain.job import PretrainJob
from unicoder.trainer.runtime.engine import WEIGHT
from unicoder.trainer.runtime.hardware import DTYPES, native_precisions
from unicoder.trainer.runtime.origin import add_to_origin
from unicoder.trainer.runtime.run import Run
from unicoder.trainer.runtime.run_folder import ADAPTATION, MODEL, check_run_folder, outputs_of
from unicoder.trainer.runtime.session import open_session
from unicoder.trainer.runtime.stopping import Signals, Stop
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.pretrain import PretrainSettings

LOCK = ".adapt.lock"
SENTENCE_ENCODER = {"lr": 3e-4, "shortest_of": 1}  # where it differs from the recipe adapt-long
ROW_RATE = 0.1  # of the new rows, in standard deviations of the token table
MOST_EPOCHS, FEWEST_STEPS = 10, 10
SCORINGS = 3  # choosing a model takes about this many times as long as the first measurement
TEACHER_COST = 1.3  # a teacher makes a step this many times as slow
LEAST_TRAINING = 0.25  # the least share of the minutes that training gets


class AdaptJob(PretrainJob):
    """Pre-training on pairs, where a plan says which languages are new."""

    def __init__(
        self, settings: PretrainSettings, plan: Plan, source: SavedModel, say: Callable[[str], None]
    ) -> None:
        super().__init__(settings, say)
        self.adaptation, self.source = plan, source
        self.plan = replace(self.plan, row_rate=ROW_RATE * plan.row_scale / settings.lr)

    def config(self, saved: ModelConfig | None) -> ModelConfig:
        model = super().config(saved)
        if model.sentences:  # only its lowest blocks depend on the language
            self.plan = replace(self.plan, learning_blocks=-(-model.layers // 3))
        return model

    def known_sides(self, model: ModelConfig) -> dict[str, str]:
        groups, new = self.dataset.manifest.pair_groups(), self.adaptation.new
        known = {group.name: set(group.languages).difference(new) for group in groups}
        return {name: own.pop() for name, own in known.items() if len(own) == 1}

    def new_rows(self, model: ModelConfig) -> tuple[int, ...]:
        return tuple(sorted({*self.adaptation.borrowed, *super().new_rows(model)}))


def adapt(
    options: Options,
    minutes: float,
    settings: PretrainSettings,
    given: Collection[str],
    file: DeepSpeedFile,
    signals: Signals,
) -> Stop:
    """Adapts `settings.init_from`, unless it is stopped. The user has `given` those settings."""
    out = settings.out
    with open_session(settings, file, signals) as session, ExitStack() as stack:
        cluster = session.cluster
        source = cluster.patiently(lambda: SavedModel(str(settings.init_from)))
        dtype = DTYPES[settings.precision or native_precisions(cluster.device)[0]]
        if settings.teacher and source.config.sentences:
            raise UserError("--teacher is for a plain encoder; a sentence encoder keeps its space")

        def begin() -> Plan:
            check_run_folder(out, bool(settings.profile))
            outputs_of(out).check(*report.FILES)
            # Either file shows that an earlier attempt has prepared the data.
            if not ((out / LOCK).exists() or ADAPTATION in outputs_of(out).names()):
                outputs_of(out).check(options.out.name)
            stack.enter_context(exclusive(out / LOCK, out))
            return plan_for(options, source, dtype)

        plan = cluster.by_leader_patiently(begin)
        own = {"language_shares": plan.language_shares, "eval_every": 0, "keep_best": False}
        own |= SENTENCE_ENCODER if source.config.sentences else {}
        settings = settings.model_copy(update={k: v for k, v in own.items() if k not in given})
        if "steps" not in given:
            if not plan.seconds_a_step:
                trial = cluster.together(lambda: AdaptJob(settings, plan, source, cluster.say))
                seconds = seconds_a_step(session, trial) * (TEACHER_COST if trial.teacher else 1)
                spent = time.monotonic() - signals.started
                plan = replace(plan, seconds_a_step=seconds, setup_seconds=spent)
            steps = cluster.by_leader(lambda: _steps(plan, settings, minutes))
            settings = settings.model_copy(update={"steps": steps})
        settings = settings.model_copy(update={"warmup": min(settings.warmup, settings.steps // 4)})
        cluster.by_leader(lambda: plan.write(out))

        job = cluster.together(lambda: AdaptJob(settings, plan, source, cluster.say))
        loop = session.set_up(job, stack)
        if stop := loop.train():
            cluster.say(
                f"stopped {stop.cause}, and saved step {loop.run.step}; the same command resumes"
            )
            return stop
        if cluster.by_leader(lambda: report.read(out).get("steps")) != loop.run.step:
            trained = _trained_weights(loop.run)
            cluster.by_leader_patiently(lambda: _deliver(job, loop.run, source, trained, dtype))
        cluster.say(f"the model is in {out / MODEL}, and the report in {out / report.FILES[1]}")
        return stop


def _steps(plan: Plan, settings: PretrainSettings, minutes: float) -> int:
    """Returns the steps that fit in what is left of the minutes, unless they would overfit."""
    other = 1.2 * plan.setup_seconds + SCORINGS * plan.scoring_seconds
    seconds = max(60 * minutes - other, LEAST_TRAINING * 60 * minutes)
    groups = Dataset(settings.data).manifest.pair_groups()
    wanted = [group for group in groups if {*group.languages} & {*plan.new}] or groups
    most = MOST_EPOCHS * sum(group.sentences for group in wanted)
    most //= settings.batch_size * settings.shortest_of
    return max(min(int(seconds / plan.seconds_a_step), most), FEWEST_STEPS)


def _trained_weights(run: Run) -> dict[str, Tensor]:
    """Gathers the weights that were trained, on rank 0. The engine has rounded the frozen ones."""
    engine = run.engine
    learnt = {TOKENS, *(name for name, p in engine.model.named_parameters() if p.requires_grad)}
    return {
        name: tensor.to("cpu", copy=True)
        for name, tensor in engine.read(WEIGHT)
        if name in learnt and engine.cluster.is_leader
    }


def _deliver(
    job: AdaptJob, run: Run, source: SavedModel, trained: dict[str, Tensor], dtype: torch.dtype
) -> None:
    out, plan = run.settings.out, job.adaptation
    candidates = candidates_of(run, source, trained, held_out_texts(job.dataset), plan.new, dtype)
    chosen = min((each for each in candidates if not each.fault), key=lambda each: each.scores.loss)
    config, tokenizer = run.model, run.tokenizer
    if chosen.name == SOURCE:
        config, tokenizer = source.config, source.tokenizer
    with outputs_of(out).writing(MODEL) as draft:
        write_model(draft, config, tokenizer, chosen.weights(), run.step)
    was, now = candidates[0].scores.mean_retrieval, chosen.scores.mean_retrieval
    outcome = f"`adapt` kept {chosen.name}. Held-out retrieval went from {was:.1f}% to {now:.1f}%."
    add_to_origin(out, run.step, outcome)
    report.write(report.report_on(run, plan, candidates, chosen), out)
