"""Runs a model under DeepSpeed's ZeRO. This is the only module that imports `deepspeed`."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import ValidationError
from torch import Tensor, nn

from unicoder.errors import UserError
from unicoder.model.batch import Batch
from unicoder.model.embeddings import NEW_ROWS, TOKENS
from unicoder.model.ops import PLAIN
from unicoder.model.parallel import split_of
from unicoder.model.unicoder import TASK_WEIGHTS, Unicoder
from unicoder.trainer.data.packing import to_device
from unicoder.trainer.data.plan import ShardOffsets
from unicoder.trainer.runtime.checkpoint import Counters
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.runtime.cpu_zero import streamline
from unicoder.trainer.runtime.gradient_cache import GradientCache
from unicoder.trainer.runtime.heap import Heap
from unicoder.trainer.runtime.muon import Muon, is_for_muon
from unicoder.trainer.settings.deepspeed_file import AdamSettings, Scheduler, Section

# DeepSpeed reads these as it is imported. Left alone, it takes a CUDA build of torch for a GPU.
os.environ.setdefault("DS_ACCELERATOR", "cuda" if torch.cuda.is_available() else "cpu")
logging.disable(logging.WARNING)
# Its autotuner, which we do not use, would spend a second importing MLflow.
_mlflow = sys.modules.setdefault("mlflow", None)  # type: ignore[arg-type]
import deepspeed  # noqa: E402
from deepspeed.runtime import lr_schedules  # noqa: E402
from deepspeed.runtime.utils import clip_grad_norm_  # noqa: E402

logging.disable(logging.NOTSET)
if _mlflow is None:
    del sys.modules["mlflow"]

WEIGHT = "weight"
MOMENTS = ("exp_avg", "exp_avg_sq")
_SCALER_STATE = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")


class Engine:
    """A model and its optimiser under ZeRO, whose state is read and written by name."""

    def __init__(
        self,
        build: Callable[[], Unicoder],
        config: Section,
        adam: AdamSettings,
        cluster: Cluster,
        verbose: bool = False,
    ) -> None:
        self.cluster, self.counters = cluster, Counters()
        self._heap = Heap() if cluster.device.type == "cpu" else None
        self.stage: int = config["zero_optimization"]["stage"]
        self.grad_norm: Tensor | float = 0.0
        self._clipping = config["gradient_clipping"] or float("inf")
        if self.stage == 0:  # DeepSpeed would neither report the norm nor skip a non-finite step
            config = {**config, "gradient_clipping": 0}
        deepspeed.utils.logger.setLevel(logging.INFO if verbose else logging.ERROR)
        if not verbose:  # hide torch's warnings about DeepSpeed's calls
            warnings.filterwarnings("ignore", category=FutureWarning, module=r"torch\.distributed")
        # None of DeepSpeed's operators is used. Probing for them takes a second, and compiling
        # the one for shared memory a minute.
        deepspeed.ops.__compatible_ops__ = {}
        # DeepSpeed would keep the process groups of an earlier run, which no longer exist.
        deepspeed.comm.comm.cdb = deepspeed.utils.groups.mpu = None
        deepspeed.utils.groups._WORLD_GROUP = torch.distributed.group.WORLD
        deepspeed.init_distributed(torch.distributed.get_backend(), verbose=verbose)

        grid = _grid(cluster) if cluster.tensor.size > 1 else None
        with _blaming_the_json(Exception):  # reading it runs none of our code
            deepspeed.DeepSpeedConfig(config, grid)
        with self._construction(config, grid):
            self.model = build()
        offload = config["zero_optimization"].get("offload_optimizer")
        self._adam = (PLAIN if offload else self.model.kernels).adam(  # apex's needs a GPU
            _parameter_groups(self.model, adam.weight_decay),
            adam.adam_w_mode,
            betas=adam.betas,
            eps=adam.eps,
            weight_decay=adam.weight_decay,
        )
        with _blaming_the_json(AssertionError, ValueError):  # as it refuses a mix of keys
            self._engine, self._zero, *_ = deepspeed.initialize(
                model=self.model, optimizer=self._adam, config=config, mpu=grid
            )
        self._create_moments()
        if self.model.plan.muon:
            Muon(self._adam, self.model, self._zero, self.stage, cluster)
        self._tick_within_a_step()
        if self.stage:  # --max-skipped decides when to give up
            self._zero.loss_scaler.raise_error_at_min_scale = False
        if self.stage in (1, 2):
            # Skip non-finite steps in bf16 too, but without scanning every gradient for them:
            # the norm, which is checked next, shows the same.
            self._zero.check_grad_overflow = True
            self._zero.check_overflow = lambda partition_gradients: None
            if cluster.device.type == "cpu" and not self._zero.cpu_offload:
                streamline(self._zero, alone=cluster.data_ranks == 1)

    def close(self) -> None:
        """Releases the hooks and buffers that would outlive the engine. Call it before another."""
        self._engine.destroy()
        if self._heap:
            self._heap.close()

    def _construction(self, config: Section, grid: Any) -> AbstractContextManager[Any]:
        """Returns the context in which to build the model, for this ZeRO stage."""
        if self.stage < 3:
            return self.cluster.device
        # Each layer is partitioned as soon as it is built, so no rank ever holds the whole model.
        partitioning: AbstractContextManager[Any] = deepspeed.zero.Init(
            data_parallel_group=self.cluster.data_group, config_dict_or_path=config, mpu=grid
        )
        return partitioning

    def _tick_within_a_step(self) -> None:
        """Ticks the watchdog in the backward pass and in Adam, so a rank stuck there is seen."""
        tick = self.cluster.watchdog.tick
        self._adam.register_step_post_hook(lambda *_: tick())
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                parameter.register_hook(lambda _: tick())

    def _create_moments(self) -> None:
        """Creates Adam's moments before its first step, so that a checkpoint can fill them."""
        masters = [each for group in self._adam.param_groups for each in group["params"]]
        for master in self._zero.fp32_partitioned_groups_flat if self.stage == 3 else masters:
            self._adam.state[master] = {name: torch.zeros_like(master) for name in MOMENTS}
            self._adam.state[master]["step"] = master.new_zeros(())
        if self.stage in (1, 2):
            self._zero._lazy_init_hp_params_optimizer_state()

    def step(
        self,
        batches: Sequence[Batch],
        weights: Tensor,
        lr: float,
        offsets: ShardOffsets | None = None,
    ) -> Tensor:
        """Takes one optimiser step, or skips it if the gradient is not finite.

        Returns this rank's sums of losses and right answers, [groups, 2], on the device.
        """
        for group in self._adam.param_groups:
            group["lr"] = lr * group["rate"]
        self._engine.train()
        # DeepSpeed averages over ranks and micro-batches, but `weights` already divide by the
        # global counts. Its scale_wrt_gas=False still divides, for a loss that the model returns.
        weights = to_device(weights * self.cluster.data_ranks * len(batches), self.cluster.device)
        cache = (
            GradientCache(self.model, self.cluster, batches, offsets, weights) if offsets else None
        )
        totals, finite = [cache.totals] if cache else [], True
        for number, batch in enumerate(batches, 1):
            ready = to_device(batch, self.cluster.device)
            ready = cache.replay(ready, number - 1) if cache else ready
            loss, total = self._engine(ready, weights)
            totals.append(total)
            self.cluster.watchdog.tick()
            self._engine.backward(loss)
            if self.stage == 0 and number == len(batches):
                finite = self._clip_unpartitioned()
            self._engine.step()
        if self.stage > 0:
            finite, self.grad_norm = not self._zero.overflow, self._engine.get_global_grad_norm()
        self.counters.updates += finite
        self.counters.skipped += not finite
        self.counters.skipped_in_a_row = 0 if finite else self.counters.skipped_in_a_row + 1
        if self._heap:
            self._heap.after_step()
        return torch.stack(totals).sum(0)

    def _clip_unpartitioned(self) -> bool:
        """Clips the gradient under ZeRO 0, and tells whether it is finite."""
        norm = clip_grad_norm_(self.model.parameters(), self._clipping, mpu=self._engine.mpu)
        self.grad_norm = norm
        if not (finite := bool(norm.isfinite())):
            self.model.zero_grad()  # Adam passes over a parameter that has no gradient
        return finite

    @torch.no_grad()
    def evaluate(self, batches: Iterable[Batch], groups: int) -> Tensor:
        """Returns this rank's sums of losses and right answers, [groups, 2], without training."""
        self._engine.eval()
        weights, totals = torch.zeros(groups, device=self.cluster.device), []
        for batch in batches:
            self.cluster.watchdog.tick()
            totals.append(self._engine(to_device(batch, self.cluster.device), weights)[1])
        return torch.stack(totals).sum(0)

    @torch.no_grad()
    def encode(self, batch: Batch, layers: Sequence[int]) -> list[Tensor]:
        """Returns the states after each of `layers`. All ranks must give the same batch."""
        self._engine.eval()
        self.cluster.watchdog.tick()
        return self.model.encode_layers(batch, layers)

    @property
    def loss_scale(self) -> float:
        return float(self._zero.loss_scale) if self.stage else 1.0

    def snapshot(self) -> Counters:
        """Returns the counters for a checkpoint, with the current state of fp16's loss scaler."""
        if self._engine.fp16_enabled() and self._zero.dynamic_loss_scale:
            scaler = self._zero.loss_scaler
            self.counters.loss_scaler = {name: getattr(scaler, name) for name in _SCALER_STATE}
        return replace(self.counters)

    def restore(self, counters: Counters) -> None:
        """Sets the counters, Adam's count of steps and the loss scaler from a `snapshot`."""
        self.counters = counters
        for state in self._adam.state.values():
            state["step"].fill_(counters.updates)
        for group in self._adam.param_groups:
            group["step"] = counters.updates  # where apex keeps it
        if self._engine.fp16_enabled() and self._zero.dynamic_loss_scale:
            vars(self._zero.loss_scaler).update(counters.loss_scaler)

    def read(self, state: str) -> Iterator[tuple[str, Tensor]]:
        """Yields each parameter's whole fp32 `WEIGHT`, or one of its `MOMENTS`, by name.

        All ranks must take part.
        """
        new_rows, tensors = self.model.embeddings.new_rows, self._read(state)
        return new_rows.to_stored(tensors) if new_rows and state == WEIGHT else tensors

    def _read(self, state: str) -> Iterator[tuple[str, Tensor]]:
        for name, parameter in self.model.named_parameters():
            self.cluster.watchdog.tick()
            if not parameter.requires_grad:  # frozen: it has no fp32 copy, and no moments
                if state != WEIGHT:
                    continue
                with deepspeed.zero.GatheredParameters([parameter]):
                    part = parameter.to(torch.float32, copy=self.stage == 3)
            elif self.stage == 0:
                part = parameter if state == WEIGHT else self._adam.state[parameter][state]
            elif state == WEIGHT:
                part = deepspeed.utils.safe_get_full_fp32_param(parameter)
            else:
                part = deepspeed.utils.safe_get_full_optimizer_state(parameter, state)
            yield name, split_of(parameter).whole(part.detach())

    @torch.no_grad()
    def write(self, state: str, tensors: Iterable[tuple[str, Tensor]]) -> None:
        """Sets weights or moments from the whole tensors that `read` gave, on any layout."""
        parameters, new_rows = dict(self.model.named_parameters()), self.model.embeddings.new_rows
        tensors = new_rows.from_stored(tensors) if new_rows and state == WEIGHT else tensors
        for name, whole in tensors:
            self.cluster.watchdog.tick()
            parameter = parameters[name]
            part = split_of(parameter).part(whole).contiguous()
            write = self._write_partitioned if self.stage == 3 else self._write_whole
            write(parameter, state, part)

    def _write_whole(self, parameter: nn.Parameter, state: str, value: Tensor) -> None:
        if state == WEIGHT:
            parameter.copy_(value)
            if parameter.requires_grad and self.stage:
                deepspeed.utils.safe_set_full_fp32_param(parameter, value)
        elif self.stage == 0:
            self._adam.state[parameter][state].copy_(value)
        else:
            deepspeed.utils.safe_set_full_optimizer_state(parameter, value, state)

    def _write_partitioned(self, parameter: Any, state: str, value: Tensor) -> None:
        # DeepSpeed's own setter for whole tensors fails when the ranks do not divide their size.
        size = parameter.ds_tensor.numel()
        mine = value.flatten()[self.cluster.data_rank * size :][:size]
        mine = F.pad(mine, (0, size - len(mine)))
        if state == WEIGHT:
            parameter.ds_tensor.copy_(mine)
            if parameter.requires_grad:
                deepspeed.utils.safe_set_local_fp32_param(parameter, mine)
        else:
            deepspeed.utils.safe_set_local_optimizer_state(parameter, mine, state)


