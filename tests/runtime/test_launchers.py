"""The commands that users type."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.job import free_port, metrics, weights
from tests.slurm.cluster import wait_for
from tests.training import ROOT, flags
from unicoder.trainer.runtime.checkpoint import saved_steps

BIN = Path(sys.executable).parent


@pytest.mark.full
@pytest.mark.parametrize("launcher", ["deepspeed --num_gpus 2", "torchrun --nproc-per-node 2"])
def test_ctrl_c_saves_and_the_same_command_goes_on(data, tmp_path, launcher):
    program, *options = launcher.split()
    run, env = tmp_path / "run", {**os.environ, "OMP_NUM_THREADS": "1"}

    def launch(steps):
        command = [BIN / program, *options, "--master_port", str(free_port()), "trainer/main.py"]
        command += [*flags(data, stage=1, steps=steps), "--out", run]
        with (tmp_path / "log").open("w") as log:
            return subprocess.Popen(
                command, cwd=ROOT, env=env, stdout=log, stderr=log, start_new_session=True
            )

    first = launch(steps=10**6)
    try:
        wait_for(lambda: metrics(run) or first.poll() is not None)
    finally:
        os.killpg(first.pid, signal.SIGINT)  # as a terminal sends it
    first.wait(90)
    wait_for(lambda: "stopped by Ctrl-C, and saved" in (tmp_path / "log").read_text(), 30)
    (step,) = saved_steps(run)
    assert step == metrics(run)[-1]["step"]

    assert launch(steps=step + 2).wait(180) == 0
    assert "running: 2 ×" in (tmp_path / "log").read_text()
    assert [line["step"] for line in metrics(run)] == list(range(1, step + 3))
    assert weights(run)
