"""A user's DeepSpeed JSON: the settings it owns, and the form in which DeepSpeed gets it."""

import copy
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from unicoder.errors import UserError, suggest
from unicoder.trainer.formats.yaml_files import settings_bytes
from unicoder.trainer.settings.run import Count, Precision

Section = dict[str, Any]
Beta = Annotated[float, Field(ge=0, lt=1)]
PASSED_ON = (
    "aio", "comet", "comms_logger", "communication_data_type", "csv_monitor", "dump_state",
    "flops_profiler", "gradient_predivide_factor", "memory_breakdown", "prescale_gradients",
    "steps_per_print", "tensorboard", "wall_clock_breakdown", "wandb",
    "zero_allow_untested_optimizer", "zero_force_ds_cpu_optimizer",
)  # fmt: skip
_ZERO_3 = (
    "gather_16bit_weights_on_model_save", "gather_fp16_weights_on_model_save",
    "max_live_parameters", "max_reuse_distance", "model_persistence_threshold",
    "param_persistence_threshold", "prefetch_bucket_size",
)  # fmt: skip
_OFFLOAD = (
    "buffer_count", "buffer_size", "device", "fast_init", "max_in_cpu", "nvme_path", "pin_memory",
    "pipeline_read", "pipeline_write", "ratio",
)  # fmt: skip
# By section, the keys that may have any value. DeepSpeed's others change how it holds the weights,
# the gradients or their norm, all of which we read, so those must keep DeepSpeed's defaults.
FREE_KEYS = {
    "zero_optimization": (
        "allgather_bucket_size", "allgather_partitions", "contiguous_gradients",
        "cpu_offload_use_pin_memory", "elastic_checkpoint", "load_from_fp32_weights",
        "log_trace_cache_warnings", "memory_efficient_linear", "offload_optimizer", "offload_param",
        "overlap_comm", "reduce_bucket_size", "reduce_scatter", "round_robin_gradients", "stage",
        "sub_group_size", "use_multi_rank_bucket_allreduce",
        *_ZERO_3, *(f"stage3_{key}" for key in _ZERO_3),
    ),
    "offload_optimizer": _OFFLOAD,
    "offload_param": _OFFLOAD,
    "bf16": ("enabled",),
    "fp16": (
        "consecutive_hysteresis", "enabled", "hysteresis", "initial_scale_power", "loss_scale",
        "loss_scale_window", "min_loss_scale",
    ),
    "data_types": ("grad_accum_dtype",),
}  # fmt: skip
_DEFAULTS = {  # DeepSpeed's, of the other keys that are not off by default
    "check_grad_overflow": True,
    "compute_grad_norm": True,
    "ignore_unused_parameters": True,
    "override_module_apply": True,
    "zero_hpz_partition_size": 1,
}
OFFLOADS, MAX_DEPTH = ("offload_optimizer", "offload_param"), 20
# DeepSpeed allocates its gradient bucket anew in every step. On a CPU, at its default of 2 GB, that
# fragments the heap, which then grows by 2 GB at a time.
CPU_BUCKET = 5_000_000
OPTIMIZERS = ("adam", "adamw", "fusedadam")  # checkpoints hold Adam's two moments
SCHEDULERS = ("WarmupLR", "WarmupDecayLR", "WarmupCosineLR")


