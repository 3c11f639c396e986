"""`pretrain --dry-run`: every check that a run makes, and what it would cost. It writes nothing.

On this machine the cost is measured, from a few steps of the real engine on part of a batch. For
other GPUs it is computed.
"""

import math
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.trainer.base.address import is_remote
from unicoder.trainer.base.console import muted_stdout
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.model_files.warm_start import first_weights
from unicoder.trainer.pretrain.job import PretrainJob
from unicoder.trainer.pretrain.task import PretrainTask
from unicoder.trainer.runtime import costs, hardware
from unicoder.trainer.runtime.engine import WEIGHT, Engine
from unicoder.trainer.runtime.layout import Layout
from unicoder.trainer.runtime.resume import resume_point
from unicoder.trainer.runtime.run_folder import check_run_folder
from unicoder.trainer.runtime.saving import HELD_BYTES
from unicoder.trainer.runtime.session import Session, open_session
from unicoder.trainer.runtime.stopping import Signals
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.pretrain import PretrainSettings

SAMPLE = 2000  # sequences, from which a step's tokens are counted
TIMED_SECONDS, TIMED_STEPS = 5, 30  # steps are timed until either is reached
MONITORS = "tensorboard", "csv_monitor", "wandb", "comet"  # DeepSpeed's own, which would write
CHECKPOINT_BYTES = 12  # for each parameter: its weight and Adam's two moments, in fp32
COPY_SPEED, DISK_SPEED = 2e9, 300e6  # bytes a second, to copy a checkpoint, and to write it


class Cost(NamedTuple):
    hardware: str
    seconds_per_step: float
    memory_gb: float  # the peak on one rank: on its GPU, or else resident
    available_gb: float


def dry_run(
    settings: PretrainSettings, file: DeepSpeedFile, gpus: int | None, gpu_type: str
) -> dict[str, Any]:
    started, out = time.monotonic(), settings.out
    here = settings
    file = replace(file, passed_on={k: v for k, v in file.passed_on.items() if k not in MONITORS})
    if gpus:  # this machine need only be able to check the rest
        here = settings.model_copy(update={"tensor_parallel": 1, "kernels": "auto"})
    with open_session(here, file, Signals()) as session:
        cluster = session.cluster
        job = cluster.together(lambda: PretrainJob(here, cluster.say))
        as_asked = {"tensor_parallel": settings.tensor_parallel, "kernels": settings.kernels}
        settings = job.settings.model_copy(update=as_asked)
        cluster.by_leader(lambda: _check_files(settings, job.dataset))
        saved = cluster.by_leader(lambda: resume_point(settings, set_aside=False))
        model, layout, _, _, task, notes, warnings = session.check(
            job, saved, on_this_machine=not gpus
        )
        assert isinstance(task, PretrainTask)
        step = cluster.together(lambda: _mean_step(task, model, settings.batch_size))
        if gpus:
            _check_without_the_gpus(job, model, layout, afresh=not saved)
            cost = _computed(settings, file, model, step, gpus, gpu_type)
        else:
            with (
                muted_stdout(not settings.verbose),
                closing(_engine(job, model, layout, not saved)) as engine,
            ):
                starting = time.monotonic() - started
                cost = _measured(engine, task, layout, step, settings.batch_size)
        if job.teacher and (sentences := job.teacher.sentences_left):
            notes.append(
                f"the teacher first embeds {sentences:,} sentences, which is not timed here"
            )
        left = max(0, settings.steps - (saved.step if saved else 0))
        size = CHECKPOINT_BYTES * costs.parameters_of(model)
        seconds = left * cost.seconds_per_step
        seconds += _saving_seconds(settings, left, seconds, size)
        if settings.eval_every:
            evaluations = left // settings.eval_every + 1 + task.evaluates(1)
            steps_each = job.evaluation_flops(model) / step.flops
            seconds += evaluations * steps_each * cost.seconds_per_step
        kept = settings.keep_checkpoints + bool(settings.turning_step)
        disk = (kept + 1.4 + settings.keep_best / 3) * size  # with the one being written
        return {
            "model": f"{model.architecture} {model.layers} × {model.hidden}",
            "data": job.summary,
            "steps": left,
            "lr": settings.lr,
            "tokens": round(left * step.tokens),
            "epochs": job.epochs,
            **cost._asdict(),
            "estimated": bool(gpus),
            "seconds": seconds + (0 if gpus else starting),
            "disk_gb": disk / 1e9,
            "notes": notes,
            "warnings": [*warnings, *_shortages(cost, disk, out)],
        }


