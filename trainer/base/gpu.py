"""Whether torch can use this machine's GPU; and if it cannot, why not."""

import os
import re
import subprocess
import warnings
from typing import NamedTuple

import torch

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.launch import local_rank

WHEELS = "https://download.pytorch.org/whl"
BUILDS = {12: "cu126", 13: "cu130"}  # of torch, for a driver of that CUDA


class Problem(NamedTuple):
    message: str
    is_certain: bool  # that the user meant to use a GPU


def default_device(training: bool) -> str:
    """Returns `cuda` or `cpu`. Training never goes on with the CPU in place of a GPU."""
    with warnings.catch_warnings(action="ignore"):  # torch's own names neither version plainly
        if torch.cuda.is_available():
            return "cuda"
    if found := gpu_problem():
        if training and found.is_certain:
            raise UserError(f"{found.message}. To use the CPU, set CUDA_VISIBLE_DEVICES=''")
        say(f"warning: running on the CPU, as {found.message}")
    return "cpu"


def own_device() -> str:
    """Returns the device for inference. The ranks of a node each take one of its GPUs."""
    if default_device(training=False) == "cpu":
        return "cpu"
    return f"cuda:{local_rank() % torch.cuda.device_count()}"


def gpu_problem() -> Problem | None:
    """Says why a GPU is unused, given that torch finds none."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1", "NoDevFiles") or not (driver := driver_cuda()):
        return None
    build, release = torch.version.cuda, torch.__version__.partition("+")[0]
    major = int(driver.partition(".")[0])
    if build and int(build.partition(".")[0]) <= major:
        cause = f"torch {release}, built for CUDA {build}, cannot start a GPU"
        return Problem(f"{cause} with this driver for CUDA {driver}; check the node", bool(visible))
    kind = f"is built for CUDA {build}" if build else "is a CPU build"
    remedy = "the driver must be upgraded, to one for CUDA 12 or later"
    if wheels := BUILDS.get(min(major, max(BUILDS))):
        remedy = (
            f"in the checkout run `make install TORCH={wheels}`, or elsewhere "
            f"`pip install --force-reinstall torch=={release} --index-url {WHEELS}/{wheels}`"
        )
    message = (
        f"torch {release} {kind}, and this machine's NVIDIA driver is for CUDA {driver}; {remedy}"
    )
    return Problem(message, bool(build or visible))


def driver_cuda() -> str | None:
    """Returns the newest CUDA that the driver supports, as `12.4`, if there is a GPU."""
    try:
        shown = subprocess.check_output(
            ["nvidia-smi"], text=True, stderr=subprocess.STDOUT, timeout=60
        )
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(r"CUDA Version *: *([\d.]+)", shown)
    return found[1] if found else None
