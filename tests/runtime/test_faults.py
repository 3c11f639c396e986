"""Faults are planted inside real ranks, by a function that each runs before the command."""

import errno
import os
import resource
import shutil
import signal
import time
from functools import partial

import pytest
import torch

from tests.job import metrics, weights
from tests.training import curve, full, refused, start, train, write_config
from unicoder.trainer.runtime import hardware, saving
from unicoder.trainer.runtime.checkpoint import saved_steps
from unicoder.trainer.runtime.loop import Loop
from unicoder.trainer.runtime.stopping import RESUMABLE

AS_TRAINED = {"ranks": 2, "stage": 1, "steps": 10, "recipe": "paper"}


def before_steps(steps, rank, action):
    original = Loop.step

    def step(self, number, load):
        if number in steps and rank in (None, int(os.environ["RANK"])):
            action(self)
        return original(self, number, load)

    Loop.step = step


def send(number, times, _):
    for _ in range(times):
        os.kill(os.getpid(), number)


def kill_once_saved(loop):
    loop.run.finish_saving()
    send(signal.SIGKILL, 1, loop)


def let_an_hour_pass(loop):
    loop.clock._signals.started -= 3600


def sleep(_):
    time.sleep(1000)


def sleep_in_the_backward_pass(loop):
    loop.run.engine.model.encoder.norm.gain.register_hook(sleep)


def fail_with_an_io_error(loop):
    def log(*_):
        raise OSError(errno.EIO, "Input/output error")

    loop.run._metrics.log = log


def take_for_another_processor():
    if os.environ["RANK"] == "1":
        hardware.native_precisions = lambda device: ["fp32"]
        hardware.CPU_MICRO_BATCH = 2


def poison(loop):
    hook = loop.run.engine.model.embeddings.register_forward_hook(
        lambda _, inputs, output: (hook.remove(), output * torch.nan)[1]
    )


def exhaust_memory(_):
    torch.empty(1 << 60)


def limit_file_size(loop):
    """Writes past the limit fail as they do on a full disk: with an error, part-way."""
    while loop.run.saving and loop.run.saving.thread.is_alive():
        time.sleep(0.01)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))


def signal_while_saving():
    original = saving._parts

    def parts(*arguments, **keywords):
        send(signal.SIGUSR1, 1, None)
        return original(*arguments, **keywords)

    saving._parts = parts


@pytest.mark.parametrize(
    ("fault", "save_every"),
    [
        (partial(before_steps, [4], 1, partial(send, signal.SIGUSR1, 1)), 0),
        full(partial(before_steps, [4], None, partial(send, signal.SIGTERM, 2)), 0),
        full(signal_while_saving, 4),
    ],
    ids=["one rank only", "twice", "during a save"],
)
def test_a_warning_signal_makes_all_ranks_save_once_and_stop(
    data, trained, tmp_path, fault, save_every
):
    job = start(tmp_path / "run", data, first=fault, save_every=save_every, **AS_TRAINED)
    assert job.wait() == [RESUMABLE] * 2, job.log
    assert saved_steps(job.out) == [4] == [metrics(job.out)[-1]["step"]]
    assert weights(train(job.out, data, **AS_TRAINED).out) == weights(trained.out)


def test_a_killed_run_resumes_from_its_last_checkpoint_bit_for_bit(data, trained, tmp_path):
    first = partial(before_steps, [6], None, kill_once_saved)
    job = start(tmp_path / "run", data, first=first, save_every=4, **AS_TRAINED)
    assert job.wait() == [-signal.SIGKILL] * 2, job.log
    assert (saved_steps(job.out), len(metrics(job.out))) == ([4], 5)
    assert "resuming from step 4" in train(job.out, data, **AS_TRAINED).log
    assert weights(job.out) == weights(trained.out)
    assert curve(job.out, "step", "loss") == curve(trained.out, "step", "loss")


def test_a_run_saves_and_stops_once_its_time_limit_is_near(data, tmp_path):
    first = partial(before_steps, [3], 0, let_an_hour_pass)
    job = start(tmp_path / "run", data, first=first, time_limit="01:00:00")
    assert job.wait() == [RESUMABLE]
    assert "stopped near the time limit, and saved step 3" in job.log
    assert saved_steps(job.out) == [3]


@pytest.mark.full
def test_a_run_saves_by_minutes_and_stops_before_its_time_limit(data, tmp_path):
    settings = {"steps": 10**6, "save_every": 0, "save_minutes": 1e-4, "time_limit": "00:00:08"}
    job = start(tmp_path / "run", data, **settings)
    assert job.wait() == [RESUMABLE]
    assert "stopped near the time limit" in job.log
    assert len(saved_steps(job.out)) > 1
    assert saved_steps(job.out)[-1] == metrics(job.out)[-1]["step"]


@pytest.mark.parametrize(
    ("rank", "fault", "verdict"),
    [
        (1, partial(send, signal.SIGKILL, 1), "is dead or frozen"),
        full(0, partial(send, signal.SIGSTOP, 1), "is dead or frozen"),
        full(1, sleep_in_the_backward_pass, "is stuck"),
    ],
    ids=["dead", "frozen", "stuck"],
)
def test_a_lost_rank_ends_the_job_and_is_named(data, tmp_path, rank, fault, verdict):
    first = partial(before_steps, [3], rank, fault)
    job = start(tmp_path / "run", data, ranks=2, first=first, hang_timeout=8)
    job.ranks[1 - rank].join(90)
    assert job.wait(timeout=0)[1 - rank] == 1
    (line, *_) = (line for line in job.log.splitlines() if line.startswith("error"))
    assert f"rank {rank} on" in line
    assert f"rank {1 - rank} on" not in line
    assert verdict in line


