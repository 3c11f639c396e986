"""The resumable cache: a folder in which processes, on any nodes, share out pieces of work.

A piece's result is a folder that appears whole. Whoever holds its lock makes it, and the kernel
frees the lock of a process that dies. So there is nothing else to assign, or to resume from.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from operator import call
from pathlib import Path
from uuid import uuid4

from unicoder.trainer.base.console import progress, say
from unicoder.trainer.base.files import atomic_output, remove
from unicoder.trainer.base.lock import has_locks, holding
from unicoder.trainer.base.workers import in_chunks, prefetch

Pieces = Mapping[Path, Callable[[Path], None]]  # each fills the empty folder that it is given


def digest(*inputs: object) -> str:
    """Returns a cache key: a short hash of everything that a result depends on."""
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]


def work_folder(out: Path) -> Path:
    return out.resolve().with_name(f".{out.resolve().name}.unicoder-work")


@dataclass(frozen=True)
class WorkQueue:
    folder: Path
    workers: int = 0  # with none, this process does its share itself

    @cached_property
    def _has_locks(self) -> bool:
        return has_locks(self.folder.parent)

    @contextmanager
    def joined(self, keep: bool = False) -> Iterator[None]:
        """Joins the queue. The last process to leave removes the folder, unless it failed.

        Each process holds a lock of its own meanwhile, by which the others see that it is alive.
        """
        entrance, members = Path(f"{self.folder}.lock"), self.folder / "members"
        with ExitStack() as membership:
            with holding(entrance, wait=True):
                membership.enter_context(holding(members / uuid4().hex, wait=True))
            if not self._has_locks:
                say("warning: this file system has no locks; start only one job on this --out")
            yield
        with holding(entrance, wait=True):
            if not keep and all(map(_is_free, members.glob("*"))):
                remove(self.folder)
                entrance.unlink(missing_ok=True)

    def alone(self) -> AbstractContextManager[bool]:
        """Makes the processes take turns, to read or to replace their common output."""
        return holding(self.folder / "out.lock", wait=True)

    def finish(self, pieces: Pieces, what: str) -> None:
        """Makes the missing pieces, and returns once this process or another has made them all."""
        left = [place for place in pieces if not place.exists()]
        if len(left) < len(pieces):
            say(f"{what}: {len(pieces) - len(left):,} of {len(pieces):,} are done already")
        for wait in (False, True):  # first the free pieces, and then those that others are making
            left = [place for place in left if not place.exists()]
            if not left:
                return
            workers = min(self.workers, len(left))
            # Every worker is offered every piece, so that none idles; without locks, only one is.
            copies = max(1, workers) if self._has_locks else 1
            offers = [partial(_make, p, wait, pieces[p]) for p in left for _ in range(copies)]
            with prefetch(call, offers, workers) as made:
                for _ in progress(in_chunks(made, copies), len(left), what):
                    pass


def _make(place: Path, wait: bool, fill: Callable[[Path], None]) -> None:
    if place.exists():
        return
    with holding(place.with_name(f"{place.name}.lock"), wait) as mine:
        if mine and not place.exists():
            with atomic_output(place) as draft:
                draft.mkdir()
                fill(draft)


def _is_free(lock: Path) -> bool:
    with holding(lock, wait=False) as held:
        return held
