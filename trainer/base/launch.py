"""Who started this process. All that the trainer knows of SLURM; slurm/launch.sh has the rest."""

import atexit
import gc
import os
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

from unicoder.errors import UserError

CALL = "UNICODER_CALL"  # counts the trainings that a program has started through the API


class Process:
    is_ours = False  # whether it runs only a command, which may then change global state


def own_the_process() -> None:
    """Declares that this process runs one command, and tunes the garbage collector for that.

    Importing torch and DeepSpeed creates a million objects that never die. Walking through them
    again and again, during the imports and at exit, would cost each command up to two seconds.
    """
    Process.is_ours = True
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 200)
    atexit.register(gc.freeze)


def leave(code: int) -> NoReturn:
    if has_peers():
        # A gloo thread that still holds a tensor aborts a process whose interpreter is shutting
        # down, and a scheduler would take that for a crash.
        atexit._run_exitfuncs()
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(code)
    sys.exit(code)


def launched_ranks() -> int:
    """Counts the ranks. It fills in torch.distributed's variables, unless a launcher has."""
    if "RANK" not in os.environ:
        os.environ.update(_srun_environment() or {"RANK": "0", "WORLD_SIZE": "1"})
    os.environ.setdefault("LOCAL_RANK", "0")
    return int(os.environ["WORLD_SIZE"])


def local_ranks() -> int:
    """Counts this machine's ranks. If no launcher says, it has all that meet at its loopback."""
    if given := os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE"):
        return int(given)
    is_loopback = os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost", "::1")
    return launched_ranks() if is_loopback else 1


def has_peers() -> bool:
    """Whether this process is one of several ranks."""
    tasks = os.environ["SLURM_STEP_NUM_TASKS"] if _is_srun_task() else "1"
    return os.environ.get("WORLD_SIZE", tasks) != "1"


def is_leader() -> bool:
    """Whether this process is rank 0, or alone."""
    return not has_peers() or (os.environ.get("RANK") or os.environ.get("SLURM_PROCID")) == "0"


def local_rank() -> int:
    """Returns this process's number among the ranks of its node."""
    return int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)


def _is_srun_task() -> bool:
    """Whether srun started this program, and not a shell in which the user then typed it.

    Whatever is submitted from such a shell inherits SLURM_PTY_PORT, but has no terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ:
        return "SLURM_STEP_NUM_TASKS" in os.environ
    try:
        task = psutil.Process(int(os.environ["SLURM_TASK_PID"]))
        return "SLURM_STEP_NUM_TASKS" in os.environ and not task.terminal()
    except (KeyError, psutil.Error):
        return False


def _srun_environment() -> dict[str, str]:
    """Returns torch.distributed's variables, if srun started this task."""
    env = os.environ
    if not _is_srun_task():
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


def node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def job_id() -> str | None:
    return os.environ.get("SLURM_JOB_ID")


def report_progress() -> None:
    """Clears the job's record of failures: only those with no checkpoint between count."""
    if failures := os.environ.get("UNICODER_FAILURES"):
        Path(failures).unlink(missing_ok=True)


def report_final_error() -> None:
    """Tells the job not to requeue. srun's exit code would hide ours, if it has to kill ranks."""
    if failures := os.environ.get("UNICODER_FAILURES"):
        with suppress(OSError):
            Path(f"{failures}.final").touch()


def granted_cores() -> int | None:
    """Returns the cores that SLURM grants to each task, if it says."""
    cores = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return int(cores) if cores.isdecimal() else None
