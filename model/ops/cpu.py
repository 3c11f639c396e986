"""Compiles and calls the C++ kernels in `cpp/`."""

import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unicoder.model.batch import Packing
from unicoder.model.ops import reference
from unicoder.model.ops.fused import draw_seed

SOURCES = Path(__file__).with_name("cpp")
SCALARS = {torch.float32: "float", torch.bfloat16: "bfloat16"}
FLAGS = "-std=c++17 -O3 -march=native -fno-math-errno -fno-trapping-math -fopenmp -fPIC -shared"


@cache
def library(dtype: torch.dtype) -> ctypes.CDLL:
    """Loads the C++ kernels, or raises an OSError that says why it cannot.

    They are compiled once for each kind of processor, into the user's cache.
    """
    if dtype not in SCALARS:
        raise OSError(f"the C++ kernels do not cover {dtype}")
    command = [*shlex.split(os.environ.get("CXX", "c++")), *FLAGS.split()]
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        command.append("-mprefer-vector-width=512")
    command.append(f"-DSCALAR={SCALARS[dtype]}")
    # The predefined macros name the processor's features: nodes that share a home may differ.
    target = _compile([*command, "-dM", "-E", "-x", "c++", os.devnull])
    sources = sorted(SOURCES.glob("*.cpp"))
    code = b"".join(path.read_bytes() for path in [*sources, SOURCES / "vectors.h"])
    digest = hashlib.sha256(target + code).hexdigest()[:16]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "unicoder"
    built = folder / f"cpu-{digest}.so"
    if not built.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            _compile([*command, *map(str, sources), "-o", f"{scratch}/cpu.so"])
            Path(scratch, "cpu.so").replace(built)
    return ctypes.CDLL(str(built))


def _compile(command: list[str]) -> bytes:
    try:
        result = subprocess.run(command, capture_output=True, check=False)
    except FileNotFoundError:
        raise OSError(f"no C++ compiler ({command[0]}); install g++, or set CXX") from None
    if result.returncode:
        message = result.stderr.decode(errors="replace")[:200].strip()
        raise OSError(f"{command[0]} failed: {message}")
    return result.stdout


def launch(name: str, programs: int, first: Tensor, *rest: Tensor | int | float) -> None:
    """Calls the kernel `name`, in the library that was built for the dtype of `first`."""
    getattr(library(first.dtype), name)(*map(_to_c, (programs, first, *rest)))


def _to_c(value: Tensor | int | float) -> object:
    if isinstance(value, Tensor):
        return ctypes.c_void_p(value.data_ptr())
    return ctypes.c_int64(value) if isinstance(value, int) else ctypes.c_double(value)


class Attention(torch.autograd.Function):
    """Attention in C++, as torch's fused CPU kernel takes neither dropout nor packed sequences."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, packing: Packing, dropout: float) -> Tensor:
        qkv = qkv.contiguous()
        rows, heads, _, size = qkv.shape
        output = qkv.new_empty(rows, heads, size)
        ctx.settings = heads, size, float(dropout), draw_seed(dropout), packing.window
        launch(
            "attention_forward", len(packing.lengths), qkv, packing.bounds, output, *ctx.settings
        )
        ctx.save_for_backward(qkv, packing.bounds)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        qkv, bounds = ctx.saved_tensors
        d_qkv, grad = torch.empty_like(qkv), grad.contiguous()
        launch("attention_backward", len(bounds) - 1, grad, qkv, bounds, d_qkv, *ctx.settings)
        return d_qkv, None, None


def transposed(x: Tensor) -> Tensor:
    """Returns `x.T.contiguous()` by the C++ kernel."""
    result = x.new_empty(x.shape[::-1])
    launch("transpose", len(x), x.contiguous(), result, len(result), len(result))
    return result


def has_matmul() -> bool:
    """Tells whether our bf16 matmul is built here, and beats oneDNN's, as it does without AMX."""
    amx = torch.cpu.get_capabilities().get("amx_bf16")
    return hasattr(library(torch.bfloat16), "matmul") and not amx


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """Computes `reference.matmul` in bf16 by the C++ kernel, where `has_matmul`.

    Operands that the kernel cannot read go to torch, which computes or refuses them.
    """
    (rows, depth), columns = a.shape, b.shape[1]
    out = a.new_empty(rows, columns) if out is None else out
    by_row = [a, out] if bias is None else [a, out, bias]
    if not (
        0 not in (rows, depth, columns)
        and all(x.dtype == torch.bfloat16 for x in [b, *by_row])
        and all(x.stride()[-1:] == (1,) for x in by_row)
        and 1 in b.stride()
        and (b.shape, out.shape) == ((depth, columns), (rows, columns))
        and (bias is None or bias.shape == (columns,))
    ):
        return reference.matmul(a, b, bias, out)
    launch(
        "matmul", rows, a, b, 0 if bias is None else bias, out,
        depth, columns, a.stride(0), *b.stride(), out.stride(0),
    )  # fmt: skip
    return out


def add_product_(total: Tensor, a: Tensor, b: Tensor, keep: int) -> None:
    """Computes `reference.add_product_` in bf16, where `has_matmul`. `total` is contiguous."""
    if not len(a):
        return reference.add_product_(total, a, b, keep)
    launch("add_product", len(total), total, a, b.contiguous(), *b.shape, a.stride(0), keep)


class Linear(torch.autograd.Function):
    """`F.linear` in bf16, with no transposed first operand, as that makes a matmul slow."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.matmul = matmul if has_matmul() else reference.matmul
        output: Tensor = ctx.matmul(x, weight.T, bias)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        if not ctx.needs_input_grad[1]:
            d_weight = None
        elif grad.shape[1] <= x.shape[1]:  # the narrower is copied to be transposed
            d_weight = ctx.matmul(transposed(grad), x)
        else:
            d_weight = transposed(ctx.matmul(transposed(x), grad))
        return ctx.matmul(grad, weight), d_weight, grad.sum(0) if ctx.needs_input_grad[2] else None
