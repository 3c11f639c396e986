"""The step from flags and files to settings.

A flag overrides DeepSpeed's JSON, which overrides the recipe, which overrides the preset. But a
recipe's batch size overrides the JSON's, as its rate and steps would mean nothing at another.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from unicoder.errors import UserError, suggest
from unicoder.trainer.formats.text import read_yaml
from unicoder.trainer.settings.presets import PRESETS
from unicoder.trainer.settings.pretrain import PretrainSettings
from unicoder.trainer.settings.run import RunSettings, _lower, flag

FORMAT = 1  # of recipes and RUN/config.yaml
DEEPSPEED_OWNS = {
    "micro_batch_size": "train_micro_batch_size_per_gpu",
    "precision": "bf16 or fp16",
}
Layers = Mapping[str, Mapping[str, Any]]  # each file's settings, from the weakest to the strongest
Kind = TypeVar("Kind", bound=RunSettings)


def read_recipe(path: Path, kind: type[RunSettings] = PretrainSettings) -> dict[str, Any]:
    """`path` may be the name of a shipped one."""
    if not path.is_file() and path.name == str(path) and not path.suffix:
        shipped = {file.stem: file for file in Path(__file__).with_name("recipes").glob("*.yaml")}
        if path.name not in shipped:
            raise UserError(
                f"--recipe {path} is no file and no shipped recipe; {suggest(path.name, shipped)}"
            )
        path = shipped[path.name]
    recipe = {}
    for key, value in read_yaml(path).items():
        name = key.lower().replace("-", "_")
        if name == "format":
            if value != str(FORMAT):
                raise UserError(f"{path} is not of format {FORMAT}; upgrade unicoder-trainer")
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
    return recipe


def resolve(layers: Layers, flags: Mapping[str, Any]) -> PretrainSettings:
    """Those of pre-training, over their preset's."""
    given, origin = _merged(layers, flags), partial(_origin, layers, flags)
    if "model" in given and "init_from" in given:
        raise UserError(
            f"{origin('model')} and {origin('init_from')} both name the model; give one"
        )
    preset = _lower(given.get("model", PretrainSettings.model_fields["model"].default))
    if not isinstance(preset, str) or preset not in PRESETS:
        hint = suggest(preset if isinstance(preset, str) else "", PRESETS)
        raise UserError(f"{origin('model')}: unknown preset; {hint}")
    return validate(
        PretrainSettings, {f"--model {preset}": PRESETS[preset]._asdict(), **layers}, flags
    )


def validate(kind: type[Kind], layers: Layers, flags: Mapping[str, Any]) -> Kind:
    try:
        return kind(**_merged(layers, flags))
    except ValidationError as error:
        first = error.errors()[0]
        value = f" {first['input']}" if isinstance(first["input"], str | int | float) else ""
        cause = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
        cause = cause.replace("Field required", "must be given")
        raise UserError(f"{_origin(layers, flags, str(first['loc'][0]))}{value}: {cause}") from None


def _merged(layers: Layers, flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for layer in (*layers.values(), flags) for name, value in layer.items()}


def _origin(layers: Layers, flags: Mapping[str, Any], name: str) -> str:
    files = [file for file, layer in layers.items() if name in layer]
    return flag(name) if name in flags or not files else f"{files[-1]}: {name}"
