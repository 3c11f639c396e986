"""`unicoder pretrain`: from settings to a running loop."""

import math
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial

from unicoder.errors import UserError, suggest
from unicoder.model.parallel import split_of
from unicoder.model.unicoder import TrainingPlan, Unicoder
from unicoder.trainer.base.console import muted_stdout
from unicoder.trainer.base.workers import prefetch
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.manifest import Manifest
from unicoder.trainer.data.remote import Cache
from unicoder.trainer.model_files.model_folder import read_config
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.model_files.warm_start import first_weights, new_config, resumed_config
from unicoder.trainer.objectives import OBJECTIVES, THE_PAPERS
from unicoder.trainer.objectives.report import decoded_examples
from unicoder.trainer.pretrain.task import PretrainTask
from unicoder.trainer.runtime import checkpoint, hardware
from unicoder.trainer.runtime.cluster import Cluster, join
from unicoder.trainer.runtime.engine import WEIGHT
from unicoder.trainer.runtime.layout import choose_layout
from unicoder.trainer.runtime.loop import Loop
from unicoder.trainer.runtime.run import Run, claim, compare
from unicoder.trainer.runtime.schedule import learning_rate
from unicoder.trainer.runtime.stopping import Clock, Signals, Stop
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.pretrain import PretrainSettings
from unicoder.trainer.settings.run import flag


def pretrain(settings: PretrainSettings, file: DeepSpeedFile, signals: Signals) -> Stop:
    with ExitStack() as stack:
        stack.enter_context(hardware.explaining_memory())
        with nullcontext() if settings.verbose else muted_stdout():
            cluster = stack.enter_context(join(settings.tensor_parallel, settings.hang_timeout))
            loop = set_up(settings, file, signals, cluster, stack)
        stop = loop.train()
        if stop:
            cluster.say(
                f"stopped {stop.cause}, and saved step {loop.run.step}; the same command resumes"
            )
        else:
            loop.run.export()
            cluster.say(
                f"finished at step {loop.run.step}; the model is in {settings.out / 'model'}"
            )
        return stop


def set_up(
    settings: PretrainSettings,
    file: DeepSpeedFile,
    signals: Signals,
    cluster: Cluster,
    stack: ExitStack,
) -> Loop:
    """All that can be refused is refused before the model is built or the run is written to."""
    together = cluster.together
    dataset = together(lambda: Dataset(settings.data, Cache(settings.cache_dir, settings.cache_gb)))
    objectives = together(lambda: _choose_objectives(settings, dataset.manifest, cluster.say))
    saved, source = claim(settings, cluster, stack), None
    if saved:
        folder = checkpoint.folder_of(settings.out, saved.step)
        model = together(lambda: resumed_config(settings, dataset, read_config(folder)))
    else:
        source = together(lambda: SavedModel(settings.init_from) if settings.init_from else None)
        model = together(lambda: new_config(settings, dataset, source))
    layout = choose_layout(settings, file, model, cluster, "inverse square root")
    settings = settings.model_copy(update={"objectives": objectives, **layout.settings})
    record = settings.model_dump(mode="json") | layout.record
    fingerprints, changes = dataset.manifest.fingerprints(), []
    if saved:
        changes.append(f"resuming {settings.out} from step {saved.step}")
        changes += together(lambda: compare(saved, record, fingerprints, settings.new_data))
    rate = together(
        lambda: learning_rate(layout.schedule, settings.lr, settings.warmup, settings.steps)
    )
    task = together(lambda: PretrainTask(dataset, settings, model.languages, layout.slicing))
    examples = cluster.by_leader(lambda: decoded_examples(dataset, objectives))

    # Before the model exists: a forked worker would keep a copy of every page that then changes.
    steps = range(saved.step + 1 if saved else 1, settings.steps + 1)
    loads = stack.enter_context(prefetch(task.load, steps, settings.loader_workers))
    engine = layout.engine(model, _plan(settings), settings.verbose)
    for line in [*_description(settings, engine.model), *layout.description, *changes]:
        cluster.say(line)
    if not saved:
        start = partial(first_weights, engine.model, settings.seed, source, dataset.tokenizer)
        engine.write(WEIGHT, together(start))

    run = Run(settings, record, fingerprints, model, dataset.tokenizer, engine)
    run.begin(saved, {f"examples/{name}": "\n\n".join(texts) for name, texts in examples.items()})
    clock = Clock(signals, settings.time_limit, settings.save_minutes)
    return Loop(run, task, loads, rate, clock, layout.meter())


def _plan(settings: PretrainSettings) -> TrainingPlan:
    return TrainingPlan(
        frozenset(head for name in settings.objectives for head in OBJECTIVES[name].heads),
        settings.freeze_embeddings,
        settings.activation_checkpointing,
        settings.contrastive_margin,
    )


def _description(settings: PretrainSettings, model: Unicoder) -> list[str]:
    config, parameters = model.config, sum(math.prod(split_of(p).shape) for p in model.parameters())
    return [
        f"model: {settings.init_from or settings.model}, "
        f"{config.architecture} {config.layers} × {config.hidden}, {parameters:,} parameters",
        f"data: {len(config.languages)} language(s), vocabulary {config.vocab_size:,}; "
        f"objectives {','.join(settings.objectives)}",
    ]


def _choose_objectives(
    settings: PretrainSettings, manifest: Manifest, say: Callable[[str], None]
) -> list[str]:
    chosen = []
    for name, objective in OBJECTIVES.items():
        if objective.groups(manifest):
            chosen += [name] if name in (settings.objectives or THE_PAPERS) else []
        elif name in settings.objectives:
            raise UserError(f"{name} needs {objective.needs}, and {settings.data} has none")
        elif not settings.objectives and name in THE_PAPERS:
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
