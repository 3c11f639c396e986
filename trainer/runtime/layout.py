"""Lays a run out on this job's hardware. The layout may change when the run resumes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.model.ops import Kernels
from unicoder.model.ops.backends import BACKENDS, select_kernels
from unicoder.model.ops.checks import wrong_kernels
from unicoder.model.unicoder import TrainingPlan, Unicoder
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.runtime import costs, hardware
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.runtime.engine import Engine
from unicoder.trainer.settings.deepspeed_file import (
    CPU_BUCKET,
    AdamSettings,
    DeepSpeedFile,
    Scheduler,
    Section,
)
from unicoder.trainer.settings.run import Precision, RunSettings

_RECORDED_NAMES = {"inverse-sqrt": "inverse square root"}  # of `--decay`, in stored records
SMALLEST_BUCKET = 500_000  # values of the gradient that are sent together


@dataclass(frozen=True)
class Layout:
    cluster: Cluster
    precision: Precision
    slicing: Slicing
    kernels: Kernels
    deepspeed: Section
    adam: AdamSettings
    schedule: Scheduler | str
    record: dict[str, Any]  # what RUN/config.yaml says of it, beside the settings
    description: list[str]  # for the run's first lines

    @property
    def settings(self) -> dict[str, Any]:
        return {"precision": self.precision, "micro_batch_size": self.slicing.micro_batch_size}

    def engine(self, model: ModelConfig, plan: TrainingPlan, verbose: bool) -> Engine:
        cluster = self.cluster
        if cluster.device.type == "cuda":
            cluster.together(lambda: self._check_kernels(model))
        build = partial(Unicoder, model, self.kernels, cluster.tensor, plan)
        return cluster.together(lambda: Engine(build, self.deepspeed, self.adam, cluster, verbose))

    def _check_kernels(self, model: ModelConfig) -> None:
        device, dtype = self.cluster.device, hardware.DTYPES[self.precision]
        if wrong := wrong_kernels(self.kernels, device, dtype, model):
            raise UserError(
                f"the {self.kernels.name} kernels are wrong on rank {self.cluster.rank}'s "
                f"{hardware.device_name(device)}: {'; '.join(wrong)}. "
                "`unicoder doctor --train` finds the flags that work here"
            )

    def check_fit(self, settings: RunSettings, model: ModelConfig) -> None:
        """Refuses a run that cannot fit in memory even by the lowest estimate."""
        cluster, stage = self.cluster, self.deepspeed["zero_optimization"]["stage"]
        state = costs.state_bytes(model, stage, cluster.data_ranks, cluster.tensor.size)
        waiting = settings.loader_workers + 2  # steps' batches, in the workers and in the rank
        batches = waiting * settings.batch_size / cluster.data_ranks * costs.BYTES_A_SEQUENCE
        on_cpu = cluster.device.type == "cpu"
        hardware.check_host_memory(cluster.local_size * (batches + state * on_cpu))
        if not on_cpu and state > 4 * torch.cuda.get_device_properties(cluster.device).total_memory:
            raise MemoryError  # it would not fit even with Adam's state offloaded


def choose_layout(
    settings: RunSettings, file: DeepSpeedFile, model: ModelConfig, cluster: Cluster, decay: str
) -> Layout:
    """Chooses a precision, a micro-batch and kernels that suit every rank, as nodes may differ."""
    device = cluster.device
    cluster.together(lambda: _check_heads(model, cluster.tensor.size))
    precision, note = common_precision(settings.precision, file, cluster)
    fitting = cluster.gather(hardware.choose_micro_batch(model, precision, device))
    slicing = Slicing(
        cluster.data_rank,
        cluster.data_ranks,
        settings.micro_batch_size or hardware.shortened(min(fitting), settings.longest),
    )
    accumulation = slicing.micro_batches(settings.batch_size)
    deepspeed, notes = file.for_engine(precision, slicing.micro_batch_size, accumulation)
    stage, dtype = deepspeed["zero_optimization"]["stage"], hardware.DTYPES[precision]
    kernels = _common_kernels(settings.kernels, dtype, cluster)
    if device.type == "cpu":
        deepspeed["zero_optimization"].setdefault("reduce_bucket_size", CPU_BUCKET)

    adam, scheduler = file.owned.optimizer.params, file.owned.scheduler
    if scheduler and decay == "wsd":
        notes.append(f"the scheduler in {file.name} replaces --decay {decay}")
    record = {
        "kernels": kernels.name,
        "ranks": cluster.size,
        "zero_optimization": deepspeed["zero_optimization"],
        "gradient_clipping": deepspeed["gradient_clipping"],
        "adam": adam.model_dump(mode="json", exclude={"lr", "torch_adam"}),
        "scheduler": scheduler.model_dump() if scheduler else _RECORDED_NAMES.get(decay, decay),
        "passed_on": file.without_secrets
        | file.owned.model_dump(include={"data_types", "fp16"}, exclude_unset=True),
    }
    lines = [
        f"running: {cluster.size} × {hardware.device_name(device)}, {precision}, "
        f"ZeRO {stage}, tensor parallel {cluster.tensor.size}; "
        f"batch {settings.batch_size} in {accumulation} micro-batch(es) a rank",
        f"kernels: {kernels.name}: {kernels.summary}",
        *filter(None, [note, *notes]),
    ]
    # After the record, from which a run with other ranks may start.
    deepspeed = deepspeed | {"zero_optimization": _overlapping(deepspeed, file, model, cluster)}
    schedule = scheduler or decay
    return Layout(cluster, precision, slicing, kernels, deepspeed, adam, schedule, record, lines)


def common_precision(
    forced: Precision | None, file: DeepSpeedFile, cluster: Cluster
) -> tuple[Precision, str | None]:
    """Returns a precision that every rank has, and any note on it."""
    native = cluster.gather(hardware.native_precisions(cluster.device))
    common = [precision for precision in native[0] if all(precision in each for each in native)]
    return hardware.choose_precision(forced, file.precision, common, cluster.device)


def _overlapping(
    deepspeed: Section, file: DeepSpeedFile, model: ModelConfig, cluster: Cluster
) -> Section:
    """Has ZeRO 1 and 2 send gradients during the backward pass, unless the user's file decides.

    DeepSpeed's default bucket would hold the whole model, and so be sent only at the end.
    """
    zero: Section = deepspeed["zero_optimization"]
    if cluster.data_ranks == 1 or zero["stage"] not in (1, 2) or "offload_optimizer" in zero:
        return zero
    block = model.block_parameters // model.layers // cluster.tensor.size
    bucket = max(SMALLEST_BUCKET, block if cluster.device.type == "cuda" else 0)
    usual = {"overlap_comm": True, "reduce_bucket_size": bucket}
    return zero | {key: file.owned.zero_optimization.get(key, usual[key]) for key in usual}


def _common_kernels(name: str, dtype: torch.dtype, cluster: Cluster) -> Kernels:
    """Selects the best kernels that every rank has, since back ends round differently."""
    own = cluster.together(lambda: select_kernels(name, cluster.device, dtype))
    found = cluster.gather((list(BACKENDS).index(own.name), own.summary))
    if (lowest := max(found))[0] == min(found)[0]:
        return own
    name = list(BACKENDS)[lowest[0]]
    common = cluster.together(lambda: select_kernels(name, cluster.device, dtype))
    return replace(common, summary=f"{lowest[1]}, as rank {found.index(lowest)} has no better")


def _check_heads(model: ModelConfig, ranks: int) -> None:
    if model.heads % ranks:
        raise UserError(
            f"--tensor-parallel {ranks} must divide the model's {model.heads} attention heads"
        )
