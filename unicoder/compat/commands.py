"""The functions that each module of release 0.1.0's command line had."""

from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from unicoder.api.command import names_in
from unicoder.api.pretrain import pretrain_settings
from unicoder.errors import StoppedError
from unicoder.trainer import cli
from unicoder.trainer.cli.arguments import parse_command
from unicoder.trainer.runtime.stopping import RESUMABLE
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.settings.loading import load_settings
from unicoder.trainer.settings.pretrain import PretrainSettings
from unicoder.trainer.settings.run import RunSettings

_PATHS = "out", "file", "corpus", "folder", "recipe", "deepspeed_config"


def parse(argv: Sequence[str], default_command: str | None) -> Namespace:
    """Returns every flag, with its default or its value in its own type."""
    arguments = parse_command(argv, default_command)
    values = vars(arguments)
    function = getattr(import_module(f"unicoder.api.{arguments.command}"), arguments.command)
    for name, parameter in signature(function).parameters.items():
        if (
            name in (*PretrainSettings.model_fields, *FinetuneSettings.model_fields)
            and "recipe" in signature(function).parameters
        ):
            continue  # a setting was text, and absent unless given
        value = (
            TypeAdapter(parameter.annotation).validate_python(values[name])
            if values.get(name)
            else values.get(name, parameter.default)
        )
        if name in ("columns", "keep") or (name, arguments.command) == ("langs", "download"):
            value = names_in(value)
        if arguments.command == "evaluate" and name in ("model", "data") and len(value) == 1:
            (value,) = value
        values[name] = Path(value) if name in _PATHS and value else value
    if "vocab_size" in values and not values["tokenizer"]:
        values["vocab_size"] = values["vocab_size"] or 95_000
    values.setdefault("json", False)
    return arguments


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
