"""`doctor --train` on two real ranks. Timings are planted, as other tests share the processor."""

import json
import os
from dataclasses import replace
from functools import partial

import pytest

from tests.job import Job
from tests.training import ROOT, full
from unicoder.model.ops import backends
from unicoder.trainer.doctor import machines
from unicoder.trainer.runtime import hardware
from unicoder.trainer.runtime.engine import MOMENTS, Engine

pytestmark = pytest.mark.skipif(backends.torch.cuda.is_available(), reason="plants CPU faults")


def on_nodes_of_their_own(fault):
    rank = int(os.environ["RANK"])
    os.environ["SLURMD_NODENAME"] = f"n{rank}"
    machines.SECONDS = machines.PATIENCE = 0.2
    machines.MODELS = [replace(model, hidden=64, heads=2) for model in machines.MODELS]
    hardware.matmul_flops = lambda *_: [1e12]
    if fault:
        fault(rank)


def examined(tmp_path, fault=None, ranks=2):
    """Returns the exit code of rank 0, and the report."""
    flags = "--train", "--json", "--deepspeed_config", ROOT / "ds_configs/zero1.json"
    first = partial(on_nodes_of_their_own, fault)
    job = Job(tmp_path / "runs", flags, ranks, first, command="doctor")
    code, *others = job.wait()
    assert "Traceback" not in job.log
    assert others == [0] * (ranks - 1), job.log
    return code, json.loads(next(line for line in job.log.splitlines() if line.startswith("{")))


def test_a_sound_allocation_passes_and_nothing_is_left(tmp_path):
    code, report = examined(tmp_path)
    assert (code, report["failed"]) == (0, [])
    assert list(report["checks"]) == "folder kernels speed links resuming training".split()
    assert "bit for bit" in report["checks"]["resuming"]["text"]
    assert report["flags"].endswith("--kernels cpp")
    assert list((tmp_path / "runs").iterdir()) == []


def wrong_kernel(rank):
    build = backends.BACKENDS["cpp"]

    def swapped(*device):
        kernels = build(*device)
        return replace(kernels, geglu=lambda x, gate: kernels.geglu(gate, x))

    if rank:
        backends.BACKENDS["cpp"] = swapped


def slow_rank(rank):
    hardware.matmul_flops = lambda *_: [4e11 if rank else 1e12]


def slow_link(rank):
    exchange = machines._exchange

    def timed(cluster, partner):
        exchange(cluster, partner)
        return 0 if partner is None else 1e8 if 1 in (rank, partner) else 1e9

    machines._exchange = timed


def unshared_folder(rank):
    check = machines.check_folder
    if rank:
        machines.check_folder = lambda cluster, folder: check(cluster, folder / "elsewhere")


def doubled_gradient(rank):
    step = Engine.step
    if rank:
        Engine.step = lambda engine, batches, weights, *rest: step(
            engine, batches, 2 * weights, *rest
        )


def lost_moments(rank):
    write = Engine.write
    Engine.write = lambda engine, state, tensors: state in MOMENTS or write(engine, state, tensors)


@pytest.mark.parametrize(
    ("fault", "check", "cause"),
    [
        (wrong_kernel, "kernels", "on rank 1 (node n1), cpp's kernel for GeGLU differs"),
        (unshared_folder, "folder", "is not shared with rank 1 (node n1)"),
        full(slow_rank, "speed", "rank 1 (node n1) is slow, at 0.4 TFLOP/s against 1"),
        full(slow_link, "links", "the link of n1 is slow, at 0.1 GB/s against 1"),
        full(doubled_gradient, "training", "differ at step 1"),
        full(lost_moments, "resuming", "a resumed run's weights are off by"),
    ],
)
def test_a_fault_is_named(tmp_path, fault, check, cause):
    code, report = examined(tmp_path, fault, ranks=3 if fault is slow_link else 2)
    assert (code, report["failed"]) == (2, [check])
    assert cause in report["checks"][check]["text"]
    assert report["flags"].endswith("plain" if fault is wrong_kernel else "cpp")
