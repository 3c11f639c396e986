"""The real W&B, offline, and the real MLflow, on a local database."""

import json
import os
import signal
import sqlite3
import struct
from contextlib import closing
from functools import partial

from wandb.proto.wandb_internal_pb2 import Record

from tests.job import free_port, metrics
from tests.runtime.test_faults import before_steps, send
from tests.training import curve, start, train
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


def test_each_shows_one_run_and_no_step_twice_after_a_pre_emption_and_a_kill(data, tmp_path):
    settings = {"report_to": "wandb,mlflow", "save_every": 0, "steps": 12, "env": private(tmp_path)}
    settings["recipe"] = "paper"  # which saves nothing halfway
    for step, number, code in ((4, signal.SIGUSR1, RESUMABLE), (9, signal.SIGKILL, -9)):
        first = partial(before_steps, [step], 0, partial(send, number, 1))
        job = start(tmp_path / "run", data, first=first, **settings)
        assert job.wait() == [code], job.log
    job = train(job.out, data, **settings)
    assert "resuming from step 4" in job.log
    expected = curve(job.out, "step", "loss")
    assert in_mlflow(job.out) == ([("FINISHED",)], expected)
    ids, losses = in_wandb(job.out)
    assert (len(ids), losses) == (1, expected)
    assert "wandb sync" in job.log


def test_a_tracker_that_is_down_costs_a_warning_and_catches_up_later(data, tmp_path):
    env = private(tmp_path)
    down = {"MLFLOW_TRACKING_URI": env["WANDB_BASE_URL"], "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    job = train(tmp_path / "run", data, report_to="mlflow", steps=3, env=env | down)
    assert "warning: reporting to mlflow has stopped" in job.log
    assert "Traceback" not in job.log
    train(job.out, data, report_to="mlflow", steps=5, env=env)
    assert len(in_mlflow(job.out)[1]) == len(metrics(job.out)) == 5
    elsewhere = env | {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}
    train(
        job.out, data, report_to="mlflow", steps=6, env=elsewhere, first=partial(os.chdir, tmp_path)
    )
    assert len(in_mlflow(tmp_path)[1]) == 6


def test_one_that_is_not_installed_is_a_warning(monkeypatch):
    monkeypatch.setattr(trackers, "find_spec", lambda name: name != "wandb")
    (warning,) = trackers.missing_trackers(["tensorboard", "wandb", "mlflow"])
    assert "pip install '.[wandb]'" in warning
