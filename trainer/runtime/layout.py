"""How a run is laid out on this job's hardware. Any of it may change when the run resumes."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.model.ops import Kernels
from unicoder.model.ops.backends import select_kernels
from unicoder.model.unicoder import TrainingPlan, Unicoder
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.runtime import hardware
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.runtime.engine import Engine
from unicoder.trainer.runtime.monitor import Meter
from unicoder.trainer.runtime.schedule import Decay
from unicoder.trainer.settings.deepspeed_file import AdamSettings, DeepSpeedFile, Scheduler, Section
from unicoder.trainer.settings.run import Precision, RunSettings

# DeepSpeed allocates its bucket anew in every step. At its default of 2 GB, the smallest block left
# in the last one's place makes a heap that keeps its memory grow by as much again.
CPU_BUCKET = 5_000_000


@dataclass(frozen=True)
class Layout:
    cluster: Cluster
    precision: Precision
    slicing: Slicing
    kernels: Kernels
    deepspeed: Section
    adam: AdamSettings
    schedule: Scheduler | Decay
    record: dict[str, Any]  # what RUN/config.yaml says of it, beside the settings
    description: list[str]  # for the run's first lines

    @property
    def settings(self) -> dict[str, Any]:
        return {"precision": self.precision, "micro_batch_size": self.slicing.micro_batch_size}

    def engine(self, model: ModelConfig, plan: TrainingPlan, verbose: bool) -> Engine:
        cluster = self.cluster
        build = partial(Unicoder, model, self.kernels, cluster.tensor, plan)
        return cluster.together(lambda: Engine(build, self.deepspeed, self.adam, cluster, verbose))

    def meter(self) -> Meter:
        return Meter(self.cluster.size * hardware.peak_flops(self.cluster.device, self.precision))


def choose_layout(
    settings: RunSettings, file: DeepSpeedFile, model: ModelConfig, cluster: Cluster, decay: Decay
) -> Layout:
    """Nodes may differ, and the ranks must not: they take what suits them all."""
    device = cluster.device
    cluster.together(lambda: _check_heads(model, cluster.tensor.size))
    native = cluster.gather(hardware.native_precisions(device))
    common = [precision for precision in native[0] if all(precision in each for each in native)]
    precision, note = hardware.choose_precision(settings.precision, file.precision, common, device)
    fitting = cluster.gather(hardware.choose_micro_batch(model, precision, device))
    slicing = Slicing(
        cluster.data_rank, cluster.data_ranks, settings.micro_batch_size or min(fitting)
    )
    accumulation = slicing.micro_batches(settings.batch_size)
    deepspeed, notes = file.for_engine(precision, slicing.micro_batch_size, accumulation)
    stage, dtype = deepspeed["zero_optimization"]["stage"], hardware.DTYPES[precision]
    kernels = cluster.together(lambda: select_kernels(settings.kernels, device, dtype))
    if device.type == "cpu":
        deepspeed["zero_optimization"].setdefault("reduce_bucket_size", CPU_BUCKET)
        cluster.together(lambda: _check_fit(model, stage, cluster))

    adam, scheduler = file.owned.optimizer.params, file.owned.scheduler
    record = {
        "kernels": kernels.name,
        "ranks": cluster.size,
        "zero_optimization": deepspeed["zero_optimization"],
        "gradient_clipping": deepspeed["gradient_clipping"],
        "adam": adam.model_dump(mode="json", exclude={"lr", "torch_adam"}),
        "scheduler": scheduler.model_dump() if scheduler else decay,
    }
    lines = [
        f"running: {cluster.size} × {hardware.device_name(device)}, {precision}, "
        f"ZeRO {stage}, tensor parallel {cluster.tensor.size}; "
        f"batch {settings.batch_size} in {accumulation} micro-batch(es) a rank",
        f"kernels: {kernels.name}: {kernels.summary}",
        *filter(None, [note, *notes]),
    ]
    schedule = scheduler or decay
    return Layout(cluster, precision, slicing, kernels, deepspeed, adam, schedule, record, lines)


def _check_fit(model: ModelConfig, stage: int, cluster: Cluster) -> None:
    """Against the least that a parameter takes: 12 bytes of optimiser state and 4 of the rest."""
    parameters = (model.block_parameters + model.vocab_size * model.hidden) / cluster.tensor.size
    shared = {0: 0, 1: 12, 2: 14, 3: 16}[stage]
    hardware.check_host_memory(
        cluster.local_size * parameters * (16 - shared + shared / cluster.data_ranks)
    )


def _check_heads(model: ModelConfig, ranks: int) -> None:
    if model.heads % ranks:
        raise UserError(
            f"--tensor-parallel {ranks} must divide the model's {model.heads} attention heads"
        )
