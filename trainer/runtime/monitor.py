"""Measuring a run: its speed, and the profiler."""

import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from unicoder.trainer.base.console import say
from unicoder.trainer.runtime.run_folder import PROFILE, outputs_of


class Meter:
    """Measures the speed of the steps since it was last read, without evaluating and saving."""

    def __init__(self, peak_flops: float) -> None:
        self._peak, self._work = peak_flops, Counter[str]()
        self._seconds = defaultdict[str, float](float)

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds[part] += time.perf_counter() - started

    def add(self, tokens: int, flops: int) -> None:
        self._work.update(steps=1, tokens=tokens, flops=flops)

    def read(self) -> dict[str, float]:
        seconds = sum(self._seconds.values())
        speed = {
            "tokens_per_second": self._work["tokens"] / seconds,
            "seconds_per_step": seconds / self._work["steps"],
            "data_wait_seconds": self._seconds["data"] / self._work["steps"],
            "mfu": self._work["flops"] / seconds / self._peak,
        }
        self._work.clear()
        self._seconds.clear()
        return speed


def profiler(steps: int, run: Path) -> torch.profiler.profile:
    """Records `steps` steps, after two that warm up."""

    def keep(recorded: torch.profiler.profile) -> None:
        with outputs_of(run).writing(PROFILE) as draft:
            recorded.export_chrome_trace(str(draft))
        say(f"wrote {run / PROFILE}; open it at ui.perfetto.dev")

    warnings.filterwarnings("ignore", ".*Profiler clears events")  # there is only one cycle
    schedule = torch.profiler.schedule(wait=1, warmup=1, active=steps, repeat=1)
    return torch.profiler.profile(schedule=schedule, on_trace_ready=keep)
