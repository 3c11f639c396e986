"""Watching a run: its speed, the progress bar, and the profiler."""

import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from unicoder.trainer.base.console import duration, say
from unicoder.trainer.runtime.progress import held_out, held_out_lines
from unicoder.trainer.runtime.run_folder import outputs_of


class Meter:
    """Measures the speed of the steps since it was last read, without evaluating and saving."""

    def __init__(self, peak_flops: float) -> None:
        self._peak = peak_flops
        self._reset()

    def _reset(self) -> None:
        self._steps = self._tokens = self._flops = 0
        self._seconds = {"data": 0.0, "step": 0.0}

    @contextmanager
    def timing(self, part: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._seconds[part] += time.perf_counter() - started

    def add(self, tokens: int, flops: int) -> None:
        self._steps += 1
        self._tokens += tokens
        self._flops += flops

    def read(self) -> dict[str, float]:
        seconds = sum(self._seconds.values())
        speed = {
            "tokens_per_second": self._tokens / seconds,
            "seconds_per_step": seconds / self._steps,
            "data_wait_seconds": self._seconds["data"] / self._steps,
            "mfu": self._flops / seconds / self._peak,
        }
        self._reset()
        return speed


class Display:
    """Shows a bar on a terminal, or in a log a line for each logged step."""

    def __init__(self, step: int, steps: int, visible: bool) -> None:
        self._steps, self._visible = steps, visible
        self._first: dict[str, Any] | None = None
        hidden = None if visible else True
        self._bar = tqdm(total=steps, initial=step, unit="step", dynamic_ncols=True, disable=hidden)

    def advance(self) -> None:
        self._bar.update()

    def show(self, step: int, values: Mapping[str, float]) -> None:
        if not self._visible:
            return
        status = f"loss {values['loss']:.3f}, {values['tokens_per_second']:,.0f} tokens/s"
        if sys.stderr.isatty():
            self._bar.set_postfix_str(status)
        else:
            left = duration((self._steps - step) * values["seconds_per_step"])
            say(f"step {step}/{self._steps}: {status}, {left} left")

    def show_held_out(self, step: int, values: Mapping[str, float]) -> None:
        now = held_out(step, values)
        self._first = self._first or now
        for name, text in held_out_lines(now, self._first).items() if now and self._visible else ():
            say(f"{name} {text}")

    def close(self) -> None:
        self._bar.close()


def profiler(steps: int, trace: Path) -> torch.profiler.profile:
    """Records `steps` steps, after two that warm up."""

    def keep(recorded: torch.profiler.profile) -> None:
        with outputs_of(trace.parent).writing(trace.name) as draft:
            recorded.export_chrome_trace(str(draft))
        say(f"wrote {trace}; open it at ui.perfetto.dev")

    warnings.filterwarnings("ignore", ".*Profiler clears events")  # there is only one cycle
    schedule = torch.profiler.schedule(wait=1, warmup=1, active=steps, repeat=1)
    return torch.profiler.profile(schedule=schedule, on_trace_ready=keep)
