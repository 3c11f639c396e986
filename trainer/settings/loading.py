"""Resolves a run's settings from its flags and files.

From the strongest to the weakest: a flag, DeepSpeed's JSON, the recipe, what the run began with if
it is resumed, the model preset, and the defaults. But a recipe's batch size overrides the JSON's,
as its learning rate and steps would mean nothing at another.
"""

import re
from collections.abc import Callable, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from unicoder.errors import UserError, suggest
from unicoder.trainer import migrations
from unicoder.trainer.base.files import from_home
from unicoder.trainer.base.launch import launched_ranks
from unicoder.trainer.formats.yaml_files import read_yaml
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.presets import PRESETS, preset_settings
from unicoder.trainer.settings.pretrain import PretrainSettings
from unicoder.trainer.settings.run import RunSettings, flag, lower_case
from unicoder.trainer.settings.run_record import FORMAT, RunRecord, is_run_record, read_run_record

SHIPPED_BATCH = 512  # in ds_configs/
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
) -> tuple[Kind, DeepSpeedFile]:
    """`inherit` is given the settings of the flags and the recipe, and adds layers beneath them."""
    flags = {name: _plain(value) for name, value in flags.items() if value is not None}
    layers, record = {}, None
    if recipe and is_run_record(Path(recipe)):
        record = _record_as_recipe(Path(recipe), kind, flags)
        layers[str(recipe)] = record.settings
    elif recipe:
        layers[str(recipe)] = _read_recipe(Path(recipe), kind)
    file = DeepSpeedFile.read(Path(deepspeed_config)) if deepspeed_config else DeepSpeedFile()
    first = validate(kind, layers, flags)
    from_json = file.settings(max(1, launched_ranks() // first.tensor_parallel))
    # The shipped files serve every command, so their batch size is only a default.
    is_shipped = (
        from_json.get("batch_size") == SHIPPED_BATCH and "micro_batch_size" not in from_json
    )
    if "batch_size" in first.model_fields_set or is_shipped:
        from_json.pop("batch_size", None)
    settings = validate(kind, {**inherit(first), **layers, file.name: from_json}, flags)
    return settings, record.beneath(file) if record else file


def _plain(value: Any) -> Any:
    return fspath(value) if isinstance(value, PathLike) else value


def _record_as_recipe(path: Path, kind: type[RunSettings], flags: Mapping[str, Any]) -> RunRecord:
    """Refuses flags that would be ignored, and a copied record that would train its original."""
    record = read_run_record(path)
    if not record.settings.keys() <= kind.model_fields.keys():
        raise UserError(f"{path} is of a run of another command, or has unknown settings")
    for name in ("model", "init_from"):
        if kind is PretrainSettings and name in flags and flags[name] != record.settings.get(name):
            raise UserError(f"{flag(name)}: {path} has another model; leave one of them out")
    out = Path(record.settings.get("out", path.parent))
    if "out" not in flags and out.resolve() != path.parent.resolve():
        raise UserError(f"{path} is the record of the run {out}; say where to train with --out")
    return record


def _read_recipe(path: Path, kind: type[RunSettings]) -> dict[str, Any]:
    """`path` may be the name of a shipped recipe."""
    if not path.is_file() and path.name == str(path) and not path.suffix:
        folder = Path(__file__).with_name("recipes")
        files = folder.glob("*.yaml" if kind is PretrainSettings else "finetune/*.yaml")
        shipped = {file.stem: file for file in files}
        if path.name not in shipped:
            raise UserError(
                f"--recipe {path} is no file and no shipped recipe; {suggest(path.name, shipped)}"
            )
        path = shipped[path.name]
    recipe, version = {}, FORMAT
    for key, value in read_yaml(path).items():
        name = key.lower().replace("-", "_")
        if name == "format":
            if value not in map(str, range(1, FORMAT + 1)):
                raise UserError(f"{path} is not of format 1 or {FORMAT}; upgrade unicoder-trainer")
            version = int(value)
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
    return migrations.pretraining_recipe(recipe, version) if kind is PretrainSettings else recipe


def validate(kind: type[Kind], layers: Layers, flags: Mapping[str, Any]) -> Kind:
    """Merges the layers and the flags. An error names the one that gave the bad value."""
    if kind is PretrainSettings:
        layers = {**_preset(layers, flags), **layers}
    given = _merged(layers, flags)
    try:
        return kind(**given | {name: from_home(given[name]) for name in _PATHS & given.keys()})
    except ValidationError as error:
        # Of a setting that takes a number or a list, report the form that was given.
        first = max(error.errors(), key=lambda each: each["type"] != "float_type")
        value = f" {first['input']}" if isinstance(first["input"], str | int | float) else ""
        cause = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
        plainer = {"missing": "must be given", "too_short": "must not be empty"}
        origin = _origin(layers, flags, str(first["loc"][0]))
        raise UserError(f"{origin}{value}: {plainer.get(first['type'], cause)}") from None


def _preset(layers: Layers, flags: Mapping[str, Any]) -> Layers:
    given, origin = _merged(layers, flags), _origin(layers, flags, "model")
    if "model" in given and "init_from" in given:
        other = _origin(layers, flags, "init_from")
        raise UserError(f"{origin} and {other} both name the model; give one")
    model = str(given.get("model", PretrainSettings.model_fields["model"].default))
    if (preset := lower_case(model)) not in PRESETS:
        hint = suggest(preset, PRESETS)
        if re.search("/|bert|xlm", preset) or Path(model).is_dir():
            hint = f"to continue from a trained model, use --init-from {model}"
        raise UserError(f"{origin}: unknown preset; {hint}")
    paper = lower_case(given.get("defaults", preset)) == "paper"  # as the paper's model implies
    muon = lower_case(given.get("optimizer")) == "muon"
    return {f"--model {preset}": preset_settings(preset, paper, muon, "init_from" in given)}


def _merged(layers: Layers, flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for layer in (*layers.values(), flags) for name, value in layer.items()}


def _origin(layers: Layers, flags: Mapping[str, Any], name: str) -> str:
    files = [file for file, layer in layers.items() if name in layer]
    return flag(name) if name in flags or not files else f"{files[-1]}: {name}"
