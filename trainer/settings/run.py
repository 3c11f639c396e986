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
    "monitoring",
    "safety",
)
READING_HELP = {  # of flags that are settings of `finetune`, and plain flags of other commands
    "encoding": "the input's encoding if not UTF-8, such as cp1252",
    "sheet": "which sheet of a workbook to read",
    "separator": "between a table's columns: , ; | ||| tab, or none for whole lines",
    "header": "the line number of a table's header; 0 for none",
}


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
    """What all training commands share. A field is a flag once it is declared with `setting`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    out: Path
    steps: int
    batch_size: int
    lr: float
    seed: int
    freeze_embeddings: bool = False
    dropout: float

    micro_batch_size: Count | None = setting(
        "speed and memory", "sequences per forward pass (default: what fits in memory)", None
    )
    precision: Annotated[Precision | None, Word] = setting(
        "speed and memory", "the number format (default: the hardware's best)", None
    )
    kernels: Annotated[Literal["auto", "apex", "triton", "cpp", "plain"], Word] = setting(
        "speed and memory", "the fused kernels' backend", "auto"
    )
    tensor_parallel: Count = setting(
        "speed and memory", "ranks that split one copy of the model", 1
    )
    activation_checkpointing: bool = setting(
        "speed and memory", "recompute activations to save memory", False
    )
    loader_workers: int = setting(
        "speed and memory", "data-loading processes per rank", 2, ge=0, le=64
    )

    log_every: Count = setting("monitoring", "steps between logged metrics", 10)
    report_to: Annotated[list[Literal["tensorboard", "wandb", "mlflow"]], Words] = setting(
        "monitoring", "trackers; TensorBoard is always written", ["tensorboard"]
    )
    profile: int = setting("monitoring", "profile N steps with torch.profiler", 0, ge=0, le=1000)
    verbose: bool = setting("monitoring", "show DeepSpeed's own messages", False)

    save_every: Natural = setting("safety", "steps between checkpoints; 0 saves by time only", 1000)
    save_minutes: Positive = setting("safety", "the most minutes between checkpoints", 30)
    keep_checkpoints: Count = setting("safety", "how many checkpoints to keep", 3)
    time_limit: Annotated[Count | None, BeforeValidator(_seconds)] = setting(
        "safety", "HH:MM:SS; save and stop shortly before then", None
    )
    hang_timeout: float = setting(
        "safety", "fail after this many seconds without progress", 600, gt=0, le=604_800
    )
    max_skipped: Count = setting("safety", "fail after N non-finite steps in a row", 25)

    @property
    def longest(self) -> int:
        """The most tokens in a sequence, for choosing how many fit in a micro-batch."""
        return 256

    @property
    def turning_step(self) -> int:
        """The last step that a longer run would share with this one, or 0 if it shares all."""
        return 0

    @classmethod
    def by_section(cls) -> list[tuple[str, FieldInfo]]:
        """Within a section, the command's own settings come before the shared ones."""
        places = {name: place for place, name in enumerate(cls.__annotations__)}
        return sorted(
            (item for item in cls.model_fields.items() if item[1].description),
            key=lambda item: (SECTIONS.index(item[1].title), places.get(item[0], len(places))),
        )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
