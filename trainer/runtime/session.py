"""The set-up of a run, for any task: from its settings to a loop that is ready to train."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from unicoder.model.config import ModelConfig
from unicoder.model.parallel import split_of
from unicoder.model.unicoder import OPTIONAL_WEIGHTS, TrainingPlan, Unicoder
from unicoder.trainer.base.console import muted_stdout
from unicoder.trainer.base.lock import exclusive
from unicoder.trainer.base.workers import prefetch
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.model_files.model_folder import read_config
from unicoder.trainer.runtime import checkpoint, hardware
from unicoder.trainer.runtime.checkpoint import Checkpoint
from unicoder.trainer.runtime.cluster import Cluster, join
from unicoder.trainer.runtime.engine import WEIGHT
from unicoder.trainer.runtime.layout import Layout, choose_layout
from unicoder.trainer.runtime.loop import Loop, Task
from unicoder.trainer.runtime.monitor import Meter
from unicoder.trainer.runtime.resume import compare, resume_point
from unicoder.trainer.runtime.run import Run
from unicoder.trainer.runtime.run_folder import LOCK, check_run_folder
from unicoder.trainer.runtime.schedule import learning_rate, warm_up_warning
from unicoder.trainer.runtime.stopping import Clock, Signals
from unicoder.trainer.runtime.trackers import missing_trackers, reporting
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.run import RunSettings
from unicoder.trainer.settings.run_record import dump_run_record
from unicoder.trainer.tokenizer import Tokenizer


class Job(Protocol):
    """What a kind of training, such as pre-training or fine-tuning, must give the session."""

    plan: TrainingPlan
    tokenizer: Tokenizer
    fingerprints: dict[str, str]  # of the data, which its checkpoints record
    summary: str  # of the data, for the log
    extensible: bool  # whether its last step is saved, so that the run can be extended

    @property
    def settings(self) -> RunSettings: ...

    @property
    def decay(self) -> str:
        """The schedule of the learning rate, as `--decay` names it."""

    def config(self, saved: ModelConfig | None) -> ModelConfig:
        """Returns the shape of a new model, or checks that of the checkpoint."""

    def task(self, model: ModelConfig, slicing: Slicing) -> Task: ...

    def prepare(self, cluster: Cluster, afresh: bool, clock: Clock) -> None:
        """All ranks do any long work that the batches depend on."""

    def first_weights(self, model: Unicoder) -> Iterable[tuple[str, Tensor]]:
        """Returns the weights that a new run starts from."""

    def warnings(self, afresh: bool) -> list[str]:
        """Describes any settings that are allowed, but unlikely to work."""

    def begin(self, afresh: bool) -> Mapping[str, str]:
        """Rank 0 writes the task's own files, and returns texts for TensorBoard."""


class Checked(NamedTuple):
    """A run whose settings have passed every check."""

    model: ModelConfig
    layout: Layout
    record: dict[str, Any]  # every setting, as RUN/config.yaml and the checkpoints hold it
    rate: Callable[[int], float]
    task: Task
    notes: list[str]  # of what has changed since the checkpoint
    warnings: list[str]


