"""Megatron tensor parallelism (Shoeybi et al., 2019). With one rank these are ordinary layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.ops import Linear


@dataclass(frozen=True)
class TensorParallel:
    """The ranks that share one copy of the model."""

    rank: int = 0
    size: int = 1
    group: dist.ProcessGroup | None = None

    def share(self, total: int) -> range:
        """Returns this rank's part of `total` rows. The last may be short, so any total splits."""
        width = -(-total // self.size)
        return range(total)[self.rank * width :][:width]

    def sum_(self, x: Tensor) -> Tensor:
        """Sums `x` over the ranks, in place."""
        if self.size > 1:
            dist.all_reduce(x, group=self.group)
        return x

    def stack(self, x: Tensor) -> Tensor:
        """Gathers every rank's `x` along a new first dimension."""
        if self.size == 1:
            return x[None]
        stacked = x.new_zeros(self.size, *x.shape)
        stacked[self.rank] = x
        return self.sum_(stacked)

    def fan_out(self, x: Tensor) -> Tensor:
        """Returns `x`, and sums its gradient over the ranks. This is Megatron's f."""
        return x if self.size == 1 else _FanOut.apply(x, self)

    def fan_in(self, x: Tensor) -> Tensor:
        """Sums `x` over the ranks, and passes its gradient through. This is Megatron's g."""
        return x if self.size == 1 else _FanIn.apply(x, self)

    @contextmanager
    def private_randomness(self, device: torch.device) -> Iterator[None]:
        """Gives each rank its own random numbers, for the dropout of its own attention heads.

        Elsewhere the ranks draw the same dropout, as they hold the same states.
        """
        if self.size == 1:
            yield
            return
        seed = int(torch.randint(2**31, ())) + self.rank
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            torch.manual_seed(seed)
            yield


class _FanOut(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, parallel: TensorParallel) -> Tensor:
        ctx.parallel = parallel
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.parallel.sum_(grad.clone(memory_format=torch.contiguous_format)), None


class _FanIn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, parallel: TensorParallel) -> Tensor:
        return parallel.sum_(x.clone())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


@dataclass(frozen=True)
class Split:
    """How a parameter is divided among the ranks: evenly along `dim`, or not at all.

    A short part is padded. Unequal sizes would shift ZeRO's flat buffers from rank to rank, and
    the copies of a shared parameter would drift apart by rounding.
    """

    shape: tuple[int, ...]  # of the whole parameter
    dim: int | None
    parallel: TensorParallel

    @property
    def part_shape(self) -> torch.Size:
        return torch.Size(
            -(-size // self.parallel.size) if dim == self.dim else size
            for dim, size in enumerate(self.shape)
        )

    def part(self, whole: Tensor) -> Tensor:
        """Cuts this rank's part out of the whole tensor."""
        if self.dim is None:
            return whole
        share = self.parallel.share(self.shape[self.dim])
        part = whole.narrow(self.dim, share.start, len(share))
        missing = self.part_shape[self.dim] - len(share)
        return F.pad(part, [0, 0] * (part.dim() - self.dim - 1) + [0, missing]) if missing else part

    def whole(self, part: Tensor) -> Tensor:
        """Gathers the whole tensor from the ranks' parts. All the ranks must call it."""
        if self.dim is None or self.parallel.size == 1:
            return part
        whole, share = part.new_zeros(self.shape), self.parallel.share(self.shape[self.dim])
        whole.narrow(self.dim, share.start, len(share)).copy_(part.narrow(self.dim, 0, len(share)))
        return self.parallel.sum_(whole)


def new_parameter(
    *shape: int, dim: int | None = None, parallel: TensorParallel | None = None
) -> nn.Parameter:
    """Allocates this rank's part of a parameter that is split along `dim`.

    It is not initialised: values are loaded later by name, so that they are the same on any layout.
    """
    split = Split(shape, dim, parallel or TensorParallel())
    parameter = nn.Parameter(torch.empty(split.part_shape))
    # DeepSpeed reads `tensor_model_parallel`, to count a shared parameter once in the norm.
    vars(parameter).update(division=split, tensor_model_parallel=dim is not None)
    return parameter


def split_of(parameter: nn.Parameter) -> Split:
    """Returns how a parameter from `new_parameter` is divided among the ranks."""
    split: Split = vars(parameter)["division"]
    return split


class ColumnLinear(nn.Module):
    """A linear layer in which each rank computes a share of the outputs."""

    def __init__(
        self, inputs: int, outputs: int, parallel: TensorParallel, linear: Linear, bias: bool
    ) -> None:
        super().__init__()
        self.parallel, self.linear = parallel, linear
        self.weight = new_parameter(outputs, inputs, dim=0, parallel=parallel)
        self.bias = new_parameter(outputs, dim=0, parallel=parallel) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(self.parallel.fan_out(x), self.weight, self.bias)


class RowLinear(nn.Module):
    """A linear layer in which each rank reads a share of the inputs.

    It has no bias: the next layer holds that, and fuses it with its own work.
    """

    def __init__(self, inputs: int, outputs: int, parallel: TensorParallel, linear: Linear) -> None:
        super().__init__()
        self.parallel, self.linear = parallel, linear
        self.weight = new_parameter(outputs, inputs, dim=1, parallel=parallel)

    def forward(self, x: Tensor) -> Tensor:
        return self.parallel.fan_in(self.linear(x, self.weight, None))


class Embedding(nn.Module):
    """An embedding table, whose rows are shared among the ranks if `parallel` is given."""

    def __init__(self, rows: int, width: int, parallel: TensorParallel | None = None) -> None:
        super().__init__()
        self.parallel = parallel or TensorParallel()
        self.share = self.parallel.share(rows)
        self.weight = new_parameter(rows, width, dim=0 if parallel else None, parallel=parallel)

    def forward(self, ids: Tensor) -> Tensor:
        if self.parallel.size == 1:
            return F.embedding(ids, self.weight)
        mine = (ids >= self.share.start) & (ids < self.share.stop)
        rows = F.embedding((ids - self.share.start) * mine, self.weight)
        return self.parallel.fan_in(rows * mine[:, None])
