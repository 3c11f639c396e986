"""The functions that each module of release 0.1.0's command line had."""

from argparse import Namespace
from typing import Any

from unicoder.api.pretrain import pretrain_settings
from unicoder.errors import StoppedError
from unicoder.trainer import cli
from unicoder.trainer.runtime.stopping import RESUMABLE
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.settings.loading import load_settings
from unicoder.trainer.settings.pretrain import PretrainSettings
from unicoder.trainer.settings.run import RunSettings


def run(arguments: Namespace) -> int:
    try:
        cli.run(arguments)
    except StoppedError:
        return RESUMABLE
    return 0


def configure_pretraining(arguments: Namespace) -> tuple[PretrainSettings, DeepSpeedFile]:
    flags = _flags(arguments, PretrainSettings)
    return pretrain_settings(arguments.deepspeed_config, arguments.recipe, **flags)


def configure_finetuning(arguments: Namespace) -> tuple[FinetuneSettings, DeepSpeedFile]:
    flags = _flags(arguments, FinetuneSettings)
    return load_settings(FinetuneSettings, flags, arguments.recipe, arguments.deepspeed_config)


def _flags(arguments: Namespace, kind: type[RunSettings]) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in kind.model_fields}
