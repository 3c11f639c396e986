"""The settings of a run. Each is a flag, and a key in a recipe.

A flag overrides DeepSpeed's JSON, which overrides the recipe, which overrides the preset. But a
recipe's batch size overrides the JSON's, as its rate and steps would mean nothing at another.
"""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from unicoder.errors import UserError, suggest
from unicoder.trainer.presets import PRESETS
from unicoder.trainer.text import read_yaml

FORMAT = 1  # of recipes and RUN/config.yaml
DEEPSPEED_OWNS = {
    "micro_batch_size": "train_micro_batch_size_per_gpu",
    "precision": "bf16 or fp16",
}
SECTIONS = (
    "files",
    "model",
    "objectives",
    "data",
    "training",
    "speed and memory",
    "watching",
    "safety",
)
# The step plan and the shape of the weights rest on these, so a run keeps them for life.
FIXED_FOR_A_RUN = (
    "architecture", "layers", "hidden", "heads", "language_embeddings", "sentence_layer",
    "init_from", "freeze_embeddings", "contrastive_pairs",
    "objectives", "shares", "schedule", "alpha", "batch_size", "seed",
)  # fmt: skip


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _names(value: Any) -> Any:
    """`mlm,tlm`, or a list."""
    if isinstance(value, str):
        value = re.findall(r"[^,;\s]+", value)
    return [_lower(name) for name in value] if isinstance(value, list) else value


def _numbers_by_name(value: Any) -> Any:
    """`mlm=2,tlm=1`, or a mapping."""
    if isinstance(value, str):
        value = dict(name.partition("=")[::2] for name in _names(value))
    return {_lower(k): v for k, v in value.items()} if isinstance(value, dict) else value


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", value.strip())):
        raise ValueError("write HH:MM:SS, or D-HH:MM:SS")
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


Layers = Mapping[str, Mapping[str, Any]]  # each file's settings, from the weakest to the strongest
Count = Annotated[int, Field(ge=1, le=10**12)]
Natural = Annotated[int, Field(ge=0, le=10**12)]
Positive = Annotated[float, Field(gt=0)]
ByObjective = Annotated[dict[str, Positive], BeforeValidator(_numbers_by_name)]
Precision = Literal["bf16", "fp16", "fp32"]
Word = BeforeValidator(_lower)
Words = BeforeValidator(_names)


def setting(section: str, description: str, default: Any = ..., **limits: Any) -> Any:
    return Field(default, description=description, title=section, **limits)


class RunSettings(BaseModel):
    """What pre-training and fine-tuning share. Each gives the first five their own defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    out: Path
    steps: int
    batch_size: int
    lr: float
    seed: int

    freeze_embeddings: bool = setting("model", "leave the token embeddings as they are", False)
    dropout: float = setting(
        "model", "on embeddings, attention and residual branches", 0.1, ge=0, lt=1
    )

    micro_batch_size: Count | None = setting(
        "speed and memory", "sequences that a rank computes at once (default: by its memory)", None
    )
    precision: Annotated[Precision | None, Word] = setting(
        "speed and memory", "bf16, fp16 or fp32 (default: the best that the hardware has)", None
    )
    kernels: Annotated[Literal["auto", "apex", "triton", "cpp", "plain"], Word] = setting(
        "speed and memory", "force a back end: apex, triton, cpp or plain", "auto"
    )
    tensor_parallel: Count = setting(
        "speed and memory", "ranks that share one copy of the model", 1
    )
    activation_checkpointing: bool = setting(
        "speed and memory", "recompute each block in the backward pass", False
    )
    loader_workers: int = setting(
        "speed and memory", "processes that load for each rank", 2, ge=0, le=64
    )

    log_every: Count = setting("watching", "steps between lines of metrics", 10)
    profile: Natural = setting("watching", "record a torch.profiler trace of this many steps", 0)
    verbose: bool = setting("watching", "show DeepSpeed's own messages", False)

    save_every: Natural = setting("safety", "steps between checkpoints; 0 is by minutes only", 1000)
    save_minutes: Positive = setting("safety", "the most minutes between checkpoints", 30)
    keep_checkpoints: Count = setting("safety", "how many of the newest stay", 3)
    time_limit: Annotated[Count | None, BeforeValidator(_seconds)] = setting(
        "safety", "HH:MM:SS; save and stop shortly before this much time has passed", None
    )
    hang_timeout: Positive = setting("safety", "seconds without progress that end the job", 600)
    max_skipped: Count = setting("safety", "non-finite steps in a row that end the job", 25)

    @classmethod
    def by_section(cls) -> list[tuple[str, FieldInfo]]:
        """Within a section, the command's own settings come before the shared ones."""
        places = {name: place for place, name in enumerate(cls.__annotations__)}
        return sorted(
            cls.model_fields.items(),
            key=lambda item: (SECTIONS.index(item[1].title), places.get(item[0], len(places))),
        )


