"""Compares a back end's kernels, on the device that will train, with their references on a CPU."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from unicoder.model.attention import rotary_cos_sin
from unicoder.model.batch import Packing
from unicoder.model.config import ModelConfig
from unicoder.model.ops import PLAIN, Kernels
from unicoder.model.ops.output_loss import output_loss
from unicoder.model.parallel import TensorParallel

# The largest error, relative to the result's norm. Rounding alone stays well below it.
TOLERANCES = {torch.float32: 2e-3, torch.float16: 1e-2, torch.bfloat16: 3e-2}
LENGTHS, BOUNDS, VOCABULARY = (1, 17, 142), (0, 1, 18, 160), 5003
ROWS = sum(LENGTHS)
# A name, a function of the kernels and some random inputs, and the shapes of those.
Case = tuple[str, Callable[..., Any], list[tuple[int, ...]]]


def wrong_kernels(
    kernels: Kernels, device: torch.device, dtype: torch.dtype, model: ModelConfig
) -> list[str]:
    """Describes each operation whose results or gradients are wrong at the model's widths."""
    wrong = []
    for name, operation, shapes in _cases(model):
        generator = torch.Generator().manual_seed(0)
        inputs = [torch.randn(shape, generator=generator).to(dtype) for shape in shapes]
        exact = _results(operation, PLAIN, [x.float() for x in inputs])
        try:
            found = _results(operation, kernels, [x.to(device) for x in inputs])
        except Exception as error:  # a compiler or a driver may raise anything
            wrong.append(f"{name} fails with {type(error).__name__}: {error}")
            continue
        errors = [(a - b).norm() / b.norm() for a, b in zip(found, exact, strict=True)]
        if not (worst := float(torch.stack(errors).max())) <= TOLERANCES[dtype]:  # or is NaN
            wrong.append(f"{name} differs from its reference by {worst:.1%}")
    return wrong


@torch.enable_grad()
def _results(operation: Callable[..., Any], kernels: Kernels, inputs: list[Tensor]) -> list[Tensor]:
    """Returns the outputs, and then any gradients of their weighted sum."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    output = operation(kernels, *leaves)
    results = list(output) if isinstance(output, tuple) else [output]
    if results[0].requires_grad:
        generator = torch.Generator().manual_seed(1)
        weights = [torch.randn(y.shape, generator=generator).to(y) for y in results]
        results += torch.autograd.grad(results, leaves, weights)
    return [result.detach().float().cpu() for result in results]


def _cases(model: ModelConfig) -> Iterator[Case]:
    hidden, size, switches = model.hidden, model.hidden // model.heads, model.switches
    rows, inner = (ROWS, hidden), (ROWS, model.feed_forward)
    qkv = ROWS, model.heads, 3, size

    def add_norm(kernels: Kernels, x: Tensor, residual: Tensor, vectors: Tensor) -> Any:
        gain, bias, shift = vectors if switches.biases else (vectors[0], None, None)
        return kernels.add_norm(x, bias, residual, gain, shift, model.eps, 0.0, switches.pre_norm)

    def attention(window: int) -> Callable[[Kernels, Tensor], Tensor]:
        return lambda kernels, x: kernels.attention(
            x, Packing(LENGTHS, torch.tensor(BOUNDS, device=x.device).int(), window), 0.0
        )

    def rotate(kernels: Kernels, x: Tensor) -> Tensor:
        return kernels.rotate(x, rotary_cos_sin(torch.arange(ROWS, device=x.device), size, 10_000))

    yield "the linear layer", lambda k, *inputs: k.linear(*inputs), [rows, (64, hidden), (64,)]
    yield "LayerNorm", add_norm, [rows, rows, (3, hidden)]
    if switches.gated:
        yield "GeGLU", lambda k, *inputs: k.geglu(*inputs), [inner, inner]
    else:
        yield "GELU", lambda k, *inputs: k.bias_gelu(*inputs), [inner, inner[1:]]
    yield "attention", attention(0), [qkv]
    if switches.rotary:
        yield "local attention", attention(model.window), [qkv]
        yield "the rotary embedding", rotate, [qkv]
    yield "the output loss", _output_loss, [(ROWS, 64), (VOCABULARY, 64), (VOCABULARY,)]
    yield "Adam", _adam, [(3, 1000)]


def _output_loss(kernels: Kernels, states: Tensor, table: Tensor, bias: Tensor) -> Tensor:
    labels = torch.arange(ROWS, device=states.device) * (VOCABULARY // ROWS)
    weights = torch.full([ROWS], 1 / ROWS, device=states.device)
    return output_loss(states / 8, table, bias, labels, weights, kernels, TensorParallel())[0]


@torch.no_grad()
def _adam(kernels: Kernels, gradients: Tensor) -> Tensor:
    weights = torch.zeros(gradients.shape[1], device=gradients.device)
    optimizer = kernels.adam([weights], True, lr=0.1, weight_decay=1)
    for gradient in gradients:
        weights.grad = gradient.float().clone()
        optimizer.step()
    return weights
