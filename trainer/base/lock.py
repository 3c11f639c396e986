"""Locks between processes, on one node or several.

They are POSIX locks, which the kernel frees when their holder dies, so that none is ever stale;
and which a forked worker, who may outlive its rank, does not inherit.
"""

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock, ThreadError

from fasteners import InterProcessReaderWriterLock

from unicoder.errors import TransientError, UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.launch import job_id

_THREADS, _held = Lock(), set[Path]()  # as a POSIX lock is the whole process's


@contextmanager
def exclusive(lock: Path, folder: Path) -> Iterator[None]:
    """Holds `lock`, or else refuses, naming the process that is writing `folder`."""
    with _THREADS:
        if (name := lock.resolve()) in _held:
            raise UserError(f"{folder} is being written by another thread; choose another --out")
        _held.add(name)
    try:
        with _among_processes(lock, folder):
            yield
    finally:
        _held.remove(name)


@contextmanager
def _among_processes(lock: Path, folder: Path) -> Iterator[None]:
    job = f", in job {job_id()}" if job_id() else ""
    # Closing the file would free the lock, so it stays open for as long.
    with holding(lock, wait=False) as held, lock.open("a+", errors="replace") as file:
        file.seek(0)
        holder = file.read()
        if holder and not holder.startswith("process "):
            raise UserError(f"{folder} holds {lock.name}, which is not ours; choose another --out")
        if not held:
            holder = holder or "another process"
            # On a shared file system, the lock of this job's own failed node lasts a while.
            kind = TransientError if job and holder.endswith(job) else UserError
            raise kind(
                f"{folder} is being written by {holder}; wait for it, or choose another --out"
            )
        if not has_locks(lock.parent):
            say(f"warning: this file system has no locks; start only one job on {folder}")
        file.truncate(file.seek(0))
        print(
            f"process {os.getpid()} on {socket.gethostname()}{job}", end="", file=file, flush=True
        )
        yield


@contextmanager
def holding(lock: Path, wait: bool, shared: bool = False) -> Iterator[bool]:
    """Yields whether `lock` is held. On a file system that has no locks, it always is."""
    with _taking(lock, wait, shared) as held:
        yield held is not False


def has_locks(folder: Path) -> bool:
    with (
        tempfile.NamedTemporaryFile(dir=folder, prefix=".") as file,
        _taking(Path(file.name), True, False) as held,
    ):
        return bool(held)


@contextmanager
def _taking(path: Path, wait: bool, shared: bool) -> Iterator[bool | None]:
    """Yields None where the file system has no locks."""
    while True:
        lock = InterProcessReaderWriterLock(path)
        try:
            held = (lock.acquire_read_lock if shared else lock.acquire_write_lock)(blocking=wait)
        except ThreadError:
            held = None
        with lock.lockfile as file:  # closing it frees the lock
            if not held or os.fstat(file.fileno()).st_nlink:  # or its last holder has removed it
                yield held
                return
