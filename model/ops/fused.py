"""Autograd for the fused operations, shared by the Triton and the C++ kernels.

A back end supplies `launch(name, programs, *arguments)`, which runs one of its kernels on
contiguous tensors. Dropout masks are never stored: a hash of (seed, row, column) gives the same
mask again in the backward pass. Gradients of the vectors are summed by a fixed number of programs,
each into a row of its own, so that the result never depends on scheduling.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

Launch = Callable[..., None]
CPU_PROGRAMS, GPU_PROGRAMS = 64, 1024


def draw_seed(dropout: float) -> int:
    """Draws a seed for dropout from the host's generator.

    That costs no synchronisation with the GPU, and recomputation replays it.
    """
    return int(torch.randint(2**31 - 1, ())) if dropout else 0


def _partial_sums(like: Tensor, vectors: int) -> Tensor:
    """Allocates a row for each program, in which it sums its part of the vectors' gradients."""
    rows, width = like.shape
    programs = min(rows, GPU_PROGRAMS if like.is_cuda else CPU_PROGRAMS)
    return like.new_empty(programs, vectors, width, dtype=torch.float32)


@cache
def zeros(width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The kernels always add a bias and a shift, so a family that has none shares these."""
    with torch.inference_mode(False):
        return torch.zeros(width, dtype=dtype, device=device)


class AddNorm(torch.autograd.Function):
    """Computes `reference.add_norm` with one kernel in each direction."""

    @staticmethod
    def forward(
        ctx: Any,
        launch: Launch,
        x: Tensor,
        bias: Tensor | None,
        residual: Tensor,
        gain: Tensor,
        shift: Tensor | None,
        eps: float,
        dropout: float,
        pre_norm: bool,
    ) -> tuple[Tensor, Tensor]:
        x, residual = x.contiguous(), residual.contiguous()
        total, normed = torch.empty_like(x), torch.empty_like(x)
        moments = x.new_empty(len(x), 2, dtype=torch.float32)  # mean, 1 / standard deviation
        seed, none = draw_seed(dropout), zeros(x.shape[1], x.dtype, x.device)
        bias, shift = (none if vector is None else vector for vector in (bias, shift))
        launch(
            "add_norm_forward", len(x),
            x, bias, residual, gain, shift, total, normed, moments,
            x.shape[1], eps, float(dropout), seed,
        )  # fmt: skip
        ctx.save_for_backward(total, gain, moments)
        ctx.launch, ctx.settings = launch, (float(dropout), seed, int(pre_norm))
        # Two outputs even when they are equal, so that the kernel adds their gradients itself.
        return total if pre_norm else normed.detach(), normed

    @staticmethod
    def backward(ctx: Any, d_next: Tensor, d_normed: Tensor) -> tuple[Tensor | None, ...]:
        total, gain, moments = ctx.saved_tensors
        d_x, d_residual = torch.empty_like(total), torch.empty_like(total)
        sums = _partial_sums(total, 3)
        ctx.launch(
            "add_norm_backward", len(sums),
            d_next.contiguous(), d_normed.contiguous(), total, gain, moments, d_x, d_residual, sums,
            *total.shape, *ctx.settings,
        )  # fmt: skip
        d_bias, d_gain, d_shift = sums.sum(0).to(gain.dtype)
        gradients = None, d_x, d_bias, d_residual, d_gain, d_shift, None, None, None
        pairs = zip(gradients, ctx.needs_input_grad, strict=True)
        return tuple(gradient if is_needed else None for gradient, is_needed in pairs)


class BiasGelu(torch.autograd.Function):
    """Computes `reference.bias_gelu` with one kernel in each direction."""

    @staticmethod
    def forward(ctx: Any, launch: Launch, x: Tensor, bias: Tensor) -> Tensor:
        x = x.contiguous()
        output = torch.empty_like(x)
        launch("bias_gelu_forward", len(x), x, bias, output, x.shape[1])
        ctx.save_for_backward(x, bias)
        ctx.launch = launch
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        x, bias = ctx.saved_tensors
        d_x, sums = torch.empty_like(x), _partial_sums(x, 1)
        ctx.launch("bias_gelu_backward", len(sums), grad.contiguous(), x, bias, d_x, sums, *x.shape)
        return None, d_x, sums.sum((0, 1)).to(bias.dtype)


class Geglu(torch.autograd.Function):
    """Computes `reference.geglu` with one kernel in each direction, and does not keep the GELU."""

    @staticmethod
    def forward(ctx: Any, launch: Launch, x: Tensor, gate: Tensor) -> Tensor:
        x, gate = x.contiguous(), gate.contiguous()
        output = torch.empty_like(x)
        launch("geglu_forward", len(x), x, gate, output, x.shape[1])
        ctx.save_for_backward(x, gate)
        ctx.launch = launch
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        x, gate = ctx.saved_tensors
        d_x, d_gate = torch.empty_like(x), torch.empty_like(x)
        ctx.launch("geglu_backward", len(x), grad.contiguous(), x, gate, d_x, d_gate, x.shape[1])
        return None, d_x, d_gate


class Rotate(torch.autograd.Function):
    """Computes `reference.rotate` with one kernel. Its gradient is the inverse rotation."""

    @staticmethod
    def forward(ctx: Any, launch: Launch, qkv: Tensor, cos_sin: Tensor) -> Tensor:
        ctx.launch, ctx.cos_sin = launch, cos_sin
        return _rotated(launch, qkv, cos_sin, 1.0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, _rotated(ctx.launch, grad, ctx.cos_sin, -1.0), None


def _rotated(launch: Launch, qkv: Tensor, cos_sin: Tensor, direction: float) -> Tensor:
    rows, output = qkv.contiguous().flatten(1), qkv.new_empty(qkv.shape)
    launch("rotate", len(rows), rows, cos_sin, output, rows.shape[1], qkv.shape[3], direction)
    return output


def logit_statistics(launch: Launch, logits: Tensor) -> Tensor:
    """Computes `reference.logit_statistics` with one kernel."""
    statistics = logits.new_empty(len(logits), 2, dtype=torch.float32)
    launch("logit_statistics", len(logits), logits, statistics, logits.stride(0), logits.shape[1])
    return statistics.T


def softmax_(launch: Launch, logits: Tensor, log_total: Tensor, labels: Tensor) -> None:
    """Computes `reference.softmax_` with one kernel."""
    launch("softmax", len(logits), logits, log_total, labels, logits.stride(0), logits.shape[1])