def seconds_a_step(session: Session, job: PretrainJob) -> float:
    """Times a few steps of a run that has not begun. All ranks must call it."""
    model, layout, _, _, task, _, _ = session.check(job, None)
    assert isinstance(task, PretrainTask)
    size = job.settings.batch_size
    step = session.cluster.together(lambda: _mean_step(task, model, size))
    with muted_stdout(), closing(_engine(job, model, layout, afresh=True)) as engine:
        return max(session.cluster.gather(_measured(engine, task, layout, step, size)[1]))


def _saving_seconds(settings: PretrainSettings, steps: int, seconds: float, size: int) -> float:
    """Training waits while each checkpoint is copied, but only the last is waited for on disk."""
    by_steps = steps / settings.save_every if settings.save_every else 0
    periodic = max(by_steps, seconds / 60 / settings.save_minutes)
    final = 1.3 * size  # the last checkpoint, and the model
    return (periodic * size + final) / COPY_SPEED + final / DISK_SPEED


def _nearest_folder(path: Path) -> Path:
    return next(folder for folder in (path.resolve(), *path.resolve().parents) if folder.exists())


def _check_files(settings: PretrainSettings, dataset: Dataset) -> None:
    """Checks what a run finds out only by writing, or as it comes to each shard."""
    check_run_folder(settings.out, bool(settings.profile))
    if not ((folder := _nearest_folder(settings.out)).is_dir() and os.access(folder, os.W_OK)):
        raise UserError(f"cannot write in {folder}; choose another --out")
    if is_remote(settings.data):
        return
    for group in dataset.manifest.groups:
        for shard in (*group.train, *group.held_out):
            dataset.block(shard, dataset.index(shard)[0])


