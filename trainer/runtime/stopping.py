"""Decides when to save and stop early. It imports nothing slow, so it can listen from the start."""

import os
import signal
import threading
import time
from enum import IntEnum

RESUMABLE = 75  # sysexits' "try again later"; slurm/launch.sh requeues on it
INTERRUPTED = 128 + signal.SIGINT
SIGNALS = signal.SIGUSR1, signal.SIGTERM, signal.SIGINT


class Stop(IntEnum):
    """A reason to stop. The ranks agree on the highest that any of them has."""

    NO = 0
    TIME_LIMIT = 1
    SIGNAL = 2
    CTRL_C = 3

    @property
    def cause(self) -> str:
        return ("", "near the time limit", "by a signal", "by Ctrl-C")[self]


class Signals:
    """Turns signals into a request to stop, which the loop honours between steps."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self.request = Stop.NO
        self._interrupted: float | None = None

    def listen(self) -> "Signals":
        """Listens for the rest of the process's life, which a second Ctrl-C ends at once."""
        for number in SIGNALS:
            signal.signal(number, self.handle)
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)
        threading.Thread(target=_quit_on_second_interrupt, args=[reader], daemon=True).start()
        return self

    def handle(self, number: int, _: object) -> None:
        self.request = max(self.request, Stop.CTRL_C if number == signal.SIGINT else Stop.SIGNAL)
        if number == signal.SIGINT:
            self._interrupted = self._interrupted or time.monotonic()
            if time.monotonic() - self._interrupted > 1:
                raise KeyboardInterrupt


def _quit_on_second_interrupt(signals: int) -> None:
    """Exits on a second Ctrl-C. It runs in a thread, as handlers wait for a blocked main thread."""
    first = None
    while number := os.read(signals, 1):
        if number[0] == signal.SIGINT and first is None:
            first = time.monotonic()
            os.write(2, b"\nsaving after this step; Ctrl-C again quits without saving\n")
        elif number[0] == signal.SIGINT and time.monotonic() - (first or 0) > 1:
            os._exit(INTERRUPTED)  # a second must pass, as launchers repeat the first at once


class Clock:
    """Says when a checkpoint is due by time, and when one more step would overrun the limit."""

    def __init__(self, signals: Signals, time_limit: float | None, save_minutes: float) -> None:
        self._signals, self._limit, self._interval = signals, time_limit, 60 * save_minutes
        self._last_save = self._last_look = time.monotonic()
        self._longest = 0.0  # seconds of the longest step, with its evaluation and any copy

    def reason_to_stop(self, saving: float = 0) -> Stop:
        """`saving` is the seconds that a checkpoint takes to write."""
        now = time.monotonic()
        self._longest, self._last_look = max(self._longest, now - self._last_look), now
        if self._limit:
            margin = 2 * (self._longest + saving) + min(120, self._limit / 10)
            if now - self._signals.started + margin >= self._limit:
                return max(self._signals.request, Stop.TIME_LIMIT)
        return self._signals.request

    def save_is_due(self) -> bool:
        return time.monotonic() - self._last_save >= self._interval

    def saved(self) -> None:
        self._last_save = time.monotonic()
