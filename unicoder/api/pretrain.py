"""`unicoder pretrain`."""

from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from unicoder.api.command import Result, command_with
from unicoder.api.options import Count, DeepSpeedConfig, StrPath
from unicoder.api.process import listening, raise_if_stopped
from unicoder.errors import UserError
from unicoder.trainer.runtime.stopping import Signals
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.loading import Layers, load_settings
from unicoder.trainer.settings.pretrain import PretrainSettings
from unicoder.trainer.settings.run import Word
from unicoder.trainer.settings.run_record import CONFIG, read_run_record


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
    @cache
    def begun(run: Path) -> dict[str, Any]:
        from unicoder.trainer.runtime.resume import begun_with  # which imports torch

        return begun_with(run)

    def inherit(first: PretrainSettings) -> Layers:
        layers = {}
        if first.init_from:
            from unicoder.trainer.model_files.warm_start import defaults_from

            layers[first.init_from] = source = defaults_from(first.init_from, first.out)
            if first.defaults == "fast":  # XLM's two habits go together, and no other has either
                source["restart_positions"] = source["language_embeddings"]
        return layers | {str(first.out): begun(first.out)}

    def impose(first: PretrainSettings) -> Layers:
        """The shipped recipes have gained settings since release 0.2.0, which its runs lack."""
        own, is_shipped = begun(first.out), recipe and not Path(recipe).is_file()
        is_papers = is_shipped and own.get("defaults") == "paper"
        names = ("defaults", "max_epochs", "hold") if is_papers else ()
        return {f"the run in {first.out}": {name: own[name] for name in names}}

    settings, file = load_settings(
        PretrainSettings, flags, recipe, deepspeed_config, inherit, impose
    )
    if (own := begun(settings.out)).get("defaults") == "fast":  # what is not named was derived
        by_objective = {
            name: own[name] | getattr(settings, name) for name in ("shares", "loss_weights")
        }
        settings = settings.model_copy(update=by_objective)
    return settings, file
