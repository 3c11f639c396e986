"""The Transformer stack.

Two tensors flow through it: the `residual` stream, and the `normed` input of the next sub-layer.
Post-LayerNorm makes them the same; pre-LayerNorm leaves the residual as it was summed. So each
sub-layer ends in one fused `AddNorm`, and both placements have the same parameters.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from unicoder.model.attention import Attention, rotary_cos_sin
from unicoder.model.batch import Packing
from unicoder.model.config import ModelConfig
from unicoder.model.ops import Kernels
from unicoder.model.parallel import ColumnLinear, RowLinear, TensorParallel, new_parameter


class Norm(nn.Module):
    """LayerNorm with a learnt gain and shift."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.eps = config.eps
        self.gain = new_parameter(config.hidden)
        self.shift = new_parameter(config.hidden) if config.switches.biases else None

    def forward(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], self.gain, self.shift, self.eps)


class AddNorm(nn.Module):
    """Ends a sub-layer with bias, dropout, the residual sum and LayerNorm, in one kernel.

    `bias` belongs to the projection before it.
    """

    def __init__(self, config: ModelConfig, kernels: Kernels, bias: bool) -> None:
        super().__init__()
        self.kernels, self.dropout = kernels, config.dropout
        self.eps, self.pre_norm = config.eps, config.switches.pre_norm
        self.bias = new_parameter(config.hidden) if bias else None
        self.gain = new_parameter(config.hidden)
        self.shift = new_parameter(config.hidden) if config.switches.biases else None

    def forward(self, x: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
        dropout = self.dropout if self.training else 0.0
        return self.kernels.add_norm(
            x, self.bias, residual, self.gain, self.shift, self.eps, dropout, self.pre_norm
        )


class FeedForward(nn.Module):
    """Two layers with GELU between them. GeGLU has a third layer's gate, and no bias."""

    def __init__(self, config: ModelConfig, kernels: Kernels, parallel: TensorParallel) -> None:
        super().__init__()
        self.kernels = kernels
        hidden, inner = config.hidden, config.feed_forward
        gated = config.switches.gated
        self.up = ColumnLinear(hidden, inner, parallel, kernels.linear, bias=False)
        self.bias = None if gated else new_parameter(inner, dim=0, parallel=parallel)
        self.gate = ColumnLinear(hidden, inner, parallel, kernels.linear, False) if gated else None
        self.down = RowLinear(inner, hidden, parallel, kernels.linear)

    def forward(self, x: Tensor) -> Tensor:
        if self.gate is None:
            inner = self.kernels.bias_gelu(self.up(x), self.bias)
        else:
            inner = self.kernels.geglu(self.up(x), self.gate(x))
        output: Tensor = self.down(inner)
        return output


class Block(nn.Module):
    """One Transformer layer: self-attention, then a feed-forward network."""

    def __init__(self, config: ModelConfig, kernels: Kernels, parallel: TensorParallel) -> None:
        super().__init__()
        self.attention = Attention(config, kernels, parallel)
        self.after_attention = AddNorm(config, kernels, config.has_attention_bias)
        self.feed_forward = FeedForward(config, kernels, parallel)
        self.after_feed_forward = AddNorm(config, kernels, config.switches.biases)

    def forward(
        self,
        residual: Tensor,
        normed: Tensor,
        packing: Packing,
        cos_sin: Tensor | None = None,
        rows: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """With `rows`, only those go on past attention, which saves three quarters of the work."""
        attended = self.attention(normed, packing, cos_sin, rows)
        residual = residual if rows is None else residual.index_select(0, rows)
        residual, normed = self.after_attention(attended, residual)
        residual, normed = self.after_feed_forward(self.feed_forward(normed), residual)
        return residual, normed


class Encoder(nn.Module):
    """The stack of blocks. With `recompute`, it saves memory by running each block twice."""

    def __init__(
        self, config: ModelConfig, kernels: Kernels, parallel: TensorParallel, recompute: bool
    ) -> None:
        super().__init__()
        self.pre_norm, self.dropout = config.switches.pre_norm, config.dropout
        self.config, self.recompute = config, recompute
        self.norm = Norm(config)
        self.blocks = nn.ModuleList(Block(config, kernels, parallel) for _ in range(config.layers))

    def forward(
        self,
        x: Tensor,
        packing: Packing,
        layers: Sequence[int],
        positions: Tensor | None = None,
        rows: Tensor | None = None,
        lower_packing: Packing | None = None,
    ) -> list[Tensor]:
        """Returns the states [T, h] after each of `layers`, numbered as in `transformers`.

        With `rows`, the deepest of them has only those, and zeros elsewhere. `lower_packing`
        replaces `packing` in the blocks up to the sentence layer.
        """
        if self.pre_norm and not self.config.switches.normed_input:
            residual = F.dropout(x, self.dropout, self.training)
            normed = self.norm(residual)
        else:
            residual = normed = F.dropout(self.norm(x), self.dropout, self.training)
        upper = self._attention_inputs(packing, positions)
        lower = self._attention_inputs(lower_packing, positions) if lower_packing else upper
        states = {}
        for depth, block in enumerate(islice(self.blocks, max(layers))):
            if depth in layers:
                states[depth] = residual
            by_kind = lower if depth < self.config.sentence_layer else upper
            kept_rows = rows if depth + 1 == max(layers) else None
            inputs = residual, normed, *by_kind[self.config.is_local(depth)], kept_rows
            if self.recompute and self.training and torch.is_grad_enabled():
                # The non-reentrant form checks saved parameters' shapes, which ZeRO-3 changes.
                residual, normed = checkpoint(block, *inputs, use_reentrant=True)
            else:
                residual, normed = block(*inputs)
        last = normed if max(layers) == len(self.blocks) else residual
        if rows is not None and max(layers):
            last = last.new_zeros(x.shape).index_copy(0, rows, last)
        states[max(layers)] = last
        return [states[layer] for layer in layers]

    def _attention_inputs(
        self, packing: Packing, positions: Tensor | None
    ) -> list[tuple[Packing, Tensor | None]]:
        """Returns the packing and the rotary table of a global block, and then of a local one."""
        config = self.config
        if positions is None or not config.switches.rotary:
            return [(packing, None)]
        size, (global_base, local_base) = config.hidden // config.heads, config.rotary_bases
        return [
            (packing, rotary_cos_sin(positions, size, global_base)),
            (replace(packing, window=config.window), rotary_cos_sin(positions, size, local_base)),
        ]
