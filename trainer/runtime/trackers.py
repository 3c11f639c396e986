"""Copies a run's metrics to Weights & Biases or MLflow.

Each tracker has a thread, which follows RUN/metrics.jsonl. So training neither waits for a tracker
nor fails with it. A tracker is sent only the steps after the last that it has: it catches up after
an outage, and never gets a step twice.
"""

import hashlib
import os
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from threading import Event, Thread
from typing import Any

import yaml

from unicoder.trainer.base import files
from unicoder.trainer.base.address import Address
from unicoder.trainer.base.console import say, shortened
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.runtime.metrics import read_lines
from unicoder.trainer.runtime.run_folder import METRICS
from unicoder.trainer.settings.run_record import CONFIG

FORMAT, PROJECT, LOCAL_MLFLOW = 1, "unicoder", "sqlite:///mlflow.db"
POLL, GRACE = 2, 60  # seconds between looks at the metrics, and for the last of them to be sent
GRACE_AFTER_AN_ERROR = 5  # the other ranks have left, and srun will not wait long for the message


@dataclass(frozen=True)
class TrackerState:
    """What RUN/.unicoder-<tracker>.json keeps from one start to the next."""

    id: str = ""  # of the run, in the tracker
    step: int = 0  # the last that was sent, for a tracker that cannot be asked
    store: str = ""  # a hash of the tracker's address, which may hold a password

    @classmethod
    def read(cls, path: Path) -> "TrackerState":
        return files.parse_record(path.read_bytes(), cls, FORMAT, path) if path.exists() else cls()

    def write(self, path: Path) -> None:
        with files.atomic_output(path) as draft:
            draft.write_text(files.dump_record(self, FORMAT), encoding="utf-8")


class Wandb:
    """A W&B run, which is written to RUN/wandb/ alone if the server is out of reach."""

    def __init__(self, run: Path) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_SILENT", "true")  # so it never asks for a login either
        self._folder, self._state_file = run, run / ".unicoder-wandb.json"
        self._wandb = import_module("wandb")
        self._wandb.setup()

    def connect(self, settings: dict[str, Any]) -> int:
        """Opens the tracker's run, and returns the last step that it has."""
        state = TrackerState.read(self._state_file)
        self._id = state.id or os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:12]
        TrackerState(self._id, state.step).write(self._state_file)
        options = {
            "id": self._id,
            "project": os.environ.get("WANDB_PROJECT", PROJECT),
            "name": os.environ.get("WANDB_NAME", self._folder.name),
            "dir": os.environ.get("WANDB_DIR", self._folder),
            "config": settings,
            "resume": "allow",
            "settings": {"console": "off", "init_timeout": 20, "finish_timeout": GRACE},
        }
        try:
            self._run = self._wandb.init(**options)
        except self._wandb.Error:
            self._wandb.teardown()
            self._run = self._wandb.init(**options, mode="offline")
            say(f"wandb is offline; to upload, run: wandb sync {self._folder}/wandb/offline-*")
        return state.step

    def send(self, step: int, values: dict[str, float]) -> None:
        TrackerState(self._id, step).write(self._state_file)  # first: a gap is better than a repeat
        self._run.log(values, step=step, commit=True)

    def close(self, finished: bool) -> None:
        if not finished:
            self._run.mark_preempting()
        self._wandb.teardown(int(not finished))  # or the process would wait for W&B as it exits


class Mlflow:
    """An MLflow run, at MLFLOW_TRACKING_URI or else in RUN/mlflow.db."""

    def __init__(self, run: Path) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        self._folder, self._state_file = run, run / ".unicoder-mlflow.json"
        self._mlflow = import_module("mlflow")

    def connect(self, settings: dict[str, Any]) -> int:
        """Opens the tracker's run, and returns the last step that it has."""
        address = os.environ.get("MLFLOW_TRACKING_URI")
        store = hashlib.sha256((address or LOCAL_MLFLOW).encode()).hexdigest()
        if not address:
            database = str(self._folder / "mlflow.db")
            address = str(import_module("sqlalchemy").URL.create("sqlite", database=database))
        client = self._client = self._mlflow.MlflowClient(address)
        state = TrackerState.read(self._state_file)
        self._id = state.id
        if state.store != store:
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
            found = client.get_experiment_by_name(name)
            experiment = found.experiment_id if found else client.create_experiment(name)
            self._id = client.create_run(experiment, run_name=self._folder.name).info.run_id
            TrackerState(self._id, store=store).write(self._state_file)
            params = [self._mlflow.entities.Param(k, str(value)) for k, value in settings.items()]
            client.log_batch(self._id, params=params)
        client.update_run(self._id, status="RUNNING")
        history = client.get_metric_history(self._id, "tokens")  # which every line has
        return max((point.step for point in history), default=0)

    def send(self, step: int, values: dict[str, float]) -> None:
        now = round(1000 * time.time())
        points = [self._mlflow.entities.Metric(name, v, now, step) for name, v in values.items()]
        self._client.log_batch(self._id, points, synchronous=True)

    def close(self, finished: bool) -> None:
        self._client.set_terminated(self._id, "FINISHED" if finished else "KILLED")


TRACKERS: dict[str, type[Wandb | Mlflow]] = {"wandb": Wandb, "mlflow": Mlflow}


def missing_trackers(names: Sequence[str]) -> Iterator[str]:
    for name in names:
        if name in TRACKERS and not find_spec(name):
            yield f"nothing is reported to {name}, which is not installed; pip install '.[{name}]'"


@contextmanager
def reporting(names: Sequence[str], run: Path, cluster: Cluster) -> Iterator[None]:
    """Keeps a thread of rank 0 running for each tracker, and then lets them send the rest."""
    threads, done = [], Event()
    for name, kind in TRACKERS.items():
        if cluster.is_leader and name in names and find_spec(name):
            with _warning_if_it_fails(name):
                # Made here, as imports and changes of the environment are unsafe beside training.
                arguments = name, kind(run.resolve()), run, done
                threads.append(Thread(target=_follow, name=name, args=arguments, daemon=True))
                threads[-1].start()

    def wait(seconds: float) -> None:
        done.set()
        deadline = time.monotonic() + seconds
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
            if thread.is_alive():
                say(f"warning: {thread.name} did not answer in time, and may lack the last steps")

    try:
        yield
    except BaseException:
        wait(GRACE_AFTER_AN_ERROR)
        raise
    cluster.patiently(lambda: wait(GRACE))  # all ranks, as srun kills one that outlives the others


def _follow(name: str, tracker: Wandb | Mlflow, run: Path, done: Event) -> None:
    with _warning_if_it_fails(name):
        settings = yaml.safe_load((run / CONFIG).read_text(encoding="utf-8"))
        sent, offset, is_last = tracker.connect(settings), 0, False
        try:
            while not is_last:
                is_last = done.wait(POLL)
                for line, end in read_lines(run / METRICS, offset):
                    step, offset = line.pop("step"), end
                    if step > sent:
                        tracker.send(step, {key: v for key, v in line.items() if v is not None})
                        sent = step
        finally:
            tracker.close(finished=sent >= settings["steps"])


@contextmanager
def _warning_if_it_fails(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # A client's error may quote the tracker's address, with its password.
        cause = shortened(re.sub(r"\w+://\S+", lambda url: Address(url[0]), str(error)), 200)
        say(f"warning: reporting to {name} has stopped ({cause}); the next start tries again")
