"""Self-attention over packed sequences."""

import torch
from torch import Tensor, nn

from unicoder.model.batch import Packing
from unicoder.model.config import ModelConfig
from unicoder.model.ops import Kernels
from unicoder.model.parallel import ColumnLinear, RowLinear, TensorParallel


def rotary_cos_sin(positions: Tensor, head_size: int, base: float) -> Tensor:
    """Returns the cosines and then the sines of each row's rotary angles, [T, d] in fp32."""
    exponents = torch.arange(0, head_size, 2, device=positions.device).float() / head_size
    angles = positions[:, None].float() * (1 / base**exponents)
    return torch.cat([angles.cos(), angles.sin()], dim=1)


class Attention(nn.Module):
    def __init__(self, config: ModelConfig, kernels: Kernels, parallel: TensorParallel) -> None:
        super().__init__()
        self.kernels, self.parallel, self.dropout = kernels, parallel, config.dropout
        self.head_size, hidden = config.hidden // config.heads, config.hidden
        # Rows run head by head, [heads, 3, head size], so that a rank's share is whole heads.
        self.qkv = ColumnLinear(
            hidden, 3 * hidden, parallel, kernels.linear, config.has_attention_bias
        )
        self.output = RowLinear(hidden, hidden, parallel, kernels.linear)

    def forward(
        self, x: Tensor, packing: Packing, cos_sin: Tensor | None = None, rows: Tensor | None = None
    ) -> Tensor:
        qkv = self.qkv(x).unflatten(1, (-1, 3, self.head_size))  # [T, heads, 3, d]
        qkv = qkv if cos_sin is None else self.kernels.rotate(qkv, cos_sin)
        with self.parallel.private_randomness(x.device):
            mixed = self.kernels.attention(qkv, packing, self.dropout if self.training else 0.0)
        mixed = mixed if rows is None else mixed.index_select(0, rows)
        output: Tensor = self.output(mixed.flatten(1))  # [T or rows, h]
        return output
