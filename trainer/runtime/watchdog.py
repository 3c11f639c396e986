"""Ends a job whose ranks have stopped making progress, and names the rank at fault.

Each rank's thread writes how far its rank has come to a file. A rank whose file stops changing is
dead or frozen. If there is none, the rank that has come least far is the one the others wait for.
Files are used because the rendezvous store lives in rank 0, which may be the one that hangs.
"""

import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unicoder.trainer.base.console import say

BEAT = 2.0  # seconds between heartbeats
_LEAVING = "leaving"


class Watchdog:
    def __init__(self, rank: int, ranks: int) -> None:
        self._rank, self._ranks, self._progress = rank, ranks, 0
        self._folder: Path | None = None
        self._paused = False

    def tick(self) -> None:
        """Counts progress. All ranks must tick at the same places, just before they wait."""
        self._progress += 1

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._paused = True
        try:
            yield
        finally:
            self._paused = False

    @contextmanager
    def watching(self, run: Path, timeout: float) -> Iterator[None]:
        self._folder, done = run / ".unicoder-heartbeats", threading.Event()
        self._folder.mkdir(exist_ok=True)
        thread = threading.Thread(target=self._watch, args=(timeout, done), daemon=True)
        thread.start()
        try:
            yield
        except RuntimeError as error:
            if self._ranks > 1 and any(word in str(error).lower() for word in ("gloo", "nccl")):
                # NCCL gives the cause in its last lines, and gloo in its first sentence.
                cause = str(error)
                if "nccl" not in cause.lower():
                    cause = re.sub(r"\[/\S+\] ", "", cause).partition(". ")[0]
                self._give_up(f"contact with the other ranks is lost ({cause})")
            raise
        finally:
            done.set()
            thread.join()

    def _watch(self, timeout: float, done: threading.Event) -> None:
        seen, idle = -1, 0.0
        while True:
            self._write(f"{time.time()}")
            if done.wait(BEAT):
                return
            # Beats are counted, not seconds, so that a suspended job is not taken for a hung one.
            idle = idle + BEAT if seen == self._progress and not self._paused else 0
            seen = self._progress
            if idle >= timeout:
                self._give_up(f"no progress for {timeout:g} s (--hang-timeout)")

    def _write(self, beat: str) -> None:
        with suppress(OSError):  # a full disk is for the checkpoint to report
            draft = Path(f"{self._folder}/{self._rank}.{threading.get_ident()}")
            draft.write_text(f"{self._progress} {socket.gethostname()} {beat}")
            draft.replace(draft.with_suffix(""))

    def _read(self, rank: int) -> tuple[int, str, str]:
        try:
            progress, host, beat = Path(f"{self._folder}/{rank}").read_text().split()
        except (OSError, ValueError):
            return -1, "an unknown host", ""
        return int(progress), host, beat

    def _give_up(self, symptom: str) -> None:
        self._write(_LEAVING)
        before = [self._read(rank) for rank in range(self._ranks)]
        time.sleep(2 * BEAT)
        self._write(_LEAVING)
        after = [self._read(rank) for rank in range(self._ranks)]
        silent = [r for r, state in enumerate(after) if state == before[r] and state[2] != _LEAVING]
        behind = [r for r, state in enumerate(after) if state[0] == min(after)[0]]
        names = ", ".join(f"rank {rank} on {after[rank][1]}" for rank in (silent or behind)[:8])
        if silent:
            verdict = f"{names} is dead or frozen"
        elif len(behind) < self._ranks or self._ranks == 1:
            verdict = f"{names} is stuck"
        else:
            verdict = "all ranks are at the same place: suspect the network, or a very slow step"
        say(f"error: {symptom}: {verdict}. The same command resumes from the last checkpoint")
        os._exit(1)  # the main thread may be stuck where no exception reaches it
