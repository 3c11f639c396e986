"""The driver, the kernels and the timeouts of a real cluster, as far as a CPU can show them."""

import json
import os
import subprocess
import sys
import tempfile
import time

import pytest
import torch

from tests.job import free_port
from tests.training import ROOT, refused, start, train
from unicoder.errors import UserError
from unicoder.trainer.base import gpu, launch
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.runtime.loop import Loop

NCCL_ERROR = (
    "NCCL error in: x.cpp:77, unhandled system error. " + "Details. " * 40 + "Last error: ib0"
)


def with_program(folder, name, text):
    """Returns a PATH on which `name` is a stand-in, as this machine has no GPU."""
    (folder / "bin").mkdir(exist_ok=True)
    (folder / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
    (folder / "bin" / name).chmod(0o755)
    return f"{folder / 'bin'}:{os.environ['PATH']}"


def driver(folder, cuda):
    banner = f"| NVIDIA-SMI 550.54   Driver Version: 550.54   CUDA Version: {cuda}   |"
    return with_program(folder, "nvidia-smi", f"echo '{banner}'" if cuda else "exit 6")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that finds no GPU")
def test_a_torch_too_new_for_the_driver_never_trains_on_the_cpu(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", driver(tmp_path, "12.4"))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    both = r"built for CUDA 13.0, .* driver is for CUDA 12.4; .*TORCH=cu126.*/whl/cu126"
    with pytest.raises(UserError, match=both):
        gpu.default_device(training=True)
    assert "TORCH=cu126" in json.loads(cli("doctor", "--json")[1])["warning"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpu.default_device(training=True) == "cpu"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that finds no GPU")
def test_a_job_that_was_given_gpus_refuses_to_run_without_them(data, tmp_path):
    env = {"PATH": driver(tmp_path, "13.0"), "CUDA_VISIBLE_DEVICES": "0,1"}
    assert "for CUDA 13.0" in refused(tmp_path / "run", data, env=env)


@pytest.mark.parametrize(
    ("cuda", "cluster", "build"),
    [
        ("13.1", "", "cu130"),
        ("12.4", "", "cu126"),
        ("", "gpu:a100:8", "cu126"),
        ("", "(null)", "cpu"),
    ],
)
def test_the_install_takes_the_torch_that_suits_the_machine(tmp_path, cuda, cluster, build):
    """Python is a stand-in that logs what pip is asked for, so that nothing is fetched."""
    subprocess.run(["cp", "-r", ROOT / "scripts", ROOT / "constraints.txt", tmp_path], check=True)
    driver(tmp_path, cuda)
    with_program(tmp_path, "sinfo", f"echo '{cluster}'")
    logging = 'echo "$@" >>log; mkdir -p .venv/bin; cp -n "$0" .venv/bin/python; true'
    env = {"PATH": with_program(tmp_path, "python3", logging)}
    subprocess.run(["bash", tmp_path / "scripts/install.sh", "hf"], env=env, check=True)
    indexes = [w for w in (tmp_path / "log").read_text().split() if w.startswith("https:")]
    assert indexes == ([] if build == "cu130" else [f"{gpu.WHEELS}/{build}"])


def lose_the_compiler_on_rank_1():
    if os.environ["RANK"] == "1":
        os.environ["CXX"] = "no-such-compiler"
    step = Loop.step

    def checked(self, *arguments):
        assert self.run.engine.model.kernels.name == "plain"
        assert os.environ["TRITON_CACHE_DIR"].startswith(tempfile.gettempdir())
        return step(self, *arguments)

    Loop.step = checked


def test_if_one_rank_must_fall_back_they_all_do_and_say_why(data, tmp_path):
    log = train(tmp_path / "run", data, ranks=2, steps=1, first=lose_the_compiler_on_rank_1).log
    assert "no C++ compiler" in log
    assert "as rank 1 has no better" in log


def fail_as_nccl_does():
    group = torch.distributed.init_process_group

    def logging(*arguments, **options):
        os.write(1, b"NCCL INFO Bootstrap : Using ib0\n")
        group(*arguments, **options)

    def step(*_):
        raise RuntimeError(NCCL_ERROR)

    torch.distributed.init_process_group, Loop.step = logging, step


@pytest.mark.full
def test_nccls_log_and_its_error_are_both_whole(data, tmp_path):
    env = {"NCCL_DEBUG": "INFO"}
    job = start(tmp_path / "run", data, ranks=2, first=fail_as_nccl_does, env=env)
    assert job.wait() == [1, 1]
    assert (job.log.count("NCCL INFO Bootstrap"), NCCL_ERROR in job.log) == (2, True)


def download_slowly_and_check_the_timeout():
    weights, step = SavedModel.weights, Loop.step

    def slow(self):
        time.sleep(11 * (os.environ["RANK"] == "0"))
        return weights(self)

    def checked(self, *arguments):
        group = self.run.engine._engine.seq_data_parallel_group
        assert group._get_backend(torch.device("cpu")).options._timeout.total_seconds() == 308
        patient = self.run.engine.cluster.slow_group._get_backend(torch.device("cpu"))
        assert patient.options._timeout.total_seconds() > 3600
        return step(self, *arguments)

    SavedModel.weights, Loop.step = slow, checked


@pytest.mark.full
def test_only_the_hang_timeout_ends_a_job_and_a_download_does_not_count(data, trained, tmp_path):
    source = {"init_from": trained.out, "model": None, "hang_timeout": 8, "steps": 1, "stage": 1}
    first = download_slowly_and_check_the_timeout
    assert "finished" in train(tmp_path / "run", data, ranks=2, first=first, **source).log


@pytest.mark.parametrize("typed", [True, False], ids=["typed in the shell", "submitted from it"])
def test_only_a_task_with_a_terminal_is_an_interactive_shell(monkeypatch, typed):
    outer, terminal = os.openpty()
    opening = f"import os, time; os.open({os.ttyname(terminal)!r}, os.O_RDWR); " * typed
    command = [sys.executable, "-c", f"{opening}import time; print(flush=True); time.sleep(60)"]
    with subprocess.Popen(command, start_new_session=True, stdout=subprocess.PIPE) as task:
        task.stdout.readline()
        for name, value in {"PTY_PORT": 1, "STEP_NUM_TASKS": 8, "TASK_PID": task.pid}.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        monkeypatch.delenv("WORLD_SIZE", raising=False)
        has_peers = launch.has_peers()
        task.kill()
    os.close(outer), os.close(terminal)
    assert has_peers != typed


@pytest.mark.full
def test_ranks_can_meet_twice_under_torchrun(tmp_path):
    (tmp_path / "twice.py").write_text("""
import os, time
from unicoder.trainer.runtime.cluster import join
for _ in range(2):
    with join(1, 30) as cluster:
        assert cluster.gather(cluster.rank) == [0, 1]
    time.sleep(int(os.environ["RANK"]))
""")
    launcher = "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={free_port()}"
    subprocess.run([sys.executable, *launcher, tmp_path / "twice.py"], check=True, timeout=200)
