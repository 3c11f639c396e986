"""Each case has a process of its own, as the allocator's settings cannot be undone."""

import json
import os
import resource
import subprocess
import sys

import psutil
import pytest

from tests.training import train

START = """
import json, psutil, torch
from unicoder.model.ops import onednn
from unicoder.trainer.runtime.heap import Heap
from unicoder.trainer.base.launch import Process
Process.is_ours = True
heap, sizes = Heap(), []
def look():
    sizes.append(psutil.Process().memory_info().rss)
"""


def resident_sizes(steps):
    env = {name: value for name, value in os.environ.items() if "CACHE_CAPACITY" not in name}
    program = f"{START}{steps}\nprint(json.dumps(sizes))"
    return json.loads(subprocess.check_output([sys.executable, "-c", program], env=env))


@pytest.mark.full
def test_shapes_that_never_repeat_leave_no_plans_behind():
    sizes = resident_sizes("""
weight = torch.ones(64, 64)
for rows in range(100, 1100):
    onednn.Linear.apply(torch.ones(rows, 64), weight, None)
    look()
""")
    assert sizes[-1] - sizes[100] < 30e6


def test_freed_memory_is_kept_until_it_outgrows_a_step():
    before, kept, swollen, returned = resident_sizes("""
look()
torch.ones(40_000_000, dtype=torch.uint8)
heap.after_step(), heap.after_step(), look()
torch.ones(400_000_000, dtype=torch.uint8)
look(), heap.after_step(), look()
""")
    assert kept - before > 30e6
    assert swollen - returned > 300e6


def allow_another_gigabyte():
    limit = psutil.Process().memory_info().vms + (1 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def test_a_small_run_under_zero_1_asks_for_little_memory(data, tmp_path):
    env = {"MALLOC_ARENA_MAX": "1"}  # or each thread reserves a heap of its own
    job = train(tmp_path / "run", data, stage=1, first=allow_another_gigabyte, env=env)
    assert "finished at step 20" in job.log
