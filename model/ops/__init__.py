"""The fused operations. `reference` defines each one, and `backends` picks its implementation."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from unicoder.model.batch import Packing
from unicoder.model.ops import reference

Linear = Callable[[Tensor, Tensor, Tensor | None], Tensor]
AddNorm = Callable[
    [Tensor, Tensor | None, Tensor, Tensor, Tensor | None, float, float, bool],
    tuple[Tensor, Tensor],
]


@dataclass(frozen=True)
class Kernels:
    """A back end's implementation of each operation. Any that it leaves out is the plain one."""

    name: str = "plain"
    summary: str = "torch's own operators, torch's fused Adam"
    linear: Linear = F.linear
    add_norm: AddNorm = reference.add_norm
    bias_gelu: Callable[..., Tensor] = reference.bias_gelu
    geglu: Callable[[Tensor, Tensor], Tensor] = reference.geglu
    attention: Callable[[Tensor, Packing, float], Tensor] = reference.attention
    logit_statistics: Callable[[Tensor], Tensor] = reference.logit_statistics
    softmax_: Callable[[Tensor, Tensor, Tensor], None] = reference.softmax_
    adam: Callable[..., torch.optim.Optimizer] = reference.adam
    rotate: Callable[[Tensor, Tensor], Tensor] = reference.rotate
    matmul: Callable[..., Tensor] = reference.matmul
    add_product_: Callable[[Tensor, Tensor, Tensor, int], None] = reference.add_product_


PLAIN = Kernels()
