"""Locks between processes, on one node or several."""

import errno
import fcntl
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

from unicoder.errors import TransientError, UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.launch import job_id


@contextmanager
def exclusive(lock: Path, folder: Path) -> Iterator[None]:
    """Hold `lock`, or refuse. The kernel releases it when its holder dies, so none is stale."""
    job = f", in job {job_id()}" if job_id() else ""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a+") as file:
        outcome = _take(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if outcome == "busy":
            file.seek(0)
            holder = file.read() or "another process"
            # On a shared file system, the lock of this job's own failed node lasts a while.
            kind = TransientError if job and holder.endswith(job) else UserError
            raise kind(
                f"{folder} is being written by {holder}; wait for it, or choose another --out"
            )
        if outcome == "no locks":
            say(f"warning: this file system has no locks; start only one job on {folder}")
        file.truncate(0)
        file.write(f"process {os.getpid()} on {socket.gethostname()}{job}")
        file.flush()
        yield


@contextmanager
def holding(lock: Path, wait: bool, shared: bool = False) -> Iterator[bool]:
    """Whether `lock` is held. On a file system that has no locks, it always is."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a+") as file:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        yield _take(file, mode if wait else mode | fcntl.LOCK_NB) != "busy"


def has_locks(folder: Path) -> bool:
    with tempfile.TemporaryFile(dir=folder) as file:
        return _take(file, fcntl.LOCK_EX) == "taken"


def _take(file: IO[Any], mode: int) -> Literal["taken", "busy", "no locks"]:
    try:
        # Unlike flock, lockf is not inherited by forked workers, which may outlive their rank.
        fcntl.lockf(file, mode)
    except OSError as error:
        return "busy" if error.errno in (errno.EAGAIN, errno.EACCES) else "no locks"
    return "taken"
