"""Locks between threads and processes, on one node or several.

They are `flock` locks, which the kernel frees when their holder dies, so none is ever stale.
`filelock` closes them in a forked worker, which may outlive its rank. Its fallback to marker files
is switched off, because the marker of a dead node would block a requeued job for ever.
"""

import errno
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout, lock_descriptor

from unicoder.errors import TransientError, UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.launch import job_id

_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP


@contextmanager
def holding(path: Path, wait: bool) -> Iterator[bool]:
    """Yields whether the lock is held. On a file system that has no locks, it yields True."""
    lock, held = FileLock(path, thread_local=False, fallback_to_soft=False), True
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        held = False
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    try:
        yield held
    finally:
        lock.release()


@contextmanager
def exclusive(lock: Path, out: Path) -> Iterator[None]:
    """Holds `lock`, or else refuses, naming the process that is writing `out`."""
    job = f", in job {job_id()}" if job_id() else ""
    with holding(lock, wait=False) as held:
        holder = lock.read_text(errors="replace") if lock.exists() else ""
        if holder and not holder.startswith("process "):
            raise UserError(f"{out} holds {lock.name}, which is not ours; choose another --out")
        if not held:
            holder = holder or "another process"
            # On a shared file system, the lock of this job's own failed node lasts a while.
            kind = TransientError if job and holder.endswith(job) else UserError
            raise kind(f"{out} is being written by {holder}; wait for it, or choose another --out")
        if not has_locks(lock.parent):
            say(f"warning: this file system has no locks; start only one job on {out}")
        lock.write_text(f"process {os.getpid()} on {socket.gethostname()}{job}")
        yield


def has_locks(folder: Path) -> bool:
    with tempfile.TemporaryFile(dir=folder, prefix=".") as file:
        try:
            return lock_descriptor(file.fileno())
        except OSError:
            return False
