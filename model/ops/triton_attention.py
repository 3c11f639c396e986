"""Attention over packed sequences of a few hundred tokens, in half precision.

FlashAttention's algorithm (Dao, 2023), fitted to short sequences. One program takes a whole head of
a whole sequence in the backward pass, so the gradient needs no atomic sums and no buffers, and is
written straight into the QKV projection's layout. Dropout costs one multiplication a weight.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from unicoder.model.batch import Packing
from unicoder.model.ops import flash
from unicoder.model.ops.fused import draw_seed
from unicoder.model.ops.triton_kernels import mix

HEAD_SIZES, LONGEST = (16, 32, 64), 1024
# The best of a sweep on an H200, at 256 tokens and a head size of 64.
FORWARD = {"QUERIES": 64, "KEYS": 64, "num_warps": 4, "num_stages": 2}
BACKWARD = {"QUERIES": 64, "KEYS": 64, "num_warps": 4, "num_stages": 3}


def attention(qkv: Tensor, packing: Packing, dropout: float) -> Tensor:
    """Maps [T, heads, 3, d] to [T, heads, d]. Cases that these kernels lack go to torch's."""
    half = qkv.dtype == torch.float16 or (qkv.dtype == torch.bfloat16 and qkv.is_cuda)
    ampere = not qkv.is_cuda or torch.cuda.get_device_capability(qkv.device) >= (8, 0)
    short = not packing.window and max(packing.lengths) <= LONGEST
    if not (half and ampere and short and qkv.shape[-1] in HEAD_SIZES):
        return flash.attention(qkv, packing, dropout)
    output: Tensor = _Attention.apply(qkv.contiguous(), packing, dropout)
    return output


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, qkv: Tensor, packing: Packing, dropout: float) -> Tensor:
        rows, heads, _, size = qkv.shape
        output = qkv.new_empty(rows, heads, size)
        log_totals = qkv.new_empty(heads, rows, dtype=torch.float32)
        ctx.settings = rows, float(dropout), draw_seed(dropout), heads, size
        blocks = triton.cdiv(max(packing.lengths), FORWARD["QUERIES"])
        with torch.cuda.device_of(qkv):  # Triton launches on the current device
            attention_forward[len(packing.lengths) * heads * blocks,](
                qkv, packing.bounds, output, log_totals, blocks, *ctx.settings, **FORWARD
            )
        ctx.save_for_backward(qkv, packing.bounds, output, log_totals)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        qkv, bounds, output, log_totals = ctx.saved_tensors
        d_qkv, means = torch.empty_like(qkv), torch.empty_like(log_totals)
        with torch.cuda.device_of(qkv):  # Triton launches on the current device
            attention_backward[(len(bounds) - 1) * qkv.shape[1],](
                grad.contiguous(), qkv, bounds, output, log_totals, means, d_qkv,
                *ctx.settings, **BACKWARD,
            )  # fmt: skip
        return d_qkv, None, None