Kind = TypeVar("Kind", bound=RunSettings)


class Settings(RunSettings):
    """Those of pre-training."""

    data: str = setting("files", "prepared data: a folder or an address", "data/shards")
    out: Path = setting(
        "files", "the run's folder; the same command resumes it", Path("runs/pretrain")
    )
    new_data: bool = setting("files", "let a resumed run go on with other text", False)
    cache_dir: Path | None = setting(
        "files", "for remote shards, on each node (default: in $TMPDIR)", None
    )
    cache_gb: Positive = setting("files", "the size of that cache", 50)

    model: Annotated[str, Word] = setting("model", f"a preset: {', '.join(PRESETS)}", "base")
    init_from: str | None = setting(
        "model",
        "in place of a preset: one of our models, or XLM or XLM-R by folder or hub name",
        None,
    )
    architecture: Annotated[str, Word] = setting("model", "xlm, xlm-r or megatron")
    layers: int = setting("model", "blocks; with --init-from, the first N are kept", ge=1, le=1024)
    hidden: int = setting("model", "width", ge=2, le=65536)
    heads: Count = setting("model", "attention heads")
    language_embeddings: bool = setting("model", "add a vector for each token's language", True)
    sentence_layer: Count | None = setting(
        "model", "the block whose mean is a sentence's vector (default: two thirds up)", None
    )

    objectives: Annotated[list[str], Words] = setting(
        "objectives",
        "of mlm,tlm,wr,pc,xmlm,contrastive (default: the first five, if the data can feed them)",
        [],
    )
    shares: ByObjective = setting(
        "objectives", "of the sequences, as mlm=2,tlm=1 (default: 1 each)", {}
    )
    loss_weights: ByObjective = setting("objectives", "as pc=0.5 (default: 1 each)", {})
    schedule: Annotated[Literal["mixed", "alternate"], Word] = setting(
        "objectives", "mixed in every step, or alternate: a step to each in turn", "mixed"
    )
    alpha: float = setting(
        "objectives", "languages are drawn in proportion to size^alpha; 0 is equally", 0, ge=0, le=1
    )
    contrastive_pairs: int = setting(
        "objectives",
        "in a set, among which a sentence must find its translation",
        32,
        ge=2,
        le=8192,
    )
    contrastive_margin: float = setting(
        "objectives", "of cosine, by which the translation must win", 0, ge=0, le=1
    )

    steps: Count = setting("training", "optimiser steps; a larger number extends a run")
    batch_size: int = setting(
        "training", "sequences in a step, over all ranks", 512, ge=1, le=1 << 20
    )
    lr: Positive = setting("training", "the peak learning rate")
    warmup: Natural = setting("training", "steps to reach it")
    seed: int = setting(
        "training", "for weights, data order, masking and dropout", 1, ge=0, lt=2**32
    )

    eval_every: Natural = setting(
        "watching", "steps between held-out evaluations; 0 is never", 1000
    )
    eval_examples: Count = setting("watching", "held-out sequences of each objective", 512)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_recipe(path: Path, kind: type[RunSettings] = Settings) -> dict[str, Any]:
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


def resolve(layers: Layers, flags: Mapping[str, Any]) -> Settings:
    """Those of pre-training, over their preset's."""
    given, origin = _merged(layers, flags), partial(_origin, layers, flags)
    if "model" in given and "init_from" in given:
        raise UserError(
            f"{origin('model')} and {origin('init_from')} both name the model; give one"
        )
    preset = _lower(given.get("model", Settings.model_fields["model"].default))
    if not isinstance(preset, str) or preset not in PRESETS:
        hint = suggest(preset if isinstance(preset, str) else "", PRESETS)
        raise UserError(f"{origin('model')}: unknown preset; {hint}")
    return validate(Settings, {f"--model {preset}": PRESETS[preset]._asdict(), **layers}, flags)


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
