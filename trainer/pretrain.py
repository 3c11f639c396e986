"""`unicoder pretrain`: from settings to a running loop."""

import math
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial

from unicoder.errors import UserError, suggest
from unicoder.model.config import ModelConfig
from unicoder.model.ops.backends import select_kernels
from unicoder.model.parallel import split_of
from unicoder.model.unicoder import Unicoder
from unicoder.trainer.config import Settings, flag
from unicoder.trainer.console import muted_stdout
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.data.manifest import Manifest
from unicoder.trainer.data.remote import Cache
from unicoder.trainer.data.report import decoded_examples
from unicoder.trainer.model_folder import read_config
from unicoder.trainer.objectives import OBJECTIVES
from unicoder.trainer.pretraining import Pretraining
from unicoder.trainer.runtime import checkpoint, hardware
from unicoder.trainer.runtime.cluster import Cluster, join
from unicoder.trainer.runtime.deepspeed_file import DeepSpeedFile
from unicoder.trainer.runtime.engine import Engine, deepspeed_schedule
from unicoder.trainer.runtime.loop import Loop
from unicoder.trainer.runtime.monitor import Meter
from unicoder.trainer.runtime.run import Run, claim, compare
from unicoder.trainer.runtime.schedule import inverse_square_root
from unicoder.trainer.runtime.stopping import Clock, Signals, Stop
from unicoder.trainer.workers import ahead

STOPPED_BY = {
    Stop.TIME_LIMIT: "near the time limit",
    Stop.SIGNAL: "by a signal",
    Stop.CTRL_C: "by Ctrl-C",
}


def pretrain(settings: Settings, file: DeepSpeedFile, signals: Signals) -> Stop:
    with ExitStack() as stack:
        stack.enter_context(hardware.explaining_memory())
        with nullcontext() if settings.verbose else muted_stdout():
            cluster = stack.enter_context(join(settings.tensor_parallel, settings.hang_timeout))
            loop = set_up(settings, file, signals, cluster, stack)
        stop = loop.train()
        if stop:
            cluster.say(
                f"stopped {STOPPED_BY[stop]}, and saved step {loop.run.step}; "
                "the same command resumes"
            )
        else:
            loop.run.export()
            cluster.say(
                f"finished at step {loop.run.step}; the model is in {settings.out / 'model'}"
            )
        return stop


