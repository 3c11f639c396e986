"""The plain form of each fused operation: its definition, and the fallback on any machine."""

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unicoder.model.batch import Packing

BAND = 256  # the queries that local attention takes at once


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """Returns `a @ b + bias`, with no gradient."""
    return torch.mm(a, b, out=out) if bias is None else torch.addmm(bias, a, b, out=out)


def add_product_(total: Tensor, a: Tensor, b: Tensor, keep: int) -> None:
    """Adds `a.T @ b` to `total`, or overwrites it if `keep` is 0."""
    total.addmm_(a.T, b, beta=keep)


def add_norm(
    x: Tensor,
    bias: Tensor | None,
    residual: Tensor,
    gain: Tensor,
    shift: Tensor | None,
    eps: float,
    dropout: float,
    pre_norm: bool,
    layer_norm: Callable[..., Tensor] = F.layer_norm,
) -> tuple[Tensor, Tensor]:
    """Adds dropout(x + bias) to the residual, and normalises the sum.

    Returns the next residual and the next sub-layer's input, both [T, h].
    """
    total = residual + F.dropout(x if bias is None else x + bias, dropout)
    normed = layer_norm(total, normalized_shape=gain.shape, weight=gain, bias=shift, eps=eps)
    return total if pre_norm else normed, normed


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


def geglu(x: Tensor, gate: Tensor) -> Tensor:
    return F.gelu(x) * gate


def attention(qkv: Tensor, packing: Packing, dropout: float) -> Tensor:
    """Attends within each sequence, mapping [T, heads, 3, d] to [T, heads, d].

    Neighbouring sequences of one length are computed together, so none is padded.
    """
    runs = [(len(list(run)), length) for length, run in groupby(packing.lengths)]
    mixed = []
    sizes = [count * length for count, length in runs]
    for shape, rows in zip(runs, qkv.split(sizes), strict=True):
        q, k, v = rows.unflatten(0, shape).transpose(1, 2).unbind(3)  # [count, heads, length, d]
        if packing.window:
            output = _local_attention(q, k, v, packing.window, dropout)
        else:
            output = F.scaled_dot_product_attention(q, k, v, dropout_p=dropout)
        mixed.append(output.transpose(1, 2).flatten(0, 1))
    return torch.cat(mixed)


def _local_attention(q: Tensor, k: Tensor, v: Tensor, window: int, dropout: float) -> Tensor:
    """Attends to `window` tokens on each side, in bands, so that no mask is length × length."""
    places, bands = torch.arange(q.shape[2], device=q.device), []
    for first in range(0, len(places), BAND):
        own, seen = slice(first, first + BAND), slice(max(0, first - window), first + BAND + window)
        near = (places[own, None] - places[seen]).abs() <= window
        inputs = q[:, :, own], k[:, :, seen], v[:, :, seen]
        bands.append(F.scaled_dot_product_attention(*inputs, near, dropout_p=dropout))
    return torch.cat(bands, dim=2)


def rotate(qkv: Tensor, cos_sin: Tensor) -> Tensor:
    """Rotates the queries and keys in [T, heads, 3, d] by their positions (Su and others, 2021).

    `cos_sin` [T, d] holds the cosine of each pair's angle, and then its sine, in fp32. A pair is a
    value in a head's first half, and the same one in its second.
    """
    cos, sin = cos_sin[:, None, None].chunk(2, dim=3)
    a, b = qkv[:, :, :2].chunk(2, dim=3)
    rotated = torch.cat([a * cos - b * sin, b * cos + a * sin], dim=3)
    return torch.cat([rotated.to(qkv.dtype), qkv[:, :, 2:]], dim=2)


def logit_statistics(logits: Tensor) -> Tensor:
    """Returns each row's log-sum-exp and its maximum, [2, N] in fp32, for logits [N, V]."""
    return torch.stack([logits.float().logsumexp(1), logits.amax(1).float()])


def softmax_(logits: Tensor, log_total: Tensor, labels: Tensor) -> None:
    """Overwrites the logits with the loss's gradient: the softmax, less 1 at a label in range."""
    gradient = logits.float().sub_(log_total[:, None]).exp_()
    columns = labels.clamp(0, logits.shape[1] - 1)
    gradient.scatter_add_(1, columns[:, None], -(columns == labels).float()[:, None])
    logits.copy_(gradient)


def adam(groups: Iterable[Any], decoupled: bool, **settings: Any) -> torch.optim.Optimizer:
    """Returns torch's fused Adam, or AdamW if the weight decay is `decoupled`."""
    return (torch.optim.AdamW if decoupled else torch.optim.Adam)(groups, fused=True, **settings)
