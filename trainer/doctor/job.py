"""Runs the checks in turn, on all ranks."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.base.console import muted_stdout, say
from unicoder.trainer.base.launch import is_leader
from unicoder.trainer.doctor import machines, training
from unicoder.trainer.doctor.machines import Finding
from unicoder.trainer.runtime import hardware
from unicoder.trainer.runtime.cluster import join
from unicoder.trainer.runtime.layout import common_precision
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.pretrain import PretrainSettings

SEQUENCES_A_RANK, SMALLEST_BATCH = 2, 16


def examine(
    out: Path, file: DeepSpeedFile, resolve: Callable[..., tuple[PretrainSettings, DeepSpeedFile]]
) -> dict[str, Any]:
    """Returns the findings, on rank 0. `resolve` turns flags into the settings of a run."""
    findings: dict[str, Finding] = {}

    def note(name: str, finding: Finding) -> None:
        findings[name] = finding
        if is_leader():  # so that the log of a job that hangs shows how far it came
            say(f"checked {name}: {'passed' if finding.passed else 'FAILED'}")

    with ExitStack() as stack, muted_stdout():

        def new_folder() -> Path:
            if out.is_file():
                raise UserError(f"--out {out} is a file; name the folder that will hold your runs")
            out.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix="doctor-", dir=out))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            return out / folder.name

        with join(1, training.SETTINGS["hang_timeout"]) as cluster:
            precision, _ = common_precision(None, file, cluster)
            dtype, folder = hardware.DTYPES[precision], cluster.by_leader(new_folder)
            devices = sorted(set(cluster.gather(hardware.device_name(cluster.device))))
            note("folder", machines.check_folder(cluster, folder))
            finding, kernels = machines.check_kernels(cluster, dtype)
            note("kernels", finding)
            note("speed", machines.check_speed(cluster, dtype))
            note("links", machines.check_links(cluster))
            if findings["folder"].passed:
                data = cluster.by_leader_patiently(lambda: training.prepare_sample(folder))
        flags = {"precision": precision, "kernels": kernels}
        if findings["folder"].passed:
            size = max(SMALLEST_BATCH, SEQUENCES_A_RANK * cluster.size)
            run = resolve(
                data=data, out=folder / "run", batch_size=size, **training.SETTINGS, **flags
            )
            try:
                for name, finding in training.check_training(*run, precision):
                    note(name, finding)
            except UserError as error:
                note("training", Finding(False, str(error)))
    return {
        "ranks": f"{cluster.size} × {' or '.join(devices)}",
        "checks": {name: finding._asdict() for name, finding in findings.items()},
        "failed": [name for name, finding in findings.items() if not finding.passed],
        "flags": " ".join(f"--{name} {value}" for name, value in flags.items()),
    }
