"""Every setting of a pre-training run. Each is a flag, and a key in a recipe.

A flag overrides DeepSpeed's JSON, which overrides the recipe, which overrides the preset. But a
recipe's batch size overrides the JSON's, as its rate and steps would mean nothing at another.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from unicoder.errors import UserError, suggest
from unicoder.trainer.presets import PRESETS
from unicoder.trainer.text import read_yaml

FORMAT = 1  # of recipes and RUN/config.yaml
DEEPSPEED_OWNS = {
    "micro_batch_size": "train_micro_batch_size_per_gpu",
    "precision": "bf16 or fp16",
}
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


Count = Annotated[int, Field(ge=1, le=10**12)]
Natural = Annotated[int, Field(ge=0, le=10**12)]
Positive = Annotated[float, Field(gt=0)]
ByObjective = Annotated[dict[str, Positive], BeforeValidator(_numbers_by_name)]
Precision = Literal["bf16", "fp16", "fp32"]
Word = BeforeValidator(_lower)


def _setting(section: str, description: str, default: Any = ..., **limits: Any) -> Any:
    return Field(default, description=description, title=section, **limits)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    data: str = _setting("files", "prepared data: a folder or an address", "data/shards")
    out: Path = _setting(
        "files", "the run's folder; the same command resumes it", Path("runs/pretrain")
    )
    new_data: bool = _setting("files", "let a resumed run go on with other text", False)
    cache_dir: Path | None = _setting(
        "files", "for remote shards, on each node (default: in $TMPDIR)", None
    )
    cache_gb: Positive = _setting("files", "the size of that cache", 50)

    model: Annotated[str, Word] = _setting("model", f"a preset: {', '.join(PRESETS)}", "base")
    init_from: str | None = _setting(
        "model",
        "in place of a preset: one of our models, or XLM or XLM-R by folder or hub name",
        None,
    )
    architecture: Annotated[str, Word] = _setting("model", "xlm, xlm-r or megatron")
    layers: int = _setting("model", "blocks; with --init-from, the first N are kept", ge=1, le=1024)
    hidden: int = _setting("model", "width", ge=2, le=65536)
    heads: Count = _setting("model", "attention heads")
    language_embeddings: bool = _setting("model", "add a vector for each token's language", True)
    sentence_layer: Count | None = _setting(
        "model", "the block whose mean is a sentence's vector (default: two thirds up)", None
    )
    freeze_embeddings: bool = _setting("model", "leave the token embeddings as they are", False)
    dropout: float = _setting(
        "model", "on embeddings, attention and residual branches", 0.1, ge=0, lt=1
    )

    objectives: Annotated[list[str], BeforeValidator(_names)] = _setting(
        "objectives",
        "of mlm,tlm,wr,pc,xmlm,contrastive (default: the first five, if the data can feed them)",
        [],
    )
    shares: ByObjective = _setting(
        "objectives", "of the sequences, as mlm=2,tlm=1 (default: 1 each)", {}
    )
    loss_weights: ByObjective = _setting("objectives", "as pc=0.5 (default: 1 each)", {})
    schedule: Annotated[Literal["mixed", "alternate"], Word] = _setting(
        "objectives", "mixed in every step, or alternate: a step to each in turn", "mixed"
    )
    alpha: float = _setting(
        "objectives", "languages are drawn in proportion to size^alpha; 0 is equally", 0, ge=0, le=1
    )
    contrastive_pairs: int = _setting(
        "objectives",
        "in a set, among which a sentence must find its translation",
        32,
        ge=2,
        le=8192,
    )
    contrastive_margin: float = _setting(
        "objectives", "of cosine, by which the translation must win", 0, ge=0, le=1
    )

    steps: Count = _setting("training", "optimiser steps; a larger number extends a run")
    batch_size: int = _setting(
        "training", "sequences in a step, over all ranks", 512, ge=1, le=1 << 20
    )
    lr: Positive = _setting("training", "the peak learning rate")
    warmup: Natural = _setting("training", "steps to reach it")
    seed: int = _setting(
        "training", "for weights, data order, masking and dropout", 1, ge=0, lt=2**32
    )

    micro_batch_size: Count | None = _setting(
        "speed and memory", "sequences that a rank computes at once (default: by its memory)", None
    )
    precision: Annotated[Precision | None, Word] = _setting(
        "speed and memory", "bf16, fp16 or fp32 (default: the best that the hardware has)", None
    )
    kernels: Annotated[Literal["auto", "apex", "triton", "cpp", "plain"], Word] = _setting(
        "speed and memory", "force a back end: apex, triton, cpp or plain", "auto"
    )
    tensor_parallel: Count = _setting(
        "speed and memory", "ranks that share one copy of the model", 1
    )
    activation_checkpointing: bool = _setting(
        "speed and memory", "recompute each block in the backward pass", False
    )
    loader_workers: int = _setting(
        "speed and memory", "processes that load for each rank", 2, ge=0, le=64
    )

    log_every: Count = _setting("watching", "steps between lines of metrics", 10)
    eval_every: Natural = _setting(
        "watching", "steps between held-out evaluations; 0 is never", 1000
    )
    eval_examples: Count = _setting("watching", "held-out sequences of each objective", 512)
    profile: Natural = _setting("watching", "record a torch.profiler trace of this many steps", 0)
    verbose: bool = _setting("watching", "show DeepSpeed's own messages", False)

    save_every: Natural = _setting(
        "safety", "steps between checkpoints; 0 is by minutes only", 1000
    )
    save_minutes: Positive = _setting("safety", "the most minutes between checkpoints", 30)
    keep_checkpoints: Count = _setting("safety", "how many of the newest stay", 3)
    time_limit: Annotated[Count | None, BeforeValidator(_seconds)] = _setting(
        "safety", "HH:MM:SS; save and stop shortly before this much time has passed", None
    )
    hang_timeout: Positive = _setting("safety", "seconds without progress that end the job", 600)
    max_skipped: Count = _setting("safety", "non-finite steps in a row that end the job", 25)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_recipe(path: Path) -> dict[str, Any]:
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
        elif name not in Settings.model_fields:
            raise UserError(
                f"{path}: unknown setting {key}; {suggest(name, Settings.model_fields)}"
            )
        elif name in recipe:
            raise UserError(f"{path}: {name} is given twice")
        elif value not in ("", "null", "~"):
            recipe[name] = value
    return recipe


def resolve(layers: Mapping[str, Mapping[str, Any]], flags: Mapping[str, Any]) -> Settings:
    """`layers` are the settings of each file, by its name, from the weakest to the strongest."""
    given = {name: value for layer in (*layers.values(), flags) for name, value in layer.items()}

    def origin(name: str) -> str:
        files = [file for file, layer in layers.items() if name in layer]
        return flag(name) if name in flags or not files else f"{files[-1]}: {name}"

    if "model" in given and "init_from" in given:
        raise UserError(
            f"{origin('model')} and {origin('init_from')} both name the model; give one"
        )
    preset = _lower(given.get("model", Settings.model_fields["model"].default))
    if not isinstance(preset, str) or preset not in PRESETS:
        hint = suggest(preset if isinstance(preset, str) else "", PRESETS)
        raise UserError(f"{origin('model')}: unknown preset; {hint}")
    try:
        return Settings(**{**PRESETS[preset]._asdict(), **given})
    except ValidationError as error:
        first = error.errors()[0]
        value = f" {first['input']}" if isinstance(first["input"], str | int | float) else ""
        cause = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
        raise UserError(f"{origin(str(first['loc'][0]))}{value}: {cause}") from None
