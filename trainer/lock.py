"""Locks between processes, on one node or several."""

import errno
import fcntl
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unicoder.errors import TransientError, UserError
from unicoder.trainer.console import say
from unicoder.trainer.runtime.launch import job_id


@contextmanager
def exclusive(lock: Path, folder: Path) -> Iterator[None]:
    """Hold `lock`, or refuse. The kernel releases it when its holder dies, so none is stale."""
    job = f", in job {job_id()}" if job_id() else ""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a+") as file:
        try:
            # Unlike flock, lockf is not inherited by forked workers, which may outlive their rank.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                file.seek(0)
                holder = file.read() or "another process"
                # On a shared file system, the lock of this job's own failed node lasts a while.
                kind = TransientError if job and holder.endswith(job) else UserError
                raise kind(
                    f"{folder} is being written by {holder}; wait for it, or choose another --out"
                ) from None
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
        try:
            fcntl.lockf(
                file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB * (not wait)
            )
        except OSError as error:
            held = error.errno not in (errno.EAGAIN, errno.EACCES)
        else:
            held = True
        yield held


def has_locks(folder: Path) -> bool:
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX)
        except OSError:
            return False
    return True
