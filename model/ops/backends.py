"""The one place that picks a back end."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import torch

from unicoder.errors import UserError
from unicoder.model.ops import PLAIN, Kernels, cpu, fused, onednn, reference

PREFERENCE = {"cuda": ("apex", "triton"), "cpu": ("cpp",)}


class UnavailableError(Exception):
    """Why a back end cannot run here."""


def select_kernels(name: str, device: torch.device, dtype: torch.dtype) -> Kernels:
    """Returns the back end `name`. "auto" takes the first that works, or else the plain one."""
    for candidate in PREFERENCE.get(device.type, ("plain",)) if name == "auto" else (name,):
        try:
            return BACKENDS[candidate](device, dtype)
        except UnavailableError as error:
            reason = f"{candidate} is unavailable: {error}"
    if name != "auto":
        raise UserError(f"{reason}. Choose the kernels `auto` to use what this machine has")
    return replace(PLAIN, summary=f"{PLAIN.summary} ({reason})")


def _fused(name: str, summary: str, launch: fused.Launch, attention: Any) -> Kernels:
    return Kernels(
        name,
        summary,
        add_norm=partial(fused.AddNorm.apply, launch),
        bias_gelu=partial(fused.BiasGelu.apply, launch),
        geglu=partial(fused.Geglu.apply, launch),
        attention=attention,
        rotate=partial(fused.Rotate.apply, launch),
        logit_statistics=partial(fused.logit_statistics, launch),
        softmax_=partial(fused.softmax_, launch),
    )


def _cpp(device: torch.device, dtype: torch.dtype) -> Kernels:
    if device.type != "cpu":
        raise UnavailableError("it runs on CPUs only")
    try:
        cpu.library(dtype)
    except OSError as error:
        remedy = "; point XDG_CACHE_HOME at a writable folder" if error.filename else ""
        raise UnavailableError(f"{error}{remedy}") from None
    summary = "fused C++ LayerNorm, GELU, attention and output loss, torch's fused Adam"
    kernels = _fused("cpp", summary, cpu.launch, cpu.Attention.apply)
    if dtype == torch.float32 and onednn.is_faster():
        return replace(kernels, summary=f"{summary}, oneDNN's matmul", linear=onednn.Linear.apply)
    if dtype == torch.bfloat16 and cpu.has_matmul():
        summary = summary.replace("C++", "C++ matmul,")
        kernels = replace(kernels, matmul=cpu.matmul, add_product_=cpu.add_product_)
        return replace(kernels, summary=summary, linear=cpu.Linear.apply)
    if dtype == torch.bfloat16 and torch.cpu.get_capabilities().get("amx_bf16"):
        return replace(kernels, linear=cpu.Linear.apply)
    return kernels


def _triton(device: torch.device, dtype: torch.dtype) -> Kernels:
    try:
        import triton

        from unicoder.model.ops import triton_attention, triton_kernels
    except ImportError:
        raise UnavailableError("Triton is not installed; pip install triton") from None
    if device.type != "cuda" and not triton.knobs.runtime.interpret:
        raise UnavailableError("it needs a GPU")
    summary = "Triton LayerNorm, GELU, attention and output loss, torch's fused Adam"
    kernels = _fused("triton", summary, triton_kernels.launch, triton_attention.attention)
    try:
        # Triton needs a C compiler and a writable cache, and only finds out at its first launch.
        kernels.logit_statistics(torch.zeros(1, 16, device=device, dtype=dtype))
    except Exception as error:
        raise UnavailableError(
            f"{error}; it needs a C compiler and a writable TRITON_CACHE_DIR"
        ) from None
    return kernels


def _apex(device: torch.device, dtype: torch.dtype) -> Kernels:
    try:
        # The `apex` on PyPI is another project, and NVIDIA's imports even when built without
        # CUDA. Only its compiled extensions show that it works.
        for extension in ("fused_layer_norm_cuda", "amp_C"):
            import_module(extension)
        layer_norm = import_module("apex.normalization.fused_layer_norm").fused_layer_norm_affine
        fused_adam = import_module("apex.optimizers").FusedAdam
    except (ImportError, AttributeError) as error:
        raise UnavailableError(
            f"{error}; build github.com/NVIDIA/apex with its CUDA extensions (not PyPI's apex)"
        ) from None
    if device.type != "cuda":
        raise UnavailableError("it needs a GPU")

    def guarded(x: torch.Tensor, bias: torch.Tensor | None, **arguments: Any) -> Any:
        bias = fused.zeros(x.shape[1], x.dtype, x.device) if bias is None else bias
        with torch.cuda.device(x.device):  # apex launches on the current device, whatever x's is
            return layer_norm(x, bias=bias, **arguments)

    def adam(groups: Iterable[Any], decoupled: bool, **settings: Any) -> torch.optim.Optimizer:
        optimizer: torch.optim.Optimizer = fused_adam(groups, adam_w_mode=decoupled, **settings)
        return optimizer

    return replace(
        _triton(device, dtype),
        name="apex",
        summary="apex's FusedLayerNorm and FusedAdam, Triton GELU, attention and output loss",
        add_norm=partial(reference.add_norm, layer_norm=guarded),
        adam=adam,
    )


BACKENDS: dict[str, Callable[[torch.device, torch.dtype], Kernels]] = {
    "apex": _apex,
    "triton": _triton,
    "cpp": _cpp,
    "plain": lambda device, dtype: PLAIN,
}
