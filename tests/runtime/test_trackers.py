"""The real W&B, offline, and the real MLflow, on a local database."""

import json
import os
import signal
import socket
import sqlite3
import struct
import subprocess
import sys
from contextlib import closing
from functools import partial

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from tests.job import free_port, metrics
from tests.runtime.test_faults import before_steps, send
from tests.slurm.cluster import wait_for
from tests.training import ROOT, curve, flags, start, train
from unicoder.trainer.runtime import trackers
from unicoder.trainer.runtime.stopping import RESUMABLE


def private(folder):
    """Keeps both from any account or server that this machine may know."""
    places = "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "NETRC"
    closed = f"http://127.0.0.1:{free_port()}"
    own = {"WANDB_BASE_URL": closed, "WANDB_API_KEY": "", "MLFLOW_TRACKING_URI": ""}
    return own | {name: str(folder / name) for name in places}


def wandb_records(path):
    """Reads LevelDB's log format, after W&B's header of seven bytes."""
    content, at, record = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        if (room := 32768 - at % 32768) < 7:
            at += room
            continue
        length, kind = struct.unpack_from("<HB", content, at + 4)
        record, at = record + content[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # a whole record, or the last part of one
            yield Record.FromString(record)
            record = b""


def in_wandb(run):
    records = [
        r for path in sorted(run.glob("wandb/offline-*/*.wandb")) for r in wandb_records(path)
    ]
    lines = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in r.history.item}
        for r in records
        if r.HasField("history")
    ]
    ids = {record.run.run_id for record in records if record.HasField("run")}
    return ids, [[line["_step"], line["loss"]] for line in lines]


def in_mlflow(run):
    with closing(sqlite3.connect(run / "mlflow.db")) as database:
        points = database.execute(
            "select step, value from metrics where key = 'loss' order by step"
        )
        return database.execute("select status from runs").fetchall(), list(map(list, points))


def kill_once_sent(loop):
    state = loop.run.settings.out / ".unicoder-wandb.json"
    wait_for(lambda: json.loads(state.read_text())["step"] == loop.run.step)
    send(signal.SIGKILL, 1, loop)


def test_each_gets_every_step_of_a_run_wherever_that_lies(data, tmp_path):
    run = tmp_path / "50% of a run?"
    log = train(run, data, report_to="wandb,mlflow", steps=3, env=private(tmp_path)).log
    assert in_mlflow(run) == ([("FINISHED",)], curve(run, "step", "loss"))
    assert in_wandb(run)[1] == curve(run, "step", "loss")
    assert "warning: reporting" not in log


@pytest.mark.full
def test_each_shows_one_run_and_no_step_twice_after_a_pre_emption_and_a_kill(data, tmp_path):
    settings = {"report_to": "wandb,mlflow", "save_every": 0, "steps": 12, "env": private(tmp_path)}
    settings["recipe"] = "paper"  # which saves nothing halfway
    pre_empt = partial(send, signal.SIGUSR1, 1)
    for step, fault, code in ((4, pre_empt, RESUMABLE), (9, kill_once_sent, -9)):
        first = partial(before_steps, [step], 0, fault)
        job = start(tmp_path / "run", data, first=first, **settings)
        assert job.wait() == [code], job.log
    job = train(job.out, data, **settings)
    assert "resuming from step 4" in job.log
    expected = curve(job.out, "step", "loss")
    assert in_mlflow(job.out) == ([("FINISHED",)], expected)
    ids, losses = in_wandb(job.out)
    assert len(ids) == 1
    # W&B dies with the rank, and may lose steps 5 to 8, which it had not yet written.
    assert losses in [expected[:written] + expected[8:] for written in range(4, 9)]
    assert "wandb sync" in job.log


def train_with_mlflow_down(data, folder):
    env = private(folder)
    address = env["WANDB_BASE_URL"].replace("//", "//ada:hunter2@")
    down = {"MLFLOW_TRACKING_URI": address, "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    return train(folder / "run", data, report_to="mlflow", steps=3, env=env | down)


def test_a_tracker_that_is_down_costs_a_warning(data, tmp_path):
    log = train_with_mlflow_down(data, tmp_path).log
    assert "warning: reporting to mlflow has stopped" in log
    assert "http://***@127.0.0.1" in log
    assert "hunter2" not in log
    assert "Traceback" not in log


@pytest.mark.full
def test_a_tracker_that_was_down_catches_up_and_a_new_one_gets_everything(data, tmp_path):
    job, env = train_with_mlflow_down(data, tmp_path), private(tmp_path)
    train(job.out, data, report_to="mlflow", steps=5, env=env)
    assert len(in_mlflow(job.out)[1]) == len(metrics(job.out)) == 5
    elsewhere = env | {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}
    train(
        job.out, data, report_to="mlflow", steps=6, env=elsewhere, first=partial(os.chdir, tmp_path)
    )
    assert len(in_mlflow(tmp_path)[1]) == 6


@pytest.mark.full
@pytest.mark.parametrize("name", ["mlflow", "wandb"])
def test_a_server_that_never_answers_does_not_keep_the_process_alive(data, tmp_path, name):
    """A process of its own, since a forked rank ends without running the clients' exit handlers."""
    program = (
        "from unicoder.trainer.runtime import trackers; trackers.GRACE = 3; "
        "from unicoder.trainer.cli import main; main()"
    )
    words = "pretrain", *flags(data, steps=2, report_to=name), "--out", tmp_path / "run"
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}"
        silent = {"MLFLOW_TRACKING_URI": address, "WANDB_BASE_URL": address}
        env = os.environ | private(tmp_path) | silent | {"WANDB_API_KEY": "0" * 40}
        command = [sys.executable, "-c", program, *words]
        ended = subprocess.run(
            command, cwd=ROOT, env=env, capture_output=True, text=True, check=True, timeout=120
        )
    assert "finished at step 2" in ended.stderr
    assert f"warning: {name} did not answer in time" in ended.stderr
    assert "Traceback" not in ended.stderr


def test_one_that_is_not_installed_is_a_warning(monkeypatch):
    monkeypatch.setattr(trackers, "find_spec", lambda name: name != "wandb")
    (warning,) = trackers.missing_trackers(["tensorboard", "wandb", "mlflow"])
    assert "pip install '.[wandb]'" in warning