@contextmanager
def _blaming_the_json(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise UserError(f"DeepSpeed refuses {key} in its JSON: {first['msg']}") from None
    except kinds as error:
        raise UserError(f"DeepSpeed refuses its JSON: {error}") from None


def _parameter_groups(model: Unicoder, weight_decay: float) -> list[dict[str, Any]]:
    """Groups the parameters that are trained. A group's `rate` multiplies the schedule's."""
    groups: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            rate = model.plan.head_rate if name.startswith(TASK_WEIGHTS) else 1
            rate *= {TOKENS: model.plan.embedding_rate, NEW_ROWS: model.plan.row_rate}.get(name, 1)
            decay = weight_decay * (len(split_of(parameter).shape) > 1)  # no norm, and no bias
            muon = model.plan.muon and is_for_muon(name)
            groups.setdefault((rate, decay, muon), []).append(parameter)
    return [
        {"params": parameters, "rate": rate, "weight_decay": decay, "muon": muon}
        for (rate, decay, muon), parameters in groups.items()
    ]


def _grid(cluster: Cluster) -> SimpleNamespace:
    """Builds the `mpu` object through which DeepSpeed learns of tensor parallelism."""
    return SimpleNamespace(
        get_model_parallel_rank=lambda: cluster.tensor.rank,
        get_model_parallel_world_size=lambda: cluster.tensor.size,
        get_model_parallel_group=lambda: cluster.tensor.group,
        get_data_parallel_rank=lambda: cluster.data_rank,
        get_data_parallel_world_size=lambda: cluster.data_ranks,
        get_data_parallel_group=lambda: cluster.data_group,
    )


def deepspeed_schedule(
    scheduler: Scheduler, lr: float, warmup: int, steps: int
) -> Callable[[int], float]:
    """Wraps a DeepSpeed schedule as a function of the step, so that it has no state to save."""
    holder = torch.optim.SGD([torch.zeros(0)], lr=lr)
    params = {**scheduler.params, "warmup_num_steps": max(warmup, 1)}
    if scheduler.type != "WarmupCosineLR":
        params["warmup_max_lr"] = lr
    if scheduler.type != "WarmupLR":
        params.setdefault("total_num_steps", steps)
    try:
        schedule = getattr(lr_schedules, scheduler.type)(holder, **params)
    except (TypeError, ValueError) as error:
        raise UserError(f"DeepSpeed refuses the scheduler in its JSON: {error}") from None

    def rate(step: int) -> float:
        schedule.step(step - 1)
        return float(holder.param_groups[0]["lr"])

    return rate