def _mean_step(task: PretrainTask, model: ModelConfig, batch_size: int) -> costs.Step:
    steps = range(1, 1 + max(6, min(SAMPLE // batch_size, 60)))
    samples = (task.sample(step, min(batch_size, SAMPLE // 6), 1) for step in steps)
    tokens, attended, words = torch.stack([load.cost / share for load, share in samples]).mean(0)
    return costs.Step(float(tokens), model.flops(int(tokens), int(attended), int(words)))


def _engine(job: PretrainJob, model: ModelConfig, layout: Layout, afresh: bool) -> Engine:
    """Builds the run's engine, but for at most two micro-batches a step."""
    count = min(2, layout.deepspeed["gradient_accumulation_steps"])
    short = replace(layout, deepspeed=layout.deepspeed | {"gradient_accumulation_steps": count})
    engine = short.engine(model, job.plan, job.settings.verbose)
    source = job.source if afresh else None
    weights = layout.cluster.patiently(
        lambda: first_weights(engine.model, 0, source, job.tokenizer)
    )
    engine.write(WEIGHT, weights)
    return engine


def _measured(
    engine: Engine, task: PretrainTask, layout: Layout, step: costs.Step, batch_size: int
) -> Cost:
    """Times the micro-batches apart from the update, as only they grow with the batch."""
    cluster, micro_batches = layout.cluster, layout.slicing.micro_batches(batch_size)
    count = min(2, micro_batches)
    sequences = math.ceil(batch_size * count / (cluster.data_ranks * micro_batches))
    marks: list[float] = []

    def mark(*_: object) -> None:
        if cluster.device.type == "cuda":
            torch.cuda.synchronize()
        marks.append(time.perf_counter())

    engine.model.register_forward_pre_hook(mark)
    whole = update = flops = 0.0
    for number in range(TIMED_STEPS + 1):  # the first warms up
        load, _ = cluster.together(lambda: task.sample(number + 1, sequences, count))  # noqa: B023
        marks.clear()
        started = time.perf_counter()  # before the first pass over any sharded sets
        engine.step(load.batches, task.weights(load.targets), 0, load.shard_offsets)
        mark()
        if number:
            whole += marks[-1] - started
            flops += engine.model.config.flops(*load.cost.tolist())
            if count == 2:  # the second micro-batch ends with the update
                first, second, *_ = (later - earlier for earlier, later in pairwise(marks))
                update += second - first
        if cluster.highest(whole > TIMED_SECONDS)[0]:
            break
    update = max(0, update)
    seconds = update / number + (whole - update) / flops * step.flops / cluster.data_ranks
    name = f"{cluster.size} × {hardware.device_name(cluster.device)}, {layout.precision}"
    if cluster.device.type == "cuda":
        total = torch.cuda.get_device_properties(cluster.device).total_memory
        return Cost(name, seconds, hardware.peak_memory(cluster.device) / 1e9, total / 1e9)
    # The heap keeps what a step has used. Saving holds the rank's share of a checkpoint.
    saving = min(
        HELD_BYTES, CHECKPOINT_BYTES * costs.parameters_of(engine.model.config) / cluster.size
    )
    memory = psutil.Process().memory_info().rss + saving
    available = psutil.virtual_memory().total / cluster.local_size
    return Cost(name, seconds, memory / 1e9, available / 1e9)


def _check_without_the_gpus(
    job: PretrainJob, model: ModelConfig, layout: Layout, afresh: bool
) -> None:
    """Opens the source's weights, and has DeepSpeed read its JSON with a miniature of the model."""
    if afresh and job.source:
        job.source.weights()
    miniature = replace(model, layers=1, sentence_layer=1, hidden=2 * model.heads, feed_forward=8)
    with muted_stdout(not job.settings.verbose):
        layout.engine(miniature, job.plan, job.settings.verbose).close()


def _computed(
    settings: PretrainSettings,
    file: DeepSpeedFile,
    model: ModelConfig,
    step: costs.Step,
    gpus: int,
    kind: str,
) -> Cost:
    tensor_ranks, memory = settings.tensor_parallel, costs.GPU_MEMORY[kind]
    if gpus % tensor_ranks or model.heads % tensor_ranks:
        heads = f"the {model.heads} attention heads"
        raise UserError(f"--tensor-parallel {tensor_ranks} must divide --gpus, and {heads}")
    precision, ranks = settings.precision or file.precision or "bf16", gpus // tensor_ranks
    most = settings.micro_batch_size or hardware.shortened(
        hardware.fitting_micro_batch(model, precision, memory), settings.longest
    )
    count = Slicing(0, ranks, most).micro_batches(settings.batch_size)
    stage, width = max(file.stage, precision != "fp32"), hardware.DTYPES[precision].itemsize
    tokens, recompute = step.tokens / ranks / count, settings.activation_checkpointing
    needed = costs.state_bytes(model, stage, ranks, tensor_ranks)
    if "offload_optimizer" in file.owned.zero_optimization:
        needed -= CHECKPOINT_BYTES * costs.parameters_of(model) / gpus
    needed += costs.activation_bytes(model, tokens, width, recompute) / tensor_ranks
    # Recomputing is a second forward pass, and fp32 has no tensor cores.
    flops = step.flops * (4 / 3 if recompute else 1) * (15 if precision == "fp32" else 1)
    seconds = costs.gpu_seconds(model, flops, gpus, kind, stage, count)
    return Cost(f"{gpus} × {kind}, {precision}", seconds, needed / 1e9, memory / 1e9)


def _shortages(cost: Cost, disk: float, out: Path) -> Iterator[str]:
    if cost.memory_gb > cost.available_gb:
        yield f"a rank has only {cost.available_gb:,.0f} GB of memory; {hardware.MEMORY_ADVICE}"
    if disk > (free := shutil.disk_usage(_nearest_folder(out)).free):
        yield f"only {free / 1e9:,.1f} GB are free for {out}; lower --keep-checkpoints"