@pytest.mark.parametrize(
    "layout",
    [
        full({"stage": 0}),
        full({"stage": 0, "tensor_parallel": 2}),
        full({"stage": 1}),
        {"stage": 1, "precision": "bf16"},
        full({"stage": 2, "precision": "bf16"}),
        full({"stage": 3}),
        full({"stage": "zero3_offload", "precision": "bf16"}),
    ],
    ids=lambda layout: " ".join(f"{key}={value}" for key, value in layout.items()),
)
def test_a_non_finite_step_on_one_rank_is_skipped_and_counted(data, tmp_path, layout):
    first = partial(before_steps, [3], 1, poison)
    run = train(
        tmp_path / "run", data, ranks=2, first=first, steps=6, micro_batch_size=3, **layout
    ).out
    assert curve(run, "skipped_steps") == [[0], [0], [1], [1], [1], [1]]
    assert [line["loss"] is None for line in metrics(run)] == [step == 3 for step in range(1, 7)]


@pytest.mark.full
def test_a_run_of_non_finite_steps_stops_with_the_last_good_checkpoint(data, trained, tmp_path):
    first = partial(before_steps, range(5, 11), 0, poison)
    log = refused(tmp_path / "run", data, first=first, max_skipped=4, save_every=1, **AS_TRAINED)
    assert "the last 4 steps, up to 8, had non-finite gradients" in log
    assert saved_steps(tmp_path / "run") == [2, 3, 4]
    assert weights(train(tmp_path / "run", data, **AS_TRAINED).out) == weights(trained.out)


@pytest.mark.parametrize("rank", [full(0), 1])
def test_a_failed_save_is_explained_and_loses_no_checkpoint(data, trained, tmp_path, rank):
    first = partial(before_steps, [6], rank, limit_file_size)
    settings = {"save_every": 3, "keep_checkpoints": 1, **AS_TRAINED}
    assert "Earlier checkpoints are intact" in refused(
        tmp_path / "run", data, first=first, **settings
    )
    assert [path.name for path in (tmp_path / "run/checkpoints").iterdir()] == ["step-000000003"]
    assert weights(train(tmp_path / "run", data, **settings).out) == weights(trained.out)


def test_a_damaged_shard_stops_every_rank_and_is_named(data, tmp_path):
    shutil.copytree(data, tmp_path / "data")
    os.truncate(tmp_path / "data/train/mono/zh-00000.tar", 3000)
    assert "zh-00000.tar is truncated" in refused(
        tmp_path / "run", tmp_path / "data", ranks=2, eval_every=0
    )
    assert saved_steps(tmp_path / "run") == [metrics(tmp_path / "run")[-1]["step"]]


def test_two_jobs_cannot_write_one_run_and_a_dead_one_blocks_nobody(data, tmp_path):
    first = start(tmp_path / "run", data, first=partial(before_steps, [2], 0, sleep))
    assert first.until(lambda: metrics(first.out))
    assert f"being written by process {first.ranks[0].pid}" in refused(first.out, data)
    first.kill()
    assert "finished" in train(first.out, data, steps=2).log


def test_running_out_of_memory_names_the_settings(data, tmp_path):
    first = partial(before_steps, [1], 0, exhaust_memory)
    assert "lower --micro-batch-size" in refused(tmp_path / "run", data, first=first)
    assert "zero3.json" in refused(tmp_path / "huge", data, layers=1000, hidden=32768)


@pytest.mark.full
@pytest.mark.parametrize("variable", ["CXX", "HOME"])
def test_with_no_compiler_or_no_writable_home_it_runs_and_says_so_once(data, tmp_path, variable):
    env = {variable: "/dev/null/nothing", "XDG_CACHE_HOME": ""}  # which even root cannot make
    log = train(tmp_path / "run", data, ranks=2, steps=2, env=env).log
    assert log.count("cpp is unavailable") == log.count("kernels: plain") == 1


def test_an_error_that_may_pass_ends_as_a_crash_does_so_that_the_job_is_requeued(data, tmp_path):
    job = start(
        tmp_path / "run", data, ranks=2, first=partial(before_steps, [2], 0, fail_with_an_io_error)
    )
    assert job.wait() == [1, 1]
    assert job.log.endswith("error: Input/output error\n")


@pytest.mark.full
def test_ranks_on_unlike_hardware_agree(data, tmp_path):
    settings = {"ranks": 2, "stage": 2, "steps": 2, "precision": None}
    log = train(tmp_path / "run", data, first=take_for_another_processor, **settings).log
    assert "fp32, ZeRO 2, tensor parallel 1; batch 10 in 3 micro" in log


@pytest.mark.full
def test_a_second_ctrl_c_quits_a_rank_that_waits_for_another(data, tmp_path):
    job = start(tmp_path / "run", data, ranks=2, first=partial(before_steps, [2], 1, sleep))
    assert job.until(lambda: "held-out" in job.log)
    for _ in range(2):
        time.sleep(1.5)
        os.kill(job.ranks[0].pid, signal.SIGINT)
    job.ranks[0].join(30)
    assert job.wait(timeout=0)[0] == 130


def test_what_deepspeed_refuses_is_a_users_error(data, tmp_path):
    config = write_config(
        tmp_path / "ds.json", prescale_gradients=True, zero_optimization={"stage": 2}
    )
    assert "DeepSpeed refuses its JSON" in refused(tmp_path / "run", data, stage=config)


def break_the_model():
    from unicoder.trainer.runtime import layout

    layout.Unicoder = lambda: None


def test_a_fault_of_ours_is_not_blamed_on_the_json(data, tmp_path):
    job = start(tmp_path / "run", data, first=break_the_model)
    assert (job.wait(), "TypeError" in job.log, "refuses" in job.log) == ([1], True, False)
