"""What the device can do, and the settings that follow from it."""

import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.model.ops import onednn
from unicoder.trainer.settings.run import Precision

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
# Dense half-precision FLOP/s from NVIDIA's data sheets. The first name that matches is taken.
GPU_PEAKS = {"H100 PCIe": 756e12, "H100 NVL": 835e12, "H200 NVL": 835e12, "H100": 989e12,
             "H200": 989e12, "A100": 312e12}  # fmt: skip
CPU_MICRO_BATCH, LARGEST_MICRO_BATCH = 32, 256
MEMORY_ADVICE = (
    "lower --micro-batch-size, add --activation-checkpointing, or spread the model over more "
    "ranks with ds_configs/zero3.json, ds_configs/zero3_offload.json or --tensor-parallel"
)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU ({torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} thread(s))"


def native_precisions(device: torch.device) -> list[Precision]:
    """Lists the precisions that the device computes without emulation, best first."""
    if device.type == "cuda":
        ampere = torch.cuda.get_device_capability(device) >= (8, 0)
        return ["bf16", "fp16", "fp32"] if ampere else ["fp16", "fp32"]
    # mkldnn's own test says yes on any AVX-512 processor, even where bf16 is slower than fp32.
    return ["bf16", "fp32"] if torch.cpu._is_avx512_bf16_supported() else ["fp32"]


def choose_precision(
    forced: Precision | None,
    preferred: Precision | None,
    native: list[Precision],
    device: torch.device,
) -> tuple[Precision, str | None]:
    """Returns the precision to use, and any note on it. Only a flag can force emulated bf16."""
    wanted = forced or preferred
    if wanted is None or wanted in native:
        return wanted or native[0], None
    if forced == "bf16" and device.type == "cpu":
        return "bf16", "this processor only emulates bf16; --precision fp32 is faster"
    return native[0], f"this hardware has no {wanted}; using {native[0]} instead"


def choose_micro_batch(config: ModelConfig, precision: Precision, device: torch.device) -> int:
    if device.type != "cuda":
        return CPU_MICRO_BATCH
    return fitting_micro_batch(
        config, precision, torch.cuda.get_device_properties(device).total_memory
    )


def fitting_micro_batch(config: ModelConfig, precision: Precision, memory: float) -> int:
    """Returns the largest power of two whose activations fit in a third of a GPU's memory."""
    # A block keeps 16 values a token for each unit of width; word recovery's logits need room too.
    sequence = 256 * 16 * config.layers * config.hidden * DTYPES[precision].itemsize
    fit = max(1, memory // 3 // sequence)
    return min(LARGEST_MICRO_BATCH, 1 << int(fit).bit_length() - 1)


def shortened(micro_batch: int, longest: int) -> int:
    """Fits a micro-batch that was chosen for sequences of 256 tokens to those of `longest`."""
    return max(1, micro_batch * 256 // longest)


def matmul_flops(device: torch.device, dtype: torch.dtype, size: int, repeats: int) -> list[float]:
    """Times several size × size matmuls by torch's faster library, and returns their FLOP/s."""
    a, b = torch.randn(2, size, size, device=device).to(dtype)
    faster = device.type == "cpu" and dtype == torch.float32 and onednn.is_faster()
    linear = onednn.Linear.apply if faster else torch.nn.functional.linear
    rates = []
    for _ in range(repeats):
        started = time.perf_counter()
        float(linear(a, b, None)[0, 0])  # waits for the device
        rates.append(2 * size**3 / (time.perf_counter() - started))
    return rates


def peak_flops(device: torch.device, precision: Precision) -> float:
    """Returns the FLOP/s that MFU is measured against: the data sheet's, or a timed matmul's."""
    for name, peak in GPU_PEAKS.items():
        if name in device_name(device) and precision != "fp32":
            return peak
    return max(matmul_flops(device, DTYPES[precision], 8192 if device.type == "cuda" else 768, 4))


def peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def check_host_memory(needed: float) -> None:
    """Refuses what the node cannot hold. Linux would grant it, and kill the process later."""
    if needed > (total := psutil.virtual_memory().total):
        raise UserError(
            f"out of memory: the model, Adam and the batches need {needed / 1e9:,.0f} GB on this "
            f"node, which has {total / 1e9:.0f}; choose a smaller --model or --batch-size, or more "
            "nodes with ds_configs/zero3.json"
        )


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        is_certain = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if is_certain or "allocate memory" in str(error):
            raise UserError(f"out of memory; {MEMORY_ADVICE}") from None
        raise
