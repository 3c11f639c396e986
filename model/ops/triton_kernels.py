"""The fused operations for GPUs. `reference.py` defines them, and `fused.py` calls them.

All arithmetic is in fp32. Row numbers are widened to 64 bits before they meet a stride, because
rows × vocabulary can pass 2^31.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

# The kernels that reduce over a row hold all of it; the others walk along it in these steps.
TILES = {
    "bias_gelu_forward": 2048, "bias_gelu_backward": 1024, "geglu_forward": 1024,
    "geglu_backward": 1024, "logit_statistics": 4096, "softmax": 4096, "rotate": 1024,
}  # fmt: skip


def launch(name: str, programs: int, first: Tensor, *rest: Tensor | int | float) -> None:
    width = first.shape[1]
    block = min(triton.next_power_of_2(width), TILES.get(name, 1 << 16))
    across = 1 if name == "logit_statistics" else triton.cdiv(width, block)
    if programs:
        warps = min(max(block // 256, 1), 8)
        with torch.cuda.device_of(first):  # Triton launches on the current device
            globals()[name][programs, across](first, *rest, BLOCK=block, num_warps=warps)


@triton.jit
def mix(x: tl.tensor) -> tl.tensor:
    """Hashes by MurmurHash3's finaliser: a fifth of Philox's work, and ample for dropout."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