@triton.jit
def _locate(bounds: tl.tensor, task: tl.tensor, HEADS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Returns a task's head, and the first row and the length of its sequence."""
    first = tl.load(bounds + task // HEADS)
    return task % HEADS, first.to(tl.int64), tl.load(bounds + task // HEADS + 1) - first


@triton.jit
def _tile(
    start: tl.tensor, places: tl.tensor, length: tl.tensor, STEP: tl.constexpr, SIZE: tl.constexpr
) -> tl.tensor:
    """Loads the rows at `places`, with zeros for those past the end of the sequence."""
    at = start + places[:, None] * STEP + tl.arange(0, SIZE)[None, :]
    return tl.load(at, mask=places[:, None] < length, other=0.0)


@triton.jit
def _hashes(salt: tl.tensor, places: tl.tensor) -> tl.tensor:
    """Hashes each place to an odd number, for multiply-shift hashing.

    The product of a query's hash and a key's is then uniform, and decides their dropout.
    """
    return mix(salt + places.to(tl.uint32) * 0x9E3779B9) | 1


@triton.jit(do_not_specialize=["blocks", "rows", "seed"])
def attention_forward(
    qkv: tl.tensor, bounds: tl.tensor, output: tl.tensor, log_totals: tl.tensor,
    blocks: int, rows: int, p: float, seed: int,
    HEADS: tl.constexpr, SIZE: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr,
) -> None:  # fmt: skip
    task, block = tl.program_id(0) // blocks, tl.program_id(0) % blocks
    head, first, length = _locate(bounds, task, HEADS)
    if block * QUERIES >= length:
        return
    salt = mix(mix(tl.cast(seed, tl.uint32)) + task.to(tl.uint32))
    threshold = tl.cast(p * 16777216.0, tl.uint32) << 8
    qkv += (first * HEADS + head) * 3 * SIZE
    queries = block * QUERIES + tl.arange(0, QUERIES)
    q, query_hashes = _tile(qkv, queries, length, 3 * HEADS * SIZE, SIZE), _hashes(salt, queries)
    best = tl.full([QUERIES], -float("inf"), tl.float32)
    total, mixed = tl.zeros([QUERIES], tl.float32), tl.zeros([QUERIES, SIZE], tl.float32)
    for start in range(0, length, KEYS):
        keys = start + tl.arange(0, KEYS)
        k = _tile(qkv + SIZE, keys, length, 3 * HEADS * SIZE, SIZE)
        v = _tile(qkv + 2 * SIZE, keys, length, 3 * HEADS * SIZE, SIZE)
        outside = tl.where(keys < length, 0.0, -float("inf"))
        scores = tl.dot(q, tl.trans(k)) * (1.44269504 * SIZE**-0.5) + outside[None, :]  # base 2
        higher = tl.maximum(best, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - higher[:, None]), tl.exp2(best - higher)
        total, best = total * decay + tl.sum(weights, 1), higher
        kept = query_hashes[:, None] * _hashes(mix(salt + 1), keys)[None, :] >= threshold
        mixed = tl.dot(tl.where(kept, weights, 0.0).to(v.dtype), v, mixed * decay[:, None])
    inside = queries < length
    at = ((first + queries[:, None]) * HEADS + head) * SIZE + tl.arange(0, SIZE)[None, :]
    tl.store(output + at, mixed * (1 / (total * (1 - p)))[:, None], mask=inside[:, None])
    tl.store(log_totals + head * rows + first + queries, best + tl.log2(total), mask=inside)


@triton.jit(do_not_specialize=["rows", "seed"])
def attention_backward(
    grad: tl.tensor, qkv: tl.tensor, bounds: tl.tensor, output: tl.tensor, log_totals: tl.tensor,
    means: tl.tensor, d_qkv: tl.tensor, rows: int, p: float, seed: int,
    HEADS: tl.constexpr, SIZE: tl.constexpr, QUERIES: tl.constexpr, KEYS: tl.constexpr,
) -> None:  # fmt: skip
    task = tl.program_id(0)
    head, first, length = _locate(bounds, task, HEADS)
    salt = mix(mix(tl.cast(seed, tl.uint32)) + task.to(tl.uint32))
    threshold = tl.cast(p * 16777216.0, tl.uint32) << 8
    here, columns = (first * HEADS + head) * SIZE, tl.arange(0, SIZE)[None, :]
    grad, output, qkv, d_qkv = grad + here, output + here, qkv + 3 * here, d_qkv + 3 * here
    log_totals, means = log_totals + head * rows + first, means + head * rows + first
    STEP: tl.constexpr = 3 * HEADS * SIZE
    scale = SIZE**-0.5 / (1 - p)

    for start in range(0, length, KEYS):  # each query's mean gradient under its weights
        places = start + tl.arange(0, KEYS)
        products = _tile(grad, places, length, HEADS * SIZE, SIZE).to(tl.float32)
        products *= _tile(output, places, length, HEADS * SIZE, SIZE).to(tl.float32)
        tl.store(means + places, tl.sum(products, 1) * (1 - p), mask=places < length)

    for key_start in range(0, length, KEYS):
        tl.debug_barrier()  # what the pass before stored is read back below
        keys = key_start + tl.arange(0, KEYS)
        k = _tile(qkv + SIZE, keys, length, STEP, SIZE)
        v = _tile(qkv + 2 * SIZE, keys, length, STEP, SIZE)
        key_hashes = _hashes(mix(salt + 1), keys)
        outside = tl.where(keys < length, 0.0, float("inf"))
        d_k, d_v = tl.zeros([KEYS, SIZE], tl.float32), tl.zeros([KEYS, SIZE], tl.float32)
        for start in range(0, length, QUERIES):
            queries = start + tl.arange(0, QUERIES)
            inside = queries < length
            q = _tile(qkv, queries, length, STEP, SIZE)
            d_mixed = _tile(grad, queries, length, HEADS * SIZE, SIZE)
            log_total = tl.load(log_totals + queries, mask=inside, other=0.0)
            mean = tl.load(means + queries, mask=inside, other=0.0)
            scores = tl.dot(k, tl.trans(q)) * (1.44269504 * SIZE**-0.5) - log_total[None, :]
            weights = tl.exp2(scores - outside[:, None])  # [keys, queries]
            kept = key_hashes[:, None] * _hashes(salt, queries)[None, :] >= threshold
            d_v = tl.dot(tl.where(kept, weights, 0.0).to(q.dtype), d_mixed, d_v)
            d_weights = tl.where(kept, tl.dot(v, tl.trans(d_mixed)), 0.0)
            d_scores = (weights * (d_weights - mean[None, :])).to(q.dtype)
            d_k = tl.dot(d_scores, q, d_k)
            d_q = _tile(d_qkv, queries, length * (key_start > 0), STEP, SIZE).to(tl.float32)
            d_q += tl.dot(tl.trans(d_scores), k) * scale
            tl.store(d_qkv + queries[:, None] * STEP + columns, d_q, mask=inside[:, None])
        at = d_qkv + keys[:, None] * STEP + columns
        tl.store(at + SIZE, d_k * scale, mask=keys[:, None] < length)
        tl.store(at + 2 * SIZE, d_v * (1 / (1 - p)), mask=keys[:, None] < length)
