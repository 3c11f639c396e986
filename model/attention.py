"""Self-attention over packed sequences."""

from torch import Tensor, nn

from unicoder.model.batch import Packing
from unicoder.model.config import ModelConfig
from unicoder.model.ops import Kernels
from unicoder.model.parallel import ColumnLinear, RowLinear, TensorParallel


class Attention(nn.Module):
    def __init__(self, config: ModelConfig, kernels: Kernels, parallel: TensorParallel) -> None:
        super().__init__()
        self.kernels, self.parallel, self.dropout = kernels, parallel, config.dropout
        self.head_size = config.hidden // config.heads
        # Rows run head by head, [heads, 3, head size], so that a rank's share is whole heads.
        self.qkv = ColumnLinear(
            config.hidden, 3 * config.hidden, parallel, kernels.linear, bias=True
        )
        self.output = RowLinear(config.hidden, config.hidden, parallel, kernels.linear)

    def forward(self, x: Tensor, packing: Packing) -> Tensor:
        qkv = self.qkv(x).unflatten(1, (-1, 3, self.head_size))  # [T, heads, 3, d]
        with self.parallel.private_randomness(x.device):
            mixed = self.kernels.attention(qkv, packing, self.dropout * self.training)
        output: Tensor = self.output(mixed.flatten(1))  # [T, h]
        return output
