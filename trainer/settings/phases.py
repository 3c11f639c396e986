"""The phases of a run: a long stable one, and an ending, over which some settings fall.

Nothing before the ending depends on the run's length. So a run can be extended from there, and is
then the run that it would have been if it had been long from the start.
"""

from collections.abc import Sequence

ENDING = 2  # one part in so many of a run's steps


def last_stable_step(steps: int) -> int:
    return steps - steps // ENDING


def phases(values: float | Sequence[float], steps: int) -> dict[int, float]:
    """Returns each value by its first step. All but the first share the ending equally."""
    first, *rest = values if isinstance(values, Sequence) else [values]
    stable = last_stable_step(steps)
    later = {stable + 1 + (steps - stable) * at // len(rest): v for at, v in enumerate(rest)}
    return {1: first, **later}


def value_at(step: int, by_first_step: dict[int, float]) -> float:
    return by_first_step[max(first for first in by_first_step if first <= step)]