def set_up(
    settings: Settings, file: DeepSpeedFile, signals: Signals, cluster: Cluster, stack: ExitStack
) -> Loop:
    """All that can be refused is refused before the model is built or the run is written to."""
    dataset = cluster.together(
        lambda: Dataset(settings.data, Cache(settings.cache_dir, settings.cache_gb))
    )
    manifest = dataset.manifest
    objectives = cluster.together(lambda: _choose_objectives(settings, manifest, cluster.say))
    saved = claim(settings, cluster, stack)
    languages = manifest.languages
    if saved:
        languages = read_config(checkpoint.folder_of(settings.out, saved.step)).languages
    model = cluster.together(lambda: _model_config(settings, manifest, languages))

    # Nodes may differ, and the ranks must not.
    native = cluster.gather(hardware.native_precisions(cluster.device))
    common = [precision for precision in native[0] if all(precision in each for each in native)]
    precision, note = hardware.choose_precision(
        settings.precision, file.precision, common, cluster.device
    )
    fitting = cluster.gather(hardware.choose_micro_batch(model, precision, cluster.device))
    micro = settings.micro_batch_size or min(fitting)
    slicing = Slicing(cluster.data_rank, cluster.data_ranks, micro)
    accumulation = slicing.micro_batches(settings.batch_size)
    engine_config, notes = file.for_engine(precision, micro, accumulation)
    chosen = {"objectives": objectives, "precision": precision, "micro_batch_size": micro}
    settings = settings.model_copy(update=chosen)
    kernels = cluster.together(
        lambda: select_kernels(settings.kernels, cluster.device, hardware.DTYPES[precision])
    )
    adam, scheduler = file.owned.optimizer.params, file.owned.scheduler
    record = settings.model_dump(mode="json") | {
        "kernels": kernels.name,
        "ranks": cluster.size,
        "zero_optimization": engine_config["zero_optimization"],
        "gradient_clipping": engine_config["gradient_clipping"],
        "adam": adam.model_dump(mode="json", exclude={"lr", "torch_adam"}),
        "scheduler": scheduler.model_dump() if scheduler else "inverse square root",
    }
    if saved:
        notes.append(f"resuming {settings.out} from step {saved.step}")
        notes += cluster.together(
            lambda: compare(saved, record, manifest.fingerprints(), settings.new_data)
        )
    rate: Callable[[int], float] = partial(
        inverse_square_root, lr=settings.lr, warmup=settings.warmup
    )
    if scheduler:
        rate = cluster.together(
            lambda: deepspeed_schedule(scheduler, settings.lr, settings.warmup, settings.steps)
        )
    task = cluster.together(lambda: Pretraining(dataset, settings, languages, slicing))
    examples = cluster.by_leader(lambda: decoded_examples(dataset, objectives))
    # Before the model exists: a forked worker would keep a copy of every page that then changes.
    steps = range(saved.step + 1 if saved else 1, settings.steps + 1)
    loads = stack.enter_context(ahead(task.load, steps, settings.loader_workers))

    if cluster.device.type == "cpu":
        hardware.keep_freed_memory()
        cluster.together(
            lambda: _check_fit(model, engine_config["zero_optimization"]["stage"], cluster)
        )
    build = partial(Unicoder, model, kernels, cluster.tensor, settings.activation_checkpointing)
    engine = cluster.together(lambda: Engine(build, engine_config, adam, cluster, settings.verbose))
    parameters = sum(math.prod(split_of(p).shape) for p in engine.model.parameters())
    for line in [
        f"model: {settings.model}, {model.architecture} {model.layers} × {model.hidden}, "
        f"{parameters:,} parameters",
        f"data: {len(languages)} language(s), vocabulary {model.vocab_size:,}; "
        f"objectives {','.join(objectives)}",
        f"running: {cluster.size} × {hardware.device_name(cluster.device)}, {precision}, "
        f"ZeRO {engine.stage}, tensor parallel {cluster.tensor.size}; "
        f"batch {settings.batch_size} in {accumulation} micro-batch(es) a rank",
        f"kernels: {kernels.name}: {kernels.summary}",
        *filter(None, [note, *notes]),
    ]:
        cluster.say(line)

    run = Run(settings, record, manifest.fingerprints(), model, dataset.tokenizer, engine)
    run.begin(saved, {f"examples/{name}": "\n\n".join(texts) for name, texts in examples.items()})
    meter = Meter(cluster.size * hardware.peak_flops(cluster.device, precision))
    clock = Clock(signals, settings.time_limit, settings.save_minutes)
    return Loop(run, task, loads, rate, clock, meter)


def _choose_objectives(
    settings: Settings, manifest: Manifest, say: Callable[[str], None]
) -> list[str]:
    chosen = []
    for name, objective in OBJECTIVES.items():
        if objective.groups(manifest):
            chosen += [name] if name in (settings.objectives or OBJECTIVES) else []
        elif name in settings.objectives:
            raise UserError(f"{name} needs {objective.needs}, and {settings.data} has none")
        elif not settings.objectives:
            say(f"leaving out {name}: it needs {objective.needs}, and the data has none")
    for setting in ("objectives", "shares", "loss_weights"):
        for name in getattr(settings, setting):
            if name not in OBJECTIVES:
                raise UserError(
                    f"{flag(setting)}: unknown objective {name}; {suggest(name, OBJECTIVES)}"
                )
    if not chosen:
        raise UserError(f"{settings.data} has no text to train on")
    return chosen


def _model_config(
    settings: Settings, manifest: Manifest, languages: tuple[str, ...]
) -> ModelConfig:
    if unknown := sorted(set(manifest.languages) - set(languages)):
        raise UserError(
            f"{settings.data} has languages that the model in {settings.out} lacks: "
            f"{', '.join(unknown)}; prepare it with --langs {','.join(languages)}, "
            "or choose another --out"
        )
    return ModelConfig(
        manifest.vocab_size,
        languages,
        settings.architecture,
        settings.layers,
        settings.hidden,
        settings.heads,
        settings.language_embeddings,
        dropout=settings.dropout,
    )


def _check_fit(model: ModelConfig, stage: int, cluster: Cluster) -> None:
    """Against the least that a parameter takes: 12 bytes of optimiser state and 4 of the rest."""
    parameters = (model.block_parameters + model.vocab_size * model.hidden) / cluster.tensor.size
    shared = {0: 0, 1: 12, 2: 14, 3: 16}[stage]
    hardware.check_host_memory(
        cluster.local_size * parameters * (16 - shared + shared / cluster.data_ranks)
    )
