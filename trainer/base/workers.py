"""Runs a function ahead of its caller, in other processes.

Neither torch's DataLoader nor a process pool will do: a scheduler signals every process of a job,
and their workers die of it, which ends the rank before it has saved.
"""

import gc
import multiprocessing
import os
import pickle
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import TypeVar, cast

import torch

from unicoder.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")
CHUNK_CHARACTERS = 1 << 20
STARTING = 5, 15, 60  # the seconds that a worker is given to start, at each attempt


def usable_cores() -> int:
    """Counts the cores in this process's affinity, as a scheduler may grant only some."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def prefetch(
    function: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> Iterator[Iterator[Result]]:
    """Yields `map(function, items)`, computed ahead by workers, or here if there are none."""
    workers = min(workers, len(items))
    if not workers:
        yield map(function, items)
        return
    readers: list[Connection] = []
    processes, receiver = [], ThreadPoolExecutor(1)

    def results() -> Iterator[Result]:
        """Yields the results in order, while a thread receives the next one."""
        coming: Future[Result] = receiver.submit(_receive, readers[0])
        for number in range(1, len(items) + 1):
            result = coming.result()
            if number < len(items):
                coming = receiver.submit(_receive, readers[number % workers])
            yield result

    try:
        for worker in range(workers):
            process, reader = _start(function, items[worker::workers], readers)
            processes.append(process)
            readers.append(reader)
        yield results()
    finally:
        for process in processes:
            process.kill()
            process.join()
        receiver.shutdown()


def _start(
    function: Callable[[Item], object], items: Sequence[Item], readers: list[Connection]
) -> tuple[BaseProcess, Connection]:
    """Forks a worker, and forks again if it does not answer.

    A process that is forked while another thread holds a lock waits for that lock for ever. gloo's
    threads take a lock of Python's just after a collective, as they release its tensors.
    """
    context = multiprocessing.get_context("fork")
    for seconds in STARTING:
        reader, writer = context.Pipe(duplex=False)
        arguments = function, items, writer, [*readers, reader]
        process = context.Process(target=_work, args=arguments, daemon=True)
        with _no_collection():
            process.start()
        writer.close()
        with suppress(EOFError):
            if reader.poll(seconds) and reader.recv_bytes() == b"ready":
                return process, reader
        process.kill()
        process.join()
        reader.close()
    raise ChildProcessError("a worker process would not start; is memory short?")


@contextmanager
def _no_collection() -> Iterator[None]:
    """Keeps a process that is forked in the block from ever collecting this one's garbage.

    That may hold objects, such as a process group, whose threads the new process does not have.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _work(
    function: Callable[[Item], object],
    items: Sequence[Item],
    writer: Connection,
    inherited: list[Connection],
) -> None:
    gc.freeze()  # see `_no_collection`
    gc.enable()
    for reader in inherited:
        reader.close()  # so that the pipe breaks, and this process ends, if the parent dies
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    torch.set_num_threads(1)
    with suppress(BrokenPipeError):
        writer.send_bytes(b"ready")
        for item in items:
            try:
                result = function(item)
            except (UserError, OSError, MemoryError) as error:
                result = error
            except Exception:
                result = RuntimeError(f"in a worker process:\n{traceback.format_exc()}")
            writer.send_bytes(pickle.dumps(result))  # plain pickle: tensors stay out of /dev/shm


def _receive(reader: Connection) -> Result:  # type: ignore[type-var]
    try:
        result: Result = pickle.loads(reader.recv_bytes())
    except (EOFError, OSError):
        raise ChildProcessError("a worker process was killed; is memory short?") from None
    if isinstance(result, Exception):
        raise result
    return result


def in_a_thread(items: Iterable[Item]) -> Iterator[Item]:
    """Yields the items, while a thread makes the next. That suits work that releases the GIL."""
    remaining, end = iter(items), object()
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, remaining, end)
        while (item := coming.result()) is not end:
            coming = thread.submit(next, remaining, end)
            yield cast(Item, item)


def in_bounded_chunks(
    items: Iterable[Item], size: int, characters: Callable[[Item], int]
) -> Iterator[list[Item]]:
    """As `in_chunks`, but a chunk of long texts has fewer of them."""
    chunk, total = [], 0
    for item in items:
        chunk.append(item)
        if (total := total + characters(item)) >= CHUNK_CHARACTERS or len(chunk) == size:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


def in_chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])
