"""One writer to a folder."""

import errno
import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.console import say


@contextmanager
def exclusive(lock: Path, folder: Path) -> Iterator[None]:
    """Hold `lock`, or refuse. The kernel releases it when its holder dies, so none is stale."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("a+") as file:
        try:
            # Unlike flock, lockf is not inherited by forked workers, which may outlive their rank.
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                file.seek(0)
                raise UserError(
                    f"{folder} is being written by {file.read() or 'another process'}; "
                    "wait for it, or choose another --out"
                ) from None
            say(f"warning: this file system has no locks; start only one job on {folder}")
        file.truncate(0)
        file.write(f"process {os.getpid()} on {socket.gethostname()}")
        file.flush()
        yield
