"""Runs a command in a process of its own, so that the caller's is never changed.

DeepSpeed and torch.distributed are configured through the environment, logging and signals. We
tune malloc, and the watchdog may end the process. None of that can be reliably undone.
"""

import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from multiprocessing.connection import Connection, Pipe
from typing import Any

import unicoder
from unicoder.errors import StoppedError, TransientError, UserError
from unicoder.trainer.base import launch
from unicoder.trainer.runtime.stopping import INTERRUPTED, SIGNALS, Signals, Stop

TRAINING = "pretrain", "adapt", "finetune", "demo"
_calls = count()  # of those, as the ranks of each call must meet under a name of its own
# It takes the caller's path by its arguments, as PYTHONPATH would reach other Pythons too.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as it; it.serve(sys.argv[1])"


def saves_on_signals(name: str, keywords: Mapping[str, Any]) -> bool:
    """Whether a call of that command answers a signal by saving a checkpoint first."""
    return name in TRAINING and not keywords.get("dry_run")


def in_child(name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Returns what the command returns, or raises what it raises."""
    has_ranks = name in TRAINING or keywords.get("train")
    environment = os.environ | ({launch.CALL: str(next(_calls))} if has_ranks else {})
    ours, theirs = Pipe()
    with theirs:
        words = [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)]
        child = subprocess.Popen(words, env=environment, pass_fds=[theirs.fileno()])
    passed_on = SIGNALS if saves_on_signals(name, keywords) else [signal.SIGINT]
    with ours, _handling(passed_on, lambda number, _: child.send_signal(number)):
        try:
            ours.send((name, arguments, keywords))
            outcome = ours.recv()
        except (EOFError, ConnectionError):
            outcome = _cause_of_death(child.wait())
        except BaseException:  # such as a timeout of the caller's own
            child.terminate()
            raise
        finally:
            child.wait()
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def _cause_of_death(code: int) -> BaseException:
    if code in (INTERRUPTED, -signal.SIGINT):
        return KeyboardInterrupt()
    cause = "was killed; is memory short?" if code < 0 else "has failed; see its last lines"
    return TransientError(f"the process that did the work {cause}")


def serve(descriptor: str) -> None:
    """Runs in the child: receives one call from the caller, and sends back its outcome."""
    caller = Connection(int(descriptor))
    launch.own_the_process()
    name, arguments, keywords = caller.recv()
    if saves_on_signals(name, keywords):
        Signals().listen()

    def end_with_the_caller() -> None:
        caller.poll(None)  # which returns once the caller has gone
        os.kill(os.getpid(), signal.SIGTERM)

    try:
        threading.Thread(target=end_with_the_caller, daemon=True).start()
        outcome = getattr(unicoder, name)(*arguments, **keywords)
    except (UserError, KeyboardInterrupt, BrokenPipeError) as error:
        outcome = error
    except Exception:
        outcome = RuntimeError(f"in the process of `{name}`:\n{traceback.format_exc()}")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(ConnectionError):
        caller.send(outcome)
    launch.leave(0)


@contextmanager
def _handling(numbers: Sequence[int], handle: Callable[[int, Any], None]) -> Iterator[None]:
    """Handles those signals within the block, if this is the main thread. No other thread can."""
    with ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, handle))
        yield


@contextmanager
def listening() -> Iterator[Signals]:
    """Turns signals into a request to stop. It keeps any request that was made before the block."""
    current = getattr(signal.getsignal(signal.SIGUSR1), "__self__", None)
    signals = current if isinstance(current, Signals) else Signals()
    with _handling(SIGNALS, signals.handle):
        yield signals


def raise_if_stopped(stop: Stop) -> None:
    if stop:
        raise KeyboardInterrupt if stop is Stop.CTRL_C else StoppedError
