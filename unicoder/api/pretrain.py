"""`unicoder pretrain`."""

from typing import Any

from unicoder.api.command import Result, StrPath, command, taking
from unicoder.api.process import listening, raise_if_stopped
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.loading import Layers, load_settings
from unicoder.trainer.settings.pretrain import PretrainSettings


@taking(PretrainSettings)
@command
def pretrain(
    *, deepspeed_config: StrPath | None = None, recipe: StrPath | None = None, **settings: Any
) -> Result:
    """Pre-trains a model, or resumes, and returns the state of the run as `inspect` gives it.

    A setting that is left out comes from `deepspeed_config`, `recipe` or the preset. A signal or
    the time limit saves the run and raises `StoppedError`, and Ctrl-C raises `KeyboardInterrupt`.
    """
    with listening() as signals:
        resolved, file = pretrain_settings(deepspeed_config, recipe, **settings)
        # Only now, as torch takes seconds to import: a typing error need not wait for it.
        from unicoder.trainer.pretrain import job
        from unicoder.trainer.runtime.history import summarise

        raise_if_stopped(job.pretrain(resolved, file, signals))
    return summarise(resolved.out)


def pretrain_settings(
    deepspeed_config: StrPath | None = None, recipe: StrPath | None = None, **flags: Any
) -> tuple[PretrainSettings, DeepSpeedFile]:
    def inherit(first: PretrainSettings) -> Layers:
        if not first.init_from:
            return {}
        from unicoder.trainer.model_files.warm_start import defaults_from

        return {first.init_from: defaults_from(first.init_from, first.out)}

    return load_settings(PretrainSettings, flags, recipe, deepspeed_config, inherit)
