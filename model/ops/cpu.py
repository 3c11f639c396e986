"""Compiles and calls the C++ kernels in `cpu.cpp`."""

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
import torch.nn.functional as F
from torch import Tensor

from unicoder.model.batch import Packing
from unicoder.model.ops.fused import draw_seed

SOURCE = Path(__file__).with_name("cpu.cpp")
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
    digest = hashlib.sha256(target + SOURCE.read_bytes()).hexdigest()[:16]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "unicoder"
    built = folder / f"cpu-{digest}.so"
    if not built.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            _compile([*command, str(SOURCE), "-o", f"{scratch}/cpu.so"])
            Path(scratch, "cpu.so").replace(built)
    return ctypes.CDLL(str(built))


def _compile(command: list[str]) -> bytes:
    try:
        result = subprocess.run(command, capture_output=True, check=False)
    except FileNotFoundError:
        raise OSError(f"no C++ compiler ({command[0]}); install g++, or set CXX") from None
    if result.returncode:
        raise OSError(
            f"{command[0]} failed: {result.stderr.decode(errors='replace')[:200].strip()}"
        )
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
    turned = x.new_empty(x.shape[::-1])
    launch("transpose", len(x), x.contiguous(), turned, len(turned))
    return turned


class Linear(torch.autograd.Function):
    """`F.linear` for Intel's AMX, where oneDNN is slow if the first operand is transposed."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return F.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        x, weight = ctx.saved_tensors
        narrow = grad.shape[1] <= x.shape[1]
        d_weight = transposed(grad) @ x if narrow else transposed(transposed(x) @ grad)
        return grad @ weight, d_weight, grad.sum(0) if ctx.needs_input_grad[2] else None
