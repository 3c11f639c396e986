"""The schedules of the learning rate."""

from collections.abc import Callable, Iterator
from functools import partial

from unicoder.trainer.runtime.engine import deepspeed_schedule
from unicoder.trainer.settings.deepspeed_file import Scheduler
from unicoder.trainer.settings.phases import last_stable_step

FIRST_RATE = 1e-7


def inverse_square_root(step: int, lr: float, warmup: int, steps: int) -> float:
    """Rises linearly to `lr` at step `warmup`, then falls as lr · √(warmup / step), as in XLM."""
    if step < warmup:
        return FIRST_RATE + (lr - FIRST_RATE) * step / warmup
    return float(lr * (max(warmup, 1) / step) ** 0.5)


def linear(step: int, lr: float, warmup: int, steps: int) -> float:
    """Rises linearly to `lr` at step `warmup`, then falls to 0 just after the last step."""
    return lr * min(step / max(warmup, 1), (steps + 1 - step) / max(steps + 1 - warmup, 1))


def warmup_stable_decay(step: int, lr: float, warmup: int, steps: int) -> float:
    """Rises linearly to `lr` at step `warmup`, stays, and falls linearly in the decay phase."""
    falling = (steps + 1 - step) / (steps + 1 - last_stable_step(steps))
    return lr * min(step / max(warmup, 1), 1, falling)


SCHEDULES = {"inverse-sqrt": inverse_square_root, "linear": linear, "wsd": warmup_stable_decay}


def learning_rate(
    schedule: Scheduler | str, lr: float, warmup: int, steps: int
) -> Callable[[int], float]:
    """Returns the function from a step to its rate, by one of DeepSpeed's schedules or of ours."""
    if isinstance(schedule, Scheduler):
        return deepspeed_schedule(schedule, lr, warmup, steps)
    return partial(SCHEDULES[schedule], lr=lr, warmup=warmup, steps=steps)


def warm_up_warning(schedule: Scheduler | str, warmup: int, steps: int) -> Iterator[str]:
    """Warns if the run ends, or its rate starts to fall, before the warm-up is over."""
    last = min(warmup, steps)
    if schedule == "wsd":
        peak = max((warmup_stable_decay(n + 1, 1, warmup, steps) for n in range(last)), default=1)
    else:
        peak = last / warmup if warmup else 1
    if peak < 1:
        yield (
            f"the warm-up of {warmup:,} steps is too long for the run, which reaches only "
            f"{peak:.0%} of its learning rate; unless you will extend it, "
            f"use --warmup {steps // 10}"
        )
