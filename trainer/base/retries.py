"""Trying again after a fault that may pass."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_chain, wait_fixed

Result = TypeVar("Result")


def retried(
    work: Callable[[], Result], may_pass: Callable[[BaseException], bool], pauses: Sequence[float]
) -> Result:
    """Tries `work` again after each of the `pauses`, in seconds, and then raises its last error."""
    wait, stop = wait_chain(*map(wait_fixed, pauses)), stop_after_attempt(len(pauses) + 1)
    return Retrying(retry=retry_if_exception(may_pass), wait=wait, stop=stop, reraise=True)(work)
