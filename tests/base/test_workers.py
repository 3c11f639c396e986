import gc
import os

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