@triton.jit
def _dropout(
    x: tl.tensor, p: tl.tensor, seed: tl.tensor, row: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    key = mix(mix(tl.cast(seed, tl.uint32)) + row.to(tl.uint32))
    draw = mix(key ^ (columns.to(tl.uint32) * 0x9E3779B9)) >> 8
    return tl.where(draw >= tl.cast(p * 16777216.0, tl.uint32), x * (1 / (1 - p)), 0.0)


@triton.jit
def _load(pointers: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask=inside, other=0.0).to(tl.float32)


@triton.jit(do_not_specialize=["seed"])
def add_norm_forward(
    x: tl.tensor, bias: tl.tensor, residual: tl.tensor, gain: tl.tensor, shift: tl.tensor,
    total: tl.tensor, normed: tl.tensor, moments: tl.tensor,
    width: int, eps: float, p: float, seed: int, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    at, inside = row * width + columns, columns < width
    branch = _load(x + at, inside) + _load(bias + columns, inside)
    summed = _load(residual + at, inside) + _dropout(branch, p, seed, row, columns)
    summed = summed.to(total.dtype.element_ty)  # the backward pass sees it rounded, so we do too
    tl.store(total + at, summed, mask=inside)
    mean = tl.sum(summed.to(tl.float32)) / width
    centred = tl.where(inside, summed.to(tl.float32) - mean, 0.0)
    scale = 1 / tl.sqrt(tl.sum(centred * centred) / width + eps)
    output = centred * scale * _load(gain + columns, inside) + _load(shift + columns, inside)
    tl.store(normed + at, output, mask=inside)
    tl.store(moments + 2 * row, mean)
    tl.store(moments + 2 * row + 1, scale)


@triton.jit(do_not_specialize=["rows", "seed"])
def add_norm_backward(
    d_next: tl.tensor, d_normed: tl.tensor, total: tl.tensor, gain: tl.tensor, moments: tl.tensor,
    d_x: tl.tensor, d_residual: tl.tensor, sums: tl.tensor,
    rows: int, width: int, p: float, seed: int, PRE_NORM: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    program, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < width
    gains = _load(gain + columns, inside)
    d_bias = tl.zeros([BLOCK], tl.float32)
    d_gain = tl.zeros([BLOCK], tl.float32)
    d_shift = tl.zeros([BLOCK], tl.float32)
    for index in range(program, rows, tl.num_programs(0)):
        row = tl.cast(index, tl.int64)
        at = row * width + columns
        scale = tl.load(moments + 2 * row + 1)
        unit = (_load(total + at, inside) - tl.load(moments + 2 * row)) * scale
        grad, onward = _load(d_normed + at, inside), _load(d_next + at, inside)
        if not PRE_NORM:
            grad += onward
        d_gain += grad * unit
        d_shift += grad
        grad *= gains
        d_total = (grad - (unit * tl.sum(grad * unit) + tl.sum(grad)) / width) * scale
        if PRE_NORM:
            d_total += onward
        dropped = _dropout(d_total, p, seed, row, columns)
        d_bias += dropped
        tl.store(d_residual + at, d_total, mask=inside)
        tl.store(d_x + at, dropped, mask=inside)
    mine = sums + program * 3 * width + columns
    tl.store(mine, d_bias, mask=inside)
    tl.store(mine + width, d_gain, mask=inside)
    tl.store(mine + 2 * width, d_shift, mask=inside)


@triton.jit
def _gaussian(x: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Returns the normal cdf and density, from one exponential.

    The formula is Abramowitz and Stegun's 26.2.17, whose error is 8e-8.
    """
    density = 0.39894228 * tl.exp2(-0.72134752 * x * x)
    t = 1 / (1 + 0.2316419 * tl.abs(x))
    series = 0.31938153 + t * (
        -0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))
    )
    tail = density * t * series
    return tl.where(x < 0, tail, 1 - tail), density


@triton.jit
def bias_gelu_forward(
    x: tl.tensor, bias: tl.tensor, output: tl.tensor, width: int, BLOCK: tl.constexpr
) -> None:
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, inside = tl.program_id(0).to(tl.int64) * width + columns, columns < width
    summed = _load(x + at, inside) + _load(bias + columns, inside)
    cdf, _ = _gaussian(summed)
    tl.store(output + at, summed * cdf, mask=inside)


@triton.jit(do_not_specialize=["rows"])
def bias_gelu_backward(
    grad: tl.tensor, x: tl.tensor, bias: tl.tensor, d_x: tl.tensor, sums: tl.tensor,
    rows: int, width: int, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    program, columns = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < width
    biases = _load(bias + columns, inside)
    d_bias = tl.zeros([BLOCK], tl.float32)
    for row in range(program, rows, tl.num_programs(0)):
        at = tl.cast(row, tl.int64) * width + columns
        summed = _load(x + at, inside) + biases
        cdf, density = _gaussian(summed)
        d_summed = _load(grad + at, inside) * (cdf + summed * density)
        d_bias += d_summed
        tl.store(d_x + at, d_summed, mask=inside)
    tl.store(sums + program * width + columns, d_bias, mask=inside)


@triton.jit
def geglu_forward(
    x: tl.tensor, gate: tl.tensor, output: tl.tensor, width: int, BLOCK: tl.constexpr
) -> None:
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, inside = tl.program_id(0).to(tl.int64) * width + columns, columns < width
    inputs = _load(x + at, inside)
    cdf, _ = _gaussian(inputs)
    tl.store(output + at, inputs * cdf * _load(gate + at, inside), mask=inside)


@triton.jit
def geglu_backward(
    grad: tl.tensor, x: tl.tensor, gate: tl.tensor, d_x: tl.tensor, d_gate: tl.tensor,
    width: int, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, inside = tl.program_id(0).to(tl.int64) * width + columns, columns < width
    inputs, grads = _load(x + at, inside), _load(grad + at, inside)
    cdf, density = _gaussian(inputs)
    tl.store(d_x + at, grads * _load(gate + at, inside) * (cdf + inputs * density), mask=inside)
    tl.store(d_gate + at, grads * inputs * cdf, mask=inside)


@triton.jit
def logit_statistics(
    logits: tl.tensor, statistics: tl.tensor, stride: int, width: int, BLOCK: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64)
    best, total = -float("inf"), 0.0
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        at = logits + row * stride + columns
        if start + BLOCK <= width:  # a mask that may end anywhere would forbid wide loads
            x = tl.load(at).to(tl.float32)
        else:
            x = tl.load(at, mask=columns < width, other=-float("inf")).to(tl.float32)
        higher = tl.maximum(best, tl.max(x))
        total = total * tl.exp(best - higher) + tl.sum(tl.exp(x - higher))
        best = higher
    tl.store(statistics + 2 * row, best + tl.log(total))
    tl.store(statistics + 2 * row + 1, best)


@triton.jit
def softmax(
    logits: tl.tensor, log_total: tl.tensor, labels: tl.tensor,
    stride: int, width: int, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row, start = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK
    columns = start + tl.arange(0, BLOCK)
    at, shift = logits + row * stride + columns, tl.load(log_total + row)
    is_label = (columns == tl.load(labels + row).to(tl.int32)).to(tl.float32)
    if start + BLOCK <= width:  # unmasked where possible, as in `logit_statistics`
        tl.store(at, tl.exp(tl.load(at).to(tl.float32) - shift) - is_label)
    else:
        inside = columns < width
        tl.store(at, tl.exp(_load(at, inside) - shift) - is_label, mask=inside)


@triton.jit
def rotate(
    qkv: tl.tensor, cos_sin: tl.tensor, output: tl.tensor, width: int, size: int, direction: float,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row, half = tl.program_id(0).to(tl.int64), size // 2
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, inside, is_first = row * width + columns, columns < width, columns % size < half
    x, partner = _load(qkv + at, inside), _load(qkv + at + tl.where(is_first, half, -half), inside)
    angle = cos_sin + row * size + columns % half
    sine = _load(angle + half, inside) * tl.where(is_first, -direction, direction)
    rotated = x * _load(angle, inside) + partner * sine
    tl.store(output + at, tl.where(columns // size % 3 == 2, x, rotated), mask=inside)
