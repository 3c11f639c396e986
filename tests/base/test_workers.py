import gc
import os
import signal
from functools import partial

import pytest

from unicoder.trainer.base.workers import prefetch


class FatalElsewhere:
    """Garbage that only the collector can free, and that ends any other process which does."""

    def __init__(self):
        self.itself, self.owner = self, os.getpid()

    def __del__(self):
        if os.getpid() != self.owner:
            os._exit(1)


def test_a_worker_leaves_its_parents_garbage_alone():
    def collected(number):
        gc.collect()
        return number, gc.isenabled()

    gc.collect()
    FatalElsewhere()
    with prefetch(collected, [1, 2], workers=1) as results:
        assert list(results) == [(1, True), (2, True)]
    assert gc.isenabled()


@pytest.mark.parametrize("fate", [signal.pause, partial(os._exit, 1)], ids=["hangs", "dies"])
def test_a_worker_that_does_not_survive_its_fork_is_replaced(monkeypatch, fate):
    fates, fork = [fate], os.fork

    def unlucky_at_first():
        own = fates.pop() if fates else None
        if not (child := fork()) and own:
            own()
        return child

    monkeypatch.setattr(os, "fork", unlucky_at_first)
    monkeypatch.setattr("unicoder.trainer.base.workers.STARTING", (0.2, 60))
    with prefetch(abs, [-1, -2, -3], workers=2) as results:
        assert (list(results), fates) == ([1, 2, 3], [])
