"""Each case has a process of its own, as the allocator's settings cannot be undone."""

import json
import os
import subprocess
import sys

START = """
import json, psutil, torch
from unicoder.model.ops import onednn
from unicoder.trainer.runtime.heap import Heap
heap, sizes = Heap(), []
def look():
    sizes.append(psutil.Process().memory_info().rss)
"""


def resident_sizes(steps):
    env = {name: value for name, value in os.environ.items() if "CACHE_CAPACITY" not in name}
    program = f"{START}{steps}\nprint(json.dumps(sizes))"
    return json.loads(subprocess.check_output([sys.executable, "-c", program], env=env))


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
