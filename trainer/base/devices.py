"""The floating-point formats, and which of them a device computes natively."""

from typing import Literal

import torch

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def native_precisions(device: torch.device) -> list[Literal["bf16", "fp16", "fp32"]]:
    """Lists those that the device computes without emulation, best first."""
    if device.type == "cuda":
        ampere = torch.cuda.get_device_capability(device) >= (8, 0)
        return ["bf16", "fp16", "fp32"] if ampere else ["fp16", "fp32"]
    # mkldnn's own test says yes on any AVX-512 processor, even where bf16 is slower than fp32.
    return ["bf16", "fp32"] if torch.cpu._is_avx512_bf16_supported() else ["fp32"]
