"""The step from flags and files to settings.

A flag overrides DeepSpeed's JSON, which overrides the recipe, which overrides what the run began
with, if it has, and last the defaults. But a recipe's batch size overrides the JSON's, as its rate
and steps would mean nothing at another.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from unicoder.errors import UserError, suggest
from unicoder.trainer.base.files import from_home
from unicoder.trainer.base.launch import launched_ranks
from unicoder.trainer.formats.text import read_yaml
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.presets import PRESETS, preset_settings
from unicoder.trainer.settings.pretrain import PretrainSettings
from unicoder.trainer.settings.run import RunSettings, flag, lower_case
from unicoder.trainer.settings.run_record import (
    FORMAT,
    IMPLIED_BY_FORMAT_1,
    is_run_record,
    read_run_record,
)

SHIPPED_BATCH = 512  # in ds_configs/
WEIGHT_DECAY = 0.1  # without any, Muon's weights grow all through a long run (Liu and others, 2025)
DEEPSPEED_OWNS = {
    "micro_batch_size": "train_micro_batch_size_per_gpu",
    "precision": "bf16 or fp16",
}
_PATHS = {"data", "out", "cache_dir", "model", "init_from", "teacher"}
Layers = Mapping[str, Mapping[str, Any]]  # each file's settings, from the weakest to the strongest
Kind = TypeVar("Kind", bound=RunSettings)


def load_settings(
    kind: type[Kind],
    flags: Mapping[str, Any],
    recipe: str | PathLike[str] | None = None,
    deepspeed_config: str | PathLike[str] | None = None,
    inherit: Callable[[Kind], Layers] = lambda _: {},
    impose: Callable[[Kind], Layers] = lambda _: {},
) -> tuple[Kind, DeepSpeedFile]:
    """Resolves a run's settings.

    Given a first reading, `inherit` adds layers beneath the recipe, and `impose` above it.
    """
    for name in flags.keys() - kind.model_fields:
        raise UserError(f"unknown setting {name}; {suggest(name, kind.model_fields)}")
    flags = {name: _plain(value) for name, value in flags.items() if value is not None}
    record = read_run_record(Path(recipe)) if recipe and is_run_record(Path(recipe)) else None
    if record and not record.settings.keys() <= kind.model_fields.keys():
        raise UserError(f"{recipe} is of a run of another command, or has unknown settings")
    if recipe and record:
        _check_beside_record(kind, flags, Path(recipe), record.settings)
    layers = (
        {str(recipe): record.settings if record else read_recipe(Path(recipe), kind)}
        if recipe
        else {}
    )
    file = DeepSpeedFile.read(Path(deepspeed_config)) if deepspeed_config else DeepSpeedFile()
    first = validate(kind, layers, flags)
    from_json = file.settings(max(1, launched_ranks() // first.tensor_parallel))
    # The shipped files serve every command, so their batch size is only a default.
    is_shipped = (
        from_json.get("batch_size") == SHIPPED_BATCH and "micro_batch_size" not in from_json
    )
    if "batch_size" in first.model_fields_set or is_shipped:
        from_json.pop("batch_size", None)
    settings = validate(
        kind, {**inherit(first), **layers, **impose(first), file.name: from_json}, flags
    )
    file = record.beneath(file) if record else file
    is_ours = isinstance(settings, PretrainSettings) and settings.defaults == "fast"
    return settings, file.decaying(WEIGHT_DECAY) if is_ours else file


def _check_beside_record(
    kind: type[RunSettings], flags: Mapping[str, Any], path: Path, recorded: Mapping[str, Any]
) -> None:
    """Refuses flags that would be ignored, and a copied record that would train its original."""
    for name in {"model", "init_from"} & flags.keys() if kind is PretrainSettings else ():
        if flags[name] != recorded.get(name):
            raise UserError(f"{flag(name)}: {path} has another model; leave one of them out")
    out = Path(recorded.get("out", path.parent))
    if "out" not in flags and out.resolve() != path.parent.resolve():
        raise UserError(f"{path} is the record of the run {out}; say where to train with --out")


def _plain(value: Any) -> Any:
    return fspath(value) if isinstance(value, PathLike) else value


def read_recipe(path: Path, kind: type[RunSettings] = PretrainSettings) -> dict[str, Any]:
    """Reads the settings in a recipe. `path` may be the name of a shipped one."""
    if not path.is_file() and path.name == str(path) and not path.suffix:
        folder = Path(__file__).with_name("recipes") / (
            "" if kind is PretrainSettings else "finetune"
        )
        shipped = {file.stem: file for file in folder.glob("*.yaml")}
        if path.name not in shipped:
            raise UserError(
                f"--recipe {path} is no file and no shipped recipe; {suggest(path.name, shipped)}"
            )
        path = shipped[path.name]
    recipe, implied = {}, dict[str, str]()
    for key, value in read_yaml(path).items():
        name = key.lower().replace("-", "_")
        if name == "format":
            if value not in map(str, range(1, FORMAT + 1)):
                raise UserError(f"{path} is not of format 1 or {FORMAT}; upgrade unicoder-trainer")
            implied = IMPLIED_BY_FORMAT_1 if value == "1" and kind is PretrainSettings else {}
        elif name in DEEPSPEED_OWNS:
            raise UserError(
                f"{path}: {key} belongs to DeepSpeed's JSON, as {DEEPSPEED_OWNS[name]}; "
                f"set it there, or pass {flag(name)}"
            )
        elif name not in kind.model_fields:
            raise UserError(f"{path}: unknown setting {key}; {suggest(name, kind.model_fields)}")
        elif name in recipe:
            raise UserError(f"{path}: {name} is given twice")
        elif value not in ("", "null", "~"):
            recipe[name] = value
    return implied | recipe


def _preset(layers: Layers, flags: Mapping[str, Any]) -> Layers:
    given, origin = _merged(layers, flags), partial(_origin, layers, flags)
    if "model" in given and "init_from" in given:
        raise UserError(
            f"{origin('model')} and {origin('init_from')} both name the model; give one"
        )
    preset = lower_case(given.get("model", PretrainSettings.model_fields["model"].default))
    if not isinstance(preset, str) or preset not in PRESETS:
        hint = suggest(preset if isinstance(preset, str) else "", PRESETS)
        if re.search("/|bert|xlm", str(preset)) or Path(str(given["model"])).is_dir():
            hint = f"to continue from a trained model, use --init-from {given['model']}"
        raise UserError(f"{origin('model')}: unknown preset; {hint}")
    paper = lower_case(given.get("defaults", preset)) == "paper"  # as the paper's model implies
    muon = lower_case(given.get("optimizer")) == "muon"
    return {f"--model {preset}": preset_settings(preset, paper, muon, "init_from" in given)}


def validate(kind: type[Kind], layers: Layers, flags: Mapping[str, Any]) -> Kind:
    """Merges the layers and the flags. An error names the one that gave the bad value."""
    layers = {**_preset(layers, flags), **layers} if kind is PretrainSettings else layers
    try:
        given = _merged(layers, flags)
        settings = kind(**given | {name: from_home(given[name]) for name in _PATHS & given.keys()})
    except ValidationError as error:
        first = max(error.errors(), key=lambda each: each["type"] != "float_type")
        value = f" {first['input']}" if isinstance(first["input"], str | int | float) else ""
        cause = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
        cause = {"missing": "must be given", "too_short": "must not be empty"}.get(
            first["type"], cause
        )
        raise UserError(f"{_origin(layers, flags, str(first['loc'][0]))}{value}: {cause}") from None
    if (
        isinstance(settings, PretrainSettings)
        and "layers" in flags
        and "sentence_layer" not in flags
    ):
        # A recipe's sentence layer gives way to a flag that leaves fewer blocks.
        layer = settings.sentence_layer and min(settings.sentence_layer, settings.layers)
        return settings.model_copy(update={"sentence_layer": layer})
    return settings


def _merged(layers: Layers, flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for layer in (*layers.values(), flags) for name, value in layer.items()}


def _origin(layers: Layers, flags: Mapping[str, Any], name: str) -> str:
    files = [file for file, layer in layers.items() if name in layer]
    return flag(name) if name in flags or not files else f"{files[-1]}: {name}"
