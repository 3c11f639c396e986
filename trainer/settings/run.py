"""The settings that every run has. Each is a flag, a keyword and a key in a recipe."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.fields import FieldInfo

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


def lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _names(value: Any) -> Any:
    """Takes `mlm,tlm` for a list."""
    if isinstance(value, str):
        value = re.findall(r"[^,;\s]+", value)
    return [lower_case(name) for name in value] if isinstance(value, list) else value


def _numbers_by_name(value: Any) -> Any:
    """Takes `mlm=2,tlm=1` for a mapping."""
    if isinstance(value, str):
        value = dict(name.partition("=")[::2] for name in _names(value))
    return {lower_case(k): v for k, v in value.items()} if isinstance(value, dict) else value


def _number_or_numbers(value: Any) -> Any:
    """Takes `0.3,0.15` for a list, and a list of one for a number."""
    value = _names(value)
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", value.strip())):
        raise ValueError("write HH:MM:SS, or D-HH:MM:SS")
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


Count = Annotated[int, Field(ge=1, le=10**12)]
Natural = Annotated[int, Field(ge=0, le=10**12)]
Positive = Annotated[float, Field(gt=0, le=1e9)]
ByName = Annotated[dict[str, Positive], BeforeValidator(_numbers_by_name)]
Precision = Literal["bf16", "fp16", "fp32"]
Word = BeforeValidator(lower_case)
Words = BeforeValidator(_names)
ByPhase = BeforeValidator(_number_or_numbers)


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
    report_to: Annotated[list[Literal["tensorboard", "wandb", "mlflow"]], Words] = setting(
        "watching", "of tensorboard,wandb,mlflow; the first is always written", ["tensorboard"]
    )
    profile: int = setting(
        "watching", "record a torch.profiler trace of this many steps", 0, ge=0, le=1000
    )
    verbose: bool = setting("watching", "show DeepSpeed's own messages", False)

    save_every: Natural = setting("safety", "steps between checkpoints; 0 is by minutes only", 1000)
    save_minutes: Positive = setting("safety", "the most minutes between checkpoints", 30)
    keep_checkpoints: Count = setting("safety", "how many of the newest stay", 3)
    time_limit: Annotated[Count | None, BeforeValidator(_seconds)] = setting(
        "safety", "HH:MM:SS; save and stop shortly before this much time has passed", None
    )
    hang_timeout: float = setting(
        "safety", "seconds without progress that end the job", 600, gt=0, le=604_800
    )
    max_skipped: Count = setting("safety", "non-finite steps in a row that end the job", 25)

    @property
    def longest(self) -> int:
        """The most tokens in a sequence, for choosing how many fit in a micro-batch."""
        return 256

    @property
    def turning_step(self) -> int:
        """The step from which a longer run would go on otherwise than this one, or else 0."""
        return 0

    @classmethod
    def by_section(cls) -> list[tuple[str, FieldInfo]]:
        """Within a section, the command's own settings come before the shared ones."""
        places = {name: place for place, name in enumerate(cls.__annotations__)}
        return sorted(
            cls.model_fields.items(),
            key=lambda item: (SECTIONS.index(item[1].title), places.get(item[0], len(places))),
        )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