class _Checked(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class AdamSettings(_Checked):
    """The defaults are XLM's."""

    lr: float | None = None
    betas: tuple[Beta, Beta] = (0.9, 0.98)
    eps: float = Field(1e-8, gt=0)
    weight_decay: float = Field(0, ge=0)
    adam_w_mode: bool = True
    torch_adam: bool = False  # which kernel runs is for --kernels to say


class _Optimizer(_Checked):
    type: str = "Adam"
    params: AdamSettings = Field(default_factory=AdamSettings.model_construct)


class Scheduler(_Checked):
    type: str
    params: Section = {}


class _Owned(_Checked):
    """The sections that we read and check. Those in `PASSED_ON` reach DeepSpeed as they are."""

    train_batch_size: Count | None = None
    train_micro_batch_size_per_gpu: Count | None = None
    gradient_accumulation_steps: Count | None = None
    gradient_clipping: float = Field(5, ge=0)
    optimizer: _Optimizer = _Optimizer()
    scheduler: Scheduler | None = None
    zero_optimization: Section = {}
    bf16: Section = {}
    fp16: Section = {}
    torch_autocast: Section = {}
    data_types: Section = {}
    activation_checkpointing: Section = {}


@dataclass(frozen=True)
class DeepSpeedFile:
    name: str = "the default DeepSpeed configuration"
    owned: _Owned = field(default_factory=_Owned.model_construct)
    passed_on: Section = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "DeepSpeedFile":
        try:
            content = json.loads(settings_bytes(path), object_pairs_hook=_without_auto)
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}: {error}") from None
        if not isinstance(content, dict):
            raise UserError(f"{path} must hold one JSON object")
        return cls.of(content, str(path))

    @classmethod
    def of(cls, content: Section, name: str) -> "DeepSpeedFile":
        """Checks a file's content. Every key that is refused is named, in one message."""
        if _is_deeper(content, MAX_DEPTH):
            raise UserError(f"{name} is nested over {MAX_DEPTH} deep, which no DeepSpeed file is")
        content = copy.deepcopy(content)
        passed_on = {key: content.pop(key) for key in PASSED_ON if key in content}
        if "bfloat16" in content:  # DeepSpeed's older spelling
            content["bf16"] = content.pop("bfloat16")
        problems = []
        while True:  # what is refused is taken out, so that the rest can be checked too
            try:
                file = cls(name, _Owned(**content), passed_on)
                break
            except ValidationError as error:
                problems.append(_take_out(content, error.errors()[0]))
        zero = file.owned.zero_optimization
        for older, key in zip(("cpu_offload", "cpu_offload_param"), OFFLOADS, strict=True):
            if zero.get(older) is True:  # DeepSpeed's older spelling
                del zero[older]
                zero.setdefault(key, {"device": "cpu"})
            section = zero.get(key) or {}
            if isinstance(section, dict) and section.get("device") in ("none", None):
                zero.pop(key, None)
        if problems := [*problems, *file._unsupported()]:
            raise UserError(f"{name}: " + "\n  ".join(problems))
        return file

    def _unsupported(self) -> Iterator[str]:
        owned, zero = self.owned, self.owned.zero_optimization
        if owned.optimizer.type.lower() not in OPTIMIZERS:
            yield f"optimizer {owned.optimizer.type} is not supported; use Adam or AdamW"
        if owned.scheduler and owned.scheduler.type not in SCHEDULERS:
            yield f"scheduler {owned.scheduler.type} is not supported; use {', '.join(SCHEDULERS)}"
        if self.stage not in (0, 1, 2, 3):
            yield "zero_optimization.stage must be 0, 1, 2 or 3"
        if owned.bf16.get("enabled") and owned.fp16.get("enabled"):
            yield "bf16 and fp16 are both enabled; choose one"
        for key in (key for key in OFFLOADS if key in zero):
            offload = zero[key] if isinstance(zero[key], dict) else {}
            if offload.get("device") != "cpu" or offload.get("ratio", 1) != 1:
                yield f'{key}: the only offload supported is a whole one, {{"device": "cpu"}}'
        for name, free in FREE_KEYS.items():
            section = zero.get(name) if name in OFFLOADS else getattr(owned, name)
            for key, value in section.items() if isinstance(section, dict) else ():
                if key not in free and (value or False) != _DEFAULTS.get(key, False):
                    close = get_close_matches(key, free, n=1, cutoff=0.85)
                    hint = f"did you mean {close[0]}?" if close else "leave it out"
                    yield f"{name}.{key}: unknown or not supported; {hint}"
        every = self.passed_on.get("steps_per_print", 1)
        if every is not None and not (isinstance(every, int | float) and every >= 1):
            yield "steps_per_print must be 1 or more"

    @property
    def without_secrets(self) -> Section:
        """The sections that are passed on, as a run may record them."""
        comet = self.passed_on.get("comet")
        if not isinstance(comet, dict):
            return self.passed_on
        return self.passed_on | {"comet": {k: v for k, v in comet.items() if k != "api_key"}}

    @property
    def stage(self) -> int:
        stage: int = self.owned.zero_optimization.get("stage", 0)
        return stage

    @property
    def precision(self) -> Precision | None:
        """The precision that the file asks for, or None if it leaves that open."""
        owned = self.owned
        if owned.torch_autocast.get("enabled"):
            return "fp16" if owned.torch_autocast.get("dtype") in ("float16", "fp16") else "bf16"
        if owned.bf16.get("enabled") or owned.fp16.get("enabled"):
            return "bf16" if owned.bf16.get("enabled") else "fp16"
        return "fp32" if "enabled" in owned.bf16 else None

    def with_weight_decay(self, weight_decay: float) -> "DeepSpeedFile":
        """Returns a copy with that decoupled weight decay, unless the file decides otherwise."""
        optimizer, adam = self.owned.optimizer, self.owned.optimizer.params
        if "weight_decay" in adam.model_fields_set or not adam.adam_w_mode:
            return self
        adam = adam.model_copy(update={"weight_decay": weight_decay})
        optimizer = optimizer.model_copy(update={"params": adam})
        return replace(self, owned=self.owned.model_copy(update={"optimizer": optimizer}))

    def settings(self, data_ranks: int) -> dict[str, Any]:
        """Returns the settings that it gives. The batch size wins where the three disagree."""
        owned = self.owned
        batch, micro = owned.train_batch_size, owned.train_micro_batch_size_per_gpu
        if accumulation := owned.gradient_accumulation_steps:
            batch = batch or (micro and micro * accumulation * data_ranks)
            micro = micro or (batch and -(-batch // (accumulation * data_ranks)))
        schedule = owned.scheduler.params if owned.scheduler else {}
        given = {
            "batch_size": batch,
            "micro_batch_size": micro,
            "lr": schedule.get("warmup_max_lr", owned.optimizer.params.lr),
            "warmup": schedule.get("warmup_num_steps"),
            "activation_checkpointing": bool(owned.activation_checkpointing) or None,
        }
        return {name: value for name, value in given.items() if value is not None}

    def for_engine(
        self, precision: Precision, micro_batch_size: int, accumulation: int
    ) -> tuple[Section, list[str]]:
        """Returns what DeepSpeed is given, and a note on each correction to the user's file."""
        owned, notes = self.owned, []
        zero = {**copy.deepcopy(owned.zero_optimization), "stage": self.stage}
        offload = any(key in zero for key in OFFLOADS)
        data_types = {} if precision == "fp32" else owned.data_types
        if zero["stage"] == 0 and (precision != "fp32" or offload):
            # At stage 0, bf16 takes a dummy Adam step at start-up, and the masters have no names.
            zero["stage"] = 1
            if "stage" in owned.zero_optimization:  # or else nobody has asked for 0
                notes.append(
                    "ZeRO 0 runs as ZeRO 1, which keeps fp32 weights and computes the same"
                )
        if zero["stage"] == 1 and data_types:
            zero["stage"] = 2
            notes.append("ZeRO 1 with data_types runs as ZeRO 2, which can skip a non-finite step")
        if zero.pop("round_robin_gradients", False):
            notes.append("round_robin_gradients is off: with it, weights are set in wrong places")
        if owned.torch_autocast.get("enabled") and precision != "fp32":
            notes.append(
                f"torch_autocast runs as DeepSpeed's own {precision}, with fp32 master weights"
            )
        return {
            **self.passed_on,
            "train_micro_batch_size_per_gpu": micro_batch_size,
            "gradient_accumulation_steps": accumulation,
            "gradient_clipping": owned.gradient_clipping,
            "zero_optimization": zero,
            "bf16": {**owned.bf16, "enabled": precision == "bf16"},
            "fp16": {**owned.fp16, "enabled": precision == "fp16"},
            "data_types": data_types,
            "timers": {"throughput": {"enabled": False}},  # it would wait for the GPU at each call
            "zero_force_ds_cpu_optimizer": False,  # torch's fused Adam needs no compiler
        }, notes


def _is_deeper(content: Any, depth: int) -> bool:
    values = list(content.values()) if isinstance(content, dict) else content
    return depth < 0 or (isinstance(values, list) and any(_is_deeper(v, depth - 1) for v in values))


def _take_out(content: Section, error: Any) -> str:
    """Removes the key that pydantic has refused, and says why it was."""
    section, (key, *inner) = content, error["loc"]
    while inner and isinstance(section[key], dict) and inner[0] in section[key]:
        section, (key, *inner) = section[key], inner
    del section[key]
    cause = error["msg"]
    if error["type"] == "extra_forbidden":
        known = (
            [*_Owned.model_fields, *PASSED_ON] if section is content else AdamSettings.model_fields
        )
        cause = f"unknown or not supported; {suggest(key, known)}"
    return f"{'.'.join(map(str, error['loc']))}: {cause}"


def _without_auto(pairs: list[tuple[str, Any]]) -> Section:
    """`"auto"` means what leaving the key out means: the trainer chooses."""
    keys = set()
    for key, _ in pairs:
        if key in keys:
            raise ValueError(f"{key} is given twice")
        keys.add(key)
    return {key: value for key, value in pairs if value != "auto"}
