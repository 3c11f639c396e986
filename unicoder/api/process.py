"""Runs a command in a process of its own, so that the caller's is never changed.

DeepSpeed and torch.distributed are configured through the environment, logging and signals. We
tune malloc, and the watchdog may end the process. None of that can be reliably undone.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from itertools import count
from typing import Any, BinaryIO

from unicoder.errors import StoppedError, TransientError, UserError
from unicoder.trainer.base import launch
from unicoder.trainer.runtime.stopping import INTERRUPTED, SIGNALS, Signals, Stop

TRAINING = "pretrain", "adapt", "finetune", "demo"  # the commands that save when they are signalled
_calls = count()  # of those
# It takes the caller's path by its arguments, as PYTHONPATH would reach other Pythons too.
_PROGRAM = (
    f"import sys; sys.path[:] = sys.argv[4:]; import {__name__} as it; it.serve(*sys.argv[1:4])"
)


def in_child(name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Returns what the command returns, or raises what it raises."""
    environment = os.environ | ({launch.CALL: str(next(_calls))} if name in TRAINING else {})
    (theirs, request), (reply, answer) = os.pipe(), os.pipe()
    with os.fdopen(request, "wb") as asking, os.fdopen(reply, "rb") as hearing:
        words = [
            sys.executable,
            "-c",
            _PROGRAM,
            name,
            str(theirs),
            str(answer),
            *map(str, sys.path),
        ]
        try:
            child = subprocess.Popen(words, env=environment, pass_fds=(theirs, answer))
        finally:
            os.close(theirs)
            os.close(answer)
        passed_on = SIGNALS if name in TRAINING else [signal.SIGINT]
        try:
            with _handling(passed_on, lambda number, _: child.send_signal(number)):
                with suppress(BrokenPipeError):
                    pickle.dump((arguments, keywords), asking)
                    asking.flush()
                outcome = _outcome(hearing, child)
        except BaseException:  # such as a timeout of the caller's own
            child.terminate()
            child.wait()
            raise
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def _outcome(reply: BinaryIO, child: "subprocess.Popen[bytes]") -> Any:
    try:
        outcome = pickle.load(reply)
    except (EOFError, pickle.UnpicklingError):
        if (code := child.wait()) in (INTERRUPTED, -signal.SIGINT):
            return KeyboardInterrupt()
        cause = "was killed; is memory short?" if code < 0 else "has failed; see its last lines"
        return TransientError(f"the process that did the work {cause}")
    child.wait()
    return outcome


def serve(name: str, reading: str, writing: str) -> None:
    """Is the child. It is given the numbers of two pipes."""
    request, reply = os.fdopen(int(reading), "rb"), os.fdopen(int(writing), "wb")
    launch.own_the_process()
    if name in TRAINING:
        Signals().listen()

    def end_with_the_caller() -> None:
        os.read(request.fileno(), 1)  # which returns once the caller has gone
        os.kill(os.getpid(), signal.SIGTERM)

    try:
        arguments, keywords = pickle.load(request)
        threading.Thread(target=end_with_the_caller, daemon=True).start()
        outcome = getattr(import_module(f"unicoder.api.{name}"), name)(*arguments, **keywords)
    except (UserError, StoppedError, KeyboardInterrupt, BrokenPipeError) as error:
        outcome = error
    except Exception:
        outcome = RuntimeError(f"in the process of `{name}`:\n{traceback.format_exc()}")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(BrokenPipeError):
        pickle.dump(outcome, reply)
        reply.flush()
    launch.leave(0)


@contextmanager
def _handling(numbers: Sequence[int], handle: Callable[[int, Any], None]) -> Iterator[None]:
    """Only the main thread can handle signals."""
    with ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, handle))
        yield


@contextmanager
def listening() -> Iterator[Signals]:
    """Listens within the block, unless the process does already."""
    current = getattr(signal.getsignal(signal.SIGUSR1), "__self__", None)
    signals = current if isinstance(current, Signals) else Signals()
    with _handling(SIGNALS, signals.handle):
        yield signals


def raise_if_stopped(stop: Stop) -> None:
    if stop:
        raise KeyboardInterrupt if stop is Stop.CTRL_C else StoppedError
