"""Attention over packed sequences on a GPU, by the fused kernels inside torch."""

import torch
from torch import Tensor

from unicoder.model.batch import Packing
from unicoder.model.ops import reference


def attention(qkv: Tensor, packing: Packing, dropout: float) -> Tensor:
    """Maps [T, heads, 3, d] to [T, heads, d], by FlashAttention wherever that can run."""
    size, longest, bounds = qkv.shape[-1], max(packing.lengths), packing.bounds
    ampere = qkv.is_cuda and torch.cuda.get_device_capability(qkv.device) >= (8, 0)
    if not ampere or qkv.dtype == torch.float32 or size % 8 or size > 128:
        return reference.attention(qkv, packing, dropout)
    # `torch.nn.attention.varlen` wraps this operator, but does not pass dropout on.
    window = dict.fromkeys(["window_size_left", "window_size_right"], packing.window or None)
    output: Tensor = torch.ops.aten._flash_attention_forward(
        *qkv.unbind(2), bounds, bounds, longest, longest, dropout, False, False, **window
    )[0]
    return output
