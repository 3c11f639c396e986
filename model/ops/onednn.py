"""Multiplies in fp32 with oneDNN, for AMD processors, where torch's MKL leaves AVX-512 unused."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor


def is_faster() -> bool:
    """Tells whether oneDNN beats MKL on this processor.

    It goes by the processor's make, as a timing could differ when a run resumes.
    """
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    info = Path("/proc/cpuinfo")
    return torch.backends.mkldnn.is_available() and info.exists() and "AMD" in info.read_text()


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return output


class Linear(torch.autograd.Function):
    """Computes `F.linear` and its gradients with oneDNN."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        if not ctx.needs_input_grad[1]:
            d_weight = None
        elif grad.shape[1] <= x.shape[1]:  # the narrower is copied to be transposed
            d_weight = _linear(grad.T, x.T)
        else:
            d_weight = _linear(x.T, grad.T).T.contiguous()
        return _linear(grad, weight.T), d_weight, grad.sum(0) if ctx.needs_input_grad[2] else None
