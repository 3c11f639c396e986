"""Leaving the caller's process as it was found."""

import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from unicoder.errors import StoppedError
from unicoder.trainer.runtime.stopping import SIGNALS, Signals, Stop


@contextmanager
def restoring_process() -> Iterator[None]:
    """Puts back the environment, logging, warning filters, and torch's threads and generator.

    DeepSpeed and torch.distributed are configured through these, and change them on import.
    """
    root, environment = logging.getLogger(), dict(os.environ)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        stack.callback(logging.disable, root.manager.disable)
        stack.callback(root.setLevel, root.level)
        stack.callback(setattr, root, "handlers", list(root.handlers))
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            if torch.cuda.is_initialized():
                stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
                stack.callback(torch.cuda.set_device, torch.cuda.current_device())
        try:
            yield
        finally:
            for name in os.environ.keys() - environment:
                del os.environ[name]
            os.environ.update(environment)


@contextmanager
def listening() -> Iterator[Signals]:
    """Listens within the block, unless the command line does already. Only the main thread can."""
    current = getattr(signal.getsignal(signal.SIGUSR1), "__self__", None)
    signals = current if isinstance(current, Signals) else Signals()
    with ExitStack() as stack:
        for number in SIGNALS if threading.current_thread() is threading.main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, signals.handle))
        yield signals


def raise_if_stopped(stop: Stop) -> None:
    if stop:
        raise KeyboardInterrupt if stop is Stop.CTRL_C else StoppedError
