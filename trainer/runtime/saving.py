"""Writes a checkpoint with all ranks, while they go on training.

The ranks take turns to copy a part of the state to host memory, and a thread of each writes its
parts into one hidden folder. When all have flushed theirs, rank 0 adds the record and renames the
folder. So a checkpoint is never seen until it is whole.
"""

import hashlib
import json
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, count, pairwise
from queue import Queue
from threading import Thread

import psutil
from torch import Tensor

from unicoder.errors import UserError
from unicoder.trainer.base import files, launch
from unicoder.trainer.runtime import checkpoint, costs
from unicoder.trainer.runtime.checkpoint import FORMAT, RECORD, STATES, Checkpoint
from unicoder.trainer.runtime.engine import Engine
from unicoder.trainer.runtime.run_folder import outputs_of
from unicoder.trainer.settings.run import RunSettings

SMALLEST_PART, PART_BYTES = 1 << 24, 1 << 28  # a file is closed at a size between these
HELD_BYTES = 1 << 32  # past this much that is not yet written, a rank waits for its disk
Part = dict[str, Tensor]


class Saving:
    """A checkpoint on its way to the disk. All ranks must begin it, and all must `wait` for it.

    The `extras` are the files, by name, that make it a model folder too.
    """

    def __init__(
        self, settings: RunSettings, state: Checkpoint, engine: Engine, extras: dict[str, bytes]
    ) -> None:
        self._settings, self._state, self._extras = settings, state, extras
        self._folder, self._cluster = checkpoint.folder_of(settings.out, state.step), engine.cluster
        self._draft, self._digests = files.draft_of(self._folder), dict[str, str]()
        self._failure: Exception | None = None
        self._started, self.seconds = time.monotonic(), 0.0

        cluster = self._cluster
        cluster.by_leader(self._make_draft)
        share = 4 * costs.parameters_of(engine.model.config) // cluster.size
        size = min(max(share, SMALLEST_PART), PART_BYTES)
        room = min(HELD_BYTES, psutil.virtual_memory().available // (2 * cluster.local_size))
        self._waiting = Queue[tuple[str, Part] | None]()
        queued = self._written = 0  # bytes
        self.thread = Thread(target=self._write_all, daemon=True)
        self.thread.start()
        mine = (turn % cluster.size == cluster.rank for turn in count())
        for prefix, name in STATES.items():
            # Under ZeRO 1 and 2, each tensor is gathered into memory of its own.
            parts = _parts(engine.read(name), size, mine, copy=engine.stage not in (1, 2))
            for number, part in enumerate(parts):
                if part is not None:
                    self._waiting.put((f"{prefix}-{number:04}.safetensors", part))
                    queued += _size(part)
                while queued - self._written > room:
                    time.sleep(0.05)
        self._waiting.put(None)

    def wait(self) -> None:
        """Returns when the checkpoint has its name, or raises on every rank if it cannot."""
        cluster, written = self._cluster, 0
        while True:
            self.thread.join(1)
            if not any(cluster.gather(self.thread.is_alive())):
                break
            before, written = written, sum(cluster.gather(len(self._digests)))
            if written > before:  # a slow disk is no hang, but one that has stopped is
                cluster.watchdog.tick()
        if isinstance(self._failure, UserError) and not cluster.is_leader:
            raise type(self._failure)()  # the user reads it once
        if self._failure:
            raise self._failure

    def _make_draft(self) -> None:
        try:
            for leftover in self._folder.parent.glob(f".*{files.DRAFT}"):
                files.remove(leftover)
            self._draft.mkdir(parents=True)
        except OSError as error:
            raise self._explained(error) from None

    def _write_all(self) -> None:
        cluster, failure = self._cluster, None
        while entry := self._waiting.get():
            name, part = entry
            failure = failure or self._attempt(self._write, name, _as_safetensors(part))
            self._written += _size(part)
            del entry, part
        try:
            reports = cluster.gather((self._digests, failure), in_background=True)
            failure = next((each for _, each in reports if each), None)
            if cluster.is_leader:
                digests = {name: digest for own, _ in reports for name, digest in own.items()}
                failure = failure or self._attempt(self._finish, digests)
                self._attempt(files.remove, self._draft)
            self._failure = cluster.gather(failure, in_background=True)[0]
        except RuntimeError as error:  # a rank is gone, which the watchdog explains
            self._failure = error
        self.seconds = time.monotonic() - self._started

    def _attempt(self, work: Callable[..., object], *arguments: object) -> Exception | None:
        """Returns any error, as this thread must live to tell the other ranks."""
        try:
            work(*arguments)
        except Exception as error:
            return self._explained(error) if isinstance(error, OSError) else error
        return None

    def _explained(self, error: OSError) -> UserError:
        return files.kind_of(error)(
            f"cannot save {self._folder}: {error.strerror}. Earlier checkpoints are intact: "
            "make room, and run the same command"
        )

    def _write(self, name: str, chunks: Iterable[bytes | memoryview]) -> None:
        digest = hashlib.sha256()
        self._draft.mkdir(exist_ok=True)  # NFS may remember that it was not there
        with (self._draft / name).open("wb") as file:
            for chunk in chunks:
                file.write(chunk)
                digest.update(chunk)
        files.flush(self._draft / name)
        self._digests[name] = digest.hexdigest()

    def _finish(self, digests: dict[str, str]) -> None:
        for name, content in self._extras.items():
            self._write(name, [content])
        record = checkpoint.with_own_checksum(replace(self._state, sha256=digests | self._digests))
        self._write(RECORD, [files.dump_record(record, FORMAT).encode()])
        run = self._settings.out
        outputs_of(run).publish(self._draft, str(self._folder.relative_to(run)))
        checkpoint.remove_old(run, self._settings.keep_checkpoints, self._settings.turning_step)
        launch.report_progress()


def _size(part: Part) -> int:
    return sum(tensor.nbytes for tensor in part.values())


def _parts(
    tensors: Iterable[tuple[str, Tensor]], size: int, mine: Iterator[bool], copy: bool
) -> Iterator[Part | None]:
    """Groups tensors into files of about `size` bytes, and yields None for another rank's."""
    part: Part | None = {} if next(mine) else None
    filled = 0
    for name, tensor in tensors:
        if filled >= size:
            yield part
            part, filled = {} if next(mine) else None, 0
        filled += tensor.nbytes
        if part is not None:
            part[name] = tensor.to("cpu", copy=copy).contiguous()
    yield part


def _as_safetensors(part: Part) -> Iterator[bytes | memoryview]:
    """Yields a file of fp32 tensors in pieces, straight from their memory.

    The library would either copy them all, or write a file that must be read back for its checksum.
    """
    offsets = pairwise(accumulate((tensor.nbytes for tensor in part.values()), initial=0))
    entries = {
        name: {"dtype": "F32", "shape": tensor.shape, "data_offsets": span}
        for (name, tensor), span in zip(part.items(), offsets, strict=True)
    }
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    yield len(header).to_bytes(8, "little") + header
    for tensor in part.values():
        yield tensor.flatten().numpy().data
