"""Every Triton kernel compiles to machine code for Ampere and Hopper, with or without a GPU."""

import os
import subprocess
import sys

import pytest

INTEGER_POINTERS = {"labels": "*i64", "bounds": "*i32"}
FLOAT_POINTERS = ("moments", "sums", "statistics", "log_total", "log_totals", "means", "cos_sin")
CONSTANTS = {"BLOCK": 1024, "PRE_NORM": 1, "HEADS": 16, "SIZE": 64, "QUERIES": 64, "KEYS": 64}
KERNELS = [
    "add_norm_backward", "add_norm_forward", "attention_backward", "attention_forward",
    "bias_gelu_backward", "bias_gelu_forward", "geglu_backward", "geglu_forward",
    "logit_statistics", "rotate", "softmax",
]  # fmt: skip


def compile_all(capability, half):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from unicoder.model.ops import triton_attention, triton_kernels

    for name, kernel in sorted((vars(triton_kernels) | vars(triton_attention)).items()):
        if not isinstance(kernel, triton.JITFunction) or kernel.fn.__annotations__["return"]:
            continue
        signature = {}
        for argument in kernel.arg_names:
            pointer = "*fp32" if argument in FLOAT_POINTERS else INTEGER_POINTERS.get(argument)
            scalar = {int: "i32", float: "fp32"}.get(kernel.fn.__annotations__[argument])
            signature[argument] = (
                "constexpr" if argument in CONSTANTS else scalar or pointer or half
            )
        source = ASTSource(
            kernel, signature, {k: CONSTANTS[k] for k in CONSTANTS.keys() & signature}
        )
        if triton.compile(source, GPUTarget("cuda", capability, 32)).asm["cubin"][1:4] == b"ELF":
            print(name)


@pytest.mark.parametrize(
    ("capability", "half"), [pytest.param(80, "*fp16", marks=pytest.mark.full), (90, "*bf16")]
)
def test_every_kernel_compiles(capability, half, tmp_path):
    """In a process of its own, as Triton is either an interpreter or a compiler for life."""
    env = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.model.test_compiling", str(capability), half]
    assert subprocess.check_output(command, env=env, text=True).split() == KERNELS


if __name__ == "__main__":
    compile_all(int(sys.argv[1]), sys.argv[2])