@dataclass(frozen=True)
class Session:
    """The ranks of a command, and what all of its runs share."""

    cluster: Cluster
    file: DeepSpeedFile
    clock: Clock

    def check(self, job: Job, saved: Checkpoint | None, on_this_machine: bool = True) -> Checked:
        """Refuses all that can be refused before the model is built. It writes nothing."""
        cluster, together, settings = self.cluster, self.cluster.together, job.settings
        folder = saved and checkpoint.folder_of(settings.out, saved.step)
        model = cluster.patiently(lambda: job.config(read_config(folder) if folder else None))
        model = replace(model, dropout=settings.dropout)
        layout = choose_layout(settings, self.file, model, cluster, job.decay)
        if on_this_machine:
            together(lambda: layout.check_fit(settings, model))
        record = settings.model_copy(update=layout.settings).model_dump(mode="json") | layout.record
        notes = []
        if saved:
            notes.append(f"resuming from step {saved.step}, in {settings.out}")
            new_data = record.get("new_data", False)
            notes += together(lambda: compare(saved, record, job.fingerprints, new_data))
        schedule = layout.schedule, record["lr"], record["warmup"], settings.steps
        rate = together(lambda: learning_rate(*schedule))
        task = together(lambda: job.task(model, layout.slicing))
        warnings = [
            *warm_up_warning(layout.schedule, record["warmup"], settings.steps),
            *missing_trackers(settings.report_to),
            *together(lambda: job.warnings(afresh=not saved)),
        ]
        return Checked(model, layout, record, rate, task, notes, warnings)

    def set_up(self, job: Job, stack: ExitStack) -> Loop:
        """Locks the run's folder and builds its engine. Both are released when `stack` closes."""
        cluster, out = self.cluster, job.settings.out

        def claim() -> Checkpoint | None:
            check_run_folder(out, bool(job.settings.profile))
            stack.enter_context(exclusive(out / LOCK, out))
            return resume_point(job.settings)

        saved = cluster.by_leader(claim)
        stack.enter_context(cluster.watchdog.watching(out, job.settings.hang_timeout))
        model, layout, record, rate, task, notes, warnings = self.check(job, saved)
        settings = job.settings.model_copy(update=layout.settings)

        job.prepare(cluster, not saved, self.clock)
        # Before the model exists: a forked worker keeps a copy of every page that then changes.
        steps = range(saved.step + 1 if saved else 1, settings.steps + 1)
        loads = stack.enter_context(prefetch(task.load, steps, settings.loader_workers))
        with muted_stdout(not settings.verbose):
            engine = layout.engine(model, job.plan, settings.verbose)
        stack.callback(engine.close)
        count = sum(math.prod(split_of(each).shape) for each in engine.model.parameters())
        name, shape = record.get("init_from") or record["model"], f"{model.layers} × {model.hidden}"
        cluster.say(f"model: {name}, {model.architecture} {shape}, {count:,} parameters")
        optimizer = "Muon" if job.plan.muon else "Adam"
        length = f"{settings.steps:,} step(s) of {optimizer}, at a rate of up to {settings.lr:.3g}"
        lines = f"data: {job.summary}", f"schedule: {length}", *layout.description, *notes
        cluster.say("\n".join(lines))
        for warning in warnings:
            cluster.say(f"warning: {warning}")

        run = Run(settings, record, job.fingerprints, model, job.tokenizer, engine)
        if saved:  # the optional heads get first weights, in case the checkpoint lacks them
            engine.write(WEIGHT, engine.model.initial_weights(settings.seed, OPTIONAL_WEIGHTS))
            run.resume(saved)
        else:
            engine.write(WEIGHT, cluster.patiently(lambda: job.first_weights(engine.model)))
        texts = cluster.by_leader(lambda: job.begin(afresh=not saved))
        config = dump_run_record(record, self._left_to_the_hardware(job.settings))
        cluster.by_leader(lambda: run.open_logs(config, texts))
        stack.enter_context(reporting(settings.report_to, out, cluster))
        meter = Meter(cluster.size * hardware.peak_flops(cluster.device, layout.precision))
        return Loop(run, task, loads, rate, self.clock, meter, job.extensible)

    def _left_to_the_hardware(self, settings: RunSettings) -> tuple[str, ...]:
        given = {
            "kernels": settings.kernels != "auto",
            "precision": settings.precision or self.file.precision,
            "micro_batch_size": settings.micro_batch_size,
        }
        return tuple(name for name, value in given.items() if not value)


@contextmanager
def open_session(settings: RunSettings, file: DeepSpeedFile, signals: Signals) -> Iterator[Session]:
    """Joins the other ranks, whoever launched them."""
    with ExitStack() as stack:
        stack.enter_context(hardware.explaining_memory())
        with muted_stdout(not settings.verbose):
            cluster = stack.enter_context(join(settings.tensor_parallel, settings.hang_timeout))
        yield Session(cluster, file, Clock(signals, settings.time_limit, settings.save_minutes))
