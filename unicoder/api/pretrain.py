"""`unicoder pretrain`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from unicoder.api.command import Result, command_with
from unicoder.api.options import Count, DeepSpeedConfig, StrPath
from unicoder.api.process import listening, raise_if_stopped
from unicoder.errors import UserError
from unicoder.trainer import migrations
from unicoder.trainer.runtime.stopping import Signals
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.loading import Layers, load_settings
from unicoder.trainer.settings.pretrain import PretrainSettings
from unicoder.trainer.settings.run import Word
from unicoder.trainer.settings.run_record import CONFIG, read_run_record

WEIGHT_DECAY = 0.1  # without any, Muon's weights grow all through a long run (Liu and others, 2025)


@command_with(PretrainSettings)
def pretrain(
    *,
    deepspeed_config: DeepSpeedConfig = None,
    recipe: Annotated[
        StrPath | None, "a YAML file of settings; or paper, adapt, adapt-long"
    ] = None,
    resume: Annotated[StrPath | None, "continue this run, with its own settings"] = None,
    dry_run: Annotated[bool, "only check the settings, and estimate memory and time"] = False,
    gpus: Annotated[Count | None, Field(le=100_000), "with --dry-run, estimate for N GPUs"] = None,
    gpu_type: Annotated[Literal["a100", "h100", "h200"], Word, "their type"] = "h100",
    **settings: Any,
) -> Result:
    """Pre-trains a model, or resumes a run.

    A setting that is left out comes from the DeepSpeed config, the recipe or the defaults, in that
    order. On a signal, on Ctrl-C or at the time limit, the run saves a checkpoint and stops.
    """
    if gpus and not dry_run:
        raise UserError("--gpus is for --dry-run; a run takes the GPUs that its launcher gives it")
    if resume:
        if recipe or Path(settings.get("out") or resume).resolve() != Path(resume).resolve():
            raise UserError("--resume names the run and its settings; leave out --out and --recipe")
        if not Path(resume, CONFIG).is_file():
            raise UserError(f"--resume {resume}: no run has started there, as it has no {CONFIG}")
        read_run_record(recipe := Path(resume, CONFIG))  # which must not pass for an empty recipe
        settings["out"] = resume
    with nullcontext(Signals()) if dry_run else listening() as signals:
        resolved, file = pretrain_settings(deepspeed_config, recipe, **settings)
        # Only now, as torch takes seconds to import: a typing error need not wait for it.
        from unicoder.trainer.pretrain import dry_run as checking
        from unicoder.trainer.pretrain import job
        from unicoder.trainer.runtime.history import summarise
        from unicoder.trainer.runtime.run_folder import ADAPTATION

        if (resolved.out / ADAPTATION).exists():
            raise UserError(f"{resolved.out} holds a run of `adapt`, which its own command resumes")
        if dry_run:
            return checking.dry_run(resolved, file, gpus, gpu_type.upper())
        raise_if_stopped(job.pretrain(resolved, file, signals))
    return summarise(resolved.out)


def pretrain_settings(
    deepspeed_config: StrPath | None = None, recipe: StrPath | None = None, **flags: Any
) -> tuple[PretrainSettings, DeepSpeedFile]:
    """Resolves the settings, with those of the model to start from, and of a run to resume."""
    begun: dict[str, Any] = {}

    def inherit(first: PretrainSettings) -> Layers:
        from unicoder.trainer.model_files.warm_start import defaults_from  # these import torch
        from unicoder.trainer.runtime.resume import begun_with

        begun.update(begun_with(first.out))
        if not first.init_from:
            return {str(first.out): begun}
        source = defaults_from(first.init_from, first.out)
        if first.defaults == "fast":  # only XLM has either, and it has both
            source["restart_positions"] = source["language_embeddings"]
        return {first.init_from: source, str(first.out): begun}

    settings, file = load_settings(PretrainSettings, flags, recipe, deepspeed_config, inherit)
    update: dict[str, Any] = {}
    if recipe and not Path(recipe).is_file():
        kept = migrations.kept_over_shipped_recipes(begun)
        update = {name: value for name, value in kept.items() if flags.get(name) is None}
    if begun.get("defaults") == "fast":  # an objective that is not named keeps its derived value
        for name in ("shares", "loss_weights"):
            update[name] = begun[name] | getattr(settings, name)
    if settings.sentence_layer and flags.get("layers") and not flags.get("sentence_layer"):
        update["sentence_layer"] = min(settings.sentence_layer, settings.layers)
    settings = settings.model_copy(update=update)
    return settings, file.with_weight_decay(WEIGHT_DECAY) if settings.defaults == "fast" else file
