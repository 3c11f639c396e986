"""Who started this process. All that the trainer knows of SLURM; slurm/launch.sh has the rest."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from unicoder.errors import UserError


def launched_ranks() -> int:
    """Fills in torch.distributed's variables, unless deepspeed or torchrun has."""
    if "RANK" not in os.environ:
        os.environ.update(_srun_environment() or {"RANK": "0", "WORLD_SIZE": "1"})
    os.environ.setdefault("LOCAL_RANK", "0")
    return int(os.environ["WORLD_SIZE"])


def has_peers() -> bool:
    """Whether this process is one of several ranks."""
    return (os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS", "1")) != "1"


def is_leader() -> bool:
    """Whether this process is rank 0, or alone."""
    return not has_peers() or (os.environ.get("RANK") or os.environ.get("SLURM_PROCID")) == "0"


def _srun_environment() -> dict[str, str]:
    """torch.distributed's variables for a task that srun started; otherwise nothing."""
    env = os.environ
    if "SLURM_STEP_NUM_TASKS" not in env or "SLURM_PTY_PORT" in env:  # a shell of `srun --pty`
        return {}
    # Jobs, their steps and their restarts each get a port of their own, below the kernel's range.
    attempt = int(env["SLURM_STEP_ID"]) + int(env.get("SLURM_RESTART_COUNT", 0))
    port = 15_000 + (int(env["SLURM_JOB_ID"]) + 1009 * attempt) % 14_000
    return {
        "RANK": env["SLURM_PROCID"],
        "WORLD_SIZE": env["SLURM_STEP_NUM_TASKS"],
        "LOCAL_RANK": env["SLURM_LOCALID"],
        "LOCAL_WORLD_SIZE": str(
            -(-int(env["SLURM_STEP_NUM_TASKS"]) // int(env["SLURM_STEP_NUM_NODES"]))
        ),
        "MASTER_ADDR": env.get("MASTER_ADDR") or _first_node(env["SLURM_STEP_NODELIST"]),
        "MASTER_PORT": env.get("MASTER_PORT") or str(port),
    }


def _first_node(compressed: str) -> str:
    try:
        names = subprocess.check_output(["scontrol", "show", "hostnames", compressed], text=True)
    except (OSError, subprocess.CalledProcessError):
        raise UserError(
            f"scontrol cannot expand {compressed}; set MASTER_ADDR to its first node"
        ) from None
    return names.split()[0]


def job_id() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def report_progress() -> None:
    """Clear the job's record of failures: only those with no checkpoint between count."""
    if failures := os.environ.get("UNICODER_FAILURES"):
        Path(failures).unlink(missing_ok=True)


def report_final_error() -> None:
    """srun's own exit code would hide ours, if it has to kill the ranks that wait for this one."""
    if failures := os.environ.get("UNICODER_FAILURES"):
        with suppress(OSError):
            Path(f"{failures}.final").touch()


def granted_cores() -> int | None:
    """For each task, if the job says."""
    cores = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return int(cores) if cores.isdecimal() else None
