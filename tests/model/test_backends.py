import sys
from contextlib import nullcontext
from dataclasses import replace
from types import ModuleType

import pytest
import torch

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.model.ops import PLAIN, backends, cpu
from unicoder.model.ops.backends import select_kernels
from unicoder.model.ops.checks import wrong_kernels

CPU = torch.device("cpu")


@pytest.fixture
def no_built_library():
    cpu.library.cache_clear()
    yield
    cpu.library.cache_clear()


@pytest.mark.parametrize("modules", [["apex"], ["apex", "apex.normalization", "apex.optimizers"]])
def test_an_apex_without_cuda_extensions_is_not_taken_for_a_working_one(modules, monkeypatch):
    """The first stands in for PyPI's unrelated package, the second for a Python-only build."""
    for name in modules:
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
    monkeypatch.setitem(sys.modules, "fused_layer_norm_cuda", None)
    with pytest.raises(UserError, match=r"apex is unavailable.*fused_layer_norm_cuda.*not PyPI's"):
        select_kernels("apex", torch.device("cuda"), torch.bfloat16)


def test_apexs_layer_norm_runs_on_its_tensors_device(monkeypatch):
    """apex and a second GPU cannot be had here, so stand-ins record the order of the calls."""
    calls = []

    def layer_norm(x, **_):
        calls.append("apex")
        return x

    modules = "fused_layer_norm_cuda amp_C apex.normalization.fused_layer_norm apex.optimizers"
    for name in modules.split():
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        module.fused_layer_norm_affine, module.FusedAdam = layer_norm, None
    monkeypatch.setattr(backends, "_triton", lambda *_: backends.PLAIN)
    monkeypatch.setattr(torch.cuda, "device", lambda device: nullcontext(calls.append(device)))
    x, row = torch.zeros(2, 4), torch.zeros(4)
    kernels = select_kernels("apex", torch.device("cuda:1"), torch.float32)
    kernels.add_norm(x, row, x, row, row, 1e-5, 0, False)
    assert calls == [x.device, "apex"]


def test_with_no_compiler_the_plain_path_is_used_unless_cpp_is_forced(
    monkeypatch, no_built_library
):
    monkeypatch.setenv("CXX", "no-such-compiler")
    kernels = select_kernels("auto", CPU, torch.float32)
    assert kernels.name == "plain"
    assert "no C++ compiler" in kernels.summary
    with pytest.raises(UserError, match=r"install g\+\+"):
        select_kernels("cpp", CPU, torch.float32)


def test_a_cpu_gets_the_cpp_kernels():
    assert select_kernels("auto", CPU, torch.float32).name == "cpp"


@pytest.mark.parametrize("architecture", ["modernbert", "xlm"])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("cpp", torch.bfloat16),
        ("cpp", torch.float32),
        pytest.param("triton", torch.float16, marks=pytest.mark.full),
    ],
)
def test_the_self_check_passes_right_kernels(name, dtype, architecture):
    device = torch.device("cuda" if name == "triton" and torch.cuda.is_available() else "cpu")
    config = ModelConfig(0, (), architecture, 1, 64, 2)
    assert wrong_kernels(select_kernels(name, device, dtype), device, dtype, config) == []


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"geglu": lambda x, gate: PLAIN.geglu(x, gate + (gate - gate.detach()))}, "GeGLU differs"),
        ({"rotate": lambda qkv, table: qkv * torch.nan}, "the rotary embedding differs"),
        ({"attention": lambda x, p, d: PLAIN.attention(x, replace(p, window=0), d)}, "local atten"),
        ({"softmax_": lambda *_: None}, "the output loss differs"),
        ({"adam": lambda groups, _, **own: PLAIN.adam(groups, False, **own)}, "Adam differs"),
        ({"add_norm": lambda *_: 1 / 0}, "LayerNorm fails with ZeroDivisionError"),
    ],
)
def test_the_self_check_names_a_wrong_result_or_gradient(fault, named):
    config = ModelConfig(0, (), "modernbert", 1, 64, 2)
    (found,) = wrong_kernels(replace(PLAIN, **fault), torch.device("cpu"), torch.bfloat16, config)
    assert found.startswith(named)
