"""A run's first half is its stable phase. In the second, the decay phase, some settings fall.

Nothing in the stable phase depends on the run's length. So a run can be extended from its last
stable step, and is then the run that it would have been if it had been long from the start.
"""

from collections.abc import Sequence


def last_stable_step(steps: int) -> int:
    return steps - steps // 2


def phases(values: float | Sequence[float], steps: int) -> dict[int, float]:
    """Returns each value by its first step. The later values divide the decay phase equally."""
    first, *rest = values if isinstance(values, Sequence) else [values]
    stable = last_stable_step(steps)
    later = {stable + 1 + (steps - stable) * at // len(rest): v for at, v in enumerate(rest)}
    return {1: first, **later}


def value_at(step: int, by_first_step: dict[int, float]) -> float:
    return by_first_step[max(first for first in by_first_step if first <= step)]
