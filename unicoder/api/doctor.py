"""`unicoder doctor`."""

import shutil
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Annotated

from unicoder.api.command import Result, command
from unicoder.api.options import DeepSpeedConfig, StrPath
from unicoder.api.pretrain import pretrain_settings
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile

PACKAGES = ("unicoder-trainer", "torch", "deepspeed", "triton", "webdataset", "sentencepiece")


@command
def doctor(
    *,
    train: Annotated[
        bool, "also prove, on all ranks, that this allocation trains correctly"
    ] = False,
    out: Annotated[StrPath, "with --train, the folder that is to hold your runs"] = "runs",
    deepspeed_config: DeepSpeedConfig = None,
) -> Result:
    """Reports the devices, the kernels in use, and how to get what is missing."""
    if not train:
        return _machine()
    file = DeepSpeedFile.read(Path(deepspeed_config)) if deepspeed_config else DeepSpeedFile()
    from unicoder.trainer.doctor.job import examine

    findings = examine(Path(out), file, partial(pretrain_settings, deepspeed_config))
    return _machine() | {"config": f"{file.name}, ZeRO {file.stage}"} | findings


def _machine() -> Result:
    import torch

    from unicoder.model.ops.backends import BACKENDS, UnavailableError, select_kernels
    from unicoder.trainer.base import gpu
    from unicoder.trainer.runtime import hardware

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    precisions = hardware.native_precisions(device)
    dtype = hardware.DTYPES[precisions[0]]
    backends = {}
    for name, build in BACKENDS.items():
        try:
            backends[name] = build(device, dtype).summary
        except UnavailableError as error:
            backends[name] = f"unavailable: {error}"
    report: Result = {
        "device": hardware.device_name(device),
        "gpus": torch.cuda.device_count() if device.type == "cuda" else 0,
        "precisions": ", ".join(precisions),
        "kernels": select_kernels("auto", device, dtype).name,
        **{f"kernels/{name}": state for name, state in backends.items()},
        "slurm": shutil.which("sbatch") or "no sbatch on the PATH; it is needed on a cluster only",
        **{name: _version(name) for name in PACKAGES},
    }
    if device.type == "cpu" and (problem := gpu.gpu_problem()):
        report["warning"] = problem.message
    return report


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"
