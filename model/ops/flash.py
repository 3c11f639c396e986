"""Attention over packed sequences on a GPU, by the fused kernels inside torch."""

import torch
from torch import Tensor

from unicoder.model.batch import Packing
from unicoder.model.ops import reference


def attention(qkv: Tensor, packing: Packing, dropout: float) -> Tensor:
    """[T, heads, 3, d] → [T, heads, d]."""
    size, longest, bounds = qkv.shape[-1], max(packing.lengths), packing.bounds
    if not qkv.is_cuda or size % 8 or size > 128:
        return reference.attention(qkv, packing, dropout)
    q, k, v = qkv.unbind(2)
    output: Tensor
    if qkv.dtype != torch.float32 and torch.cuda.get_device_capability(qkv.device) >= (8, 0):
        # `torch.nn.attention.varlen` wraps this operator, but does not pass dropout on.
        output, *_ = torch.ops.aten._flash_attention_forward(
            q, k, v, bounds, bounds, longest, longest, dropout, False, False
        )
        return output
    return reference.attention(qkv, packing, dropout)
