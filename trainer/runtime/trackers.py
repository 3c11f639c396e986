"""Copies a run's metrics to Weights & Biases or MLflow.

Each tracker gets a process of its own, which follows RUN/metrics.jsonl until its standard input
closes. So whatever a tracker does, training neither waits nor fails. A tracker is sent only the
steps after the last that it has: it catches up after an outage, and never gets a step twice.
"""

import hashlib
import json
import os
import select
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from unicoder.trainer.base import files
from unicoder.trainer.base.console import say, shortened
from unicoder.trainer.base.lock import holding

FORMAT, PROJECT = 1, "unicoder"
POLL, GRACE = 2, 60  # seconds between looks at the metrics, and for the last of them to be sent
GRACE_AFTER_AN_ERROR = 5  # the other ranks have left, and srun will not wait long for the message
Values = dict[str, float]


@dataclass(frozen=True)
class Known:
    """What RUN/.unicoder-<tracker>.json remembers from one start to the next."""

    id: str = ""
    step: int = 0  # the last that was sent, for a tracker that cannot be asked
    store: str = ""  # a hash of the address at which `id` is known, which may hold a password


class Memory:
    def __init__(self, path: Path) -> None:
        self._path, self.known = path, Known()
        if path.exists():
            self.known = files.parse_record(path.read_bytes(), Known, FORMAT, path)

    def update(self, **fields: Any) -> None:
        self.known = replace(self.known, **fields)
        with files.atomic_output(self._path) as draft:
            draft.write_text(files.dump_record(self.known, FORMAT), encoding="utf-8")


class Wandb:
    """A W&B run, which is written to RUN/wandb/ alone if the server is out of reach."""

    def __init__(self, run: Path, settings: dict[str, Any], memory: Memory) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        wandb = import_module("wandb")
        memory.update(id=memory.known.id or os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:12])
        self._memory, self.last_step = memory, memory.known.step
        options = {
            "id": memory.known.id,
            "project": os.environ.get("WANDB_PROJECT", PROJECT),
            "name": os.environ.get("WANDB_NAME", run.name),
            "dir": os.environ.get("WANDB_DIR", run),
            "config": settings,
            "resume": "allow",
            "settings": {"silent": True, "console": "off", "init_timeout": 20},
        }
        try:
            self._run = wandb.init(**options)
        except wandb.Error:
            wandb.teardown()
            self._run = wandb.init(**options, mode="offline")
            say(f"wandb is offline; to upload, run: wandb sync {run}/wandb/offline-*")

    def send(self, lines: Sequence[tuple[int, Values]]) -> None:
        self._memory.update(step=lines[-1][0])  # first, as a gap is better than a repeat
        for step, values in lines:
            self._run.log(values, step=step, commit=True)

    def close(self, finished: bool) -> None:
        if not finished:
            self._run.mark_preempting()
        self._run.finish(exit_code=int(not finished))


class Mlflow:
    """An MLflow run, at MLFLOW_TRACKING_URI or else in RUN/mlflow.db."""

    def __init__(self, run: Path, settings: dict[str, Any], memory: Memory) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
        mlflow, self._entities = import_module("mlflow"), import_module("mlflow.entities")
        if not (address := os.environ.get("MLFLOW_TRACKING_URI")):
            os.chdir(run)  # so that the run's path need not be quoted
            address = "sqlite:///mlflow.db"
        client, store = mlflow.MlflowClient(address), hashlib.sha256(address.encode()).hexdigest()
        if memory.known.store != store:
            name = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
            found = client.get_experiment_by_name(name)
            experiment = found.experiment_id if found else client.create_experiment(name)
            memory.update(
                id=client.create_run(experiment, run_name=run.name).info.run_id, store=store
            )
            params = [self._entities.Param(key, str(value)) for key, value in settings.items()]
            client.log_batch(memory.known.id, params=params)
        self._client, self._id = client, memory.known.id
        client.update_run(self._id, status="RUNNING")
        history = client.get_metric_history(self._id, "tokens")  # which every line has
        self.last_step = max((point.step for point in history), default=0)

    def send(self, lines: Sequence[tuple[int, Values]]) -> None:
        now = round(1000 * time.time())
        for step, values in lines:
            points = [self._entities.Metric(name, v, now, step) for name, v in values.items()]
            self._client.log_batch(self._id, points, synchronous=True)

    def close(self, finished: bool) -> None:
        self._client.set_terminated(self._id, "FINISHED" if finished else "KILLED")


TRACKERS: dict[str, type[Wandb | Mlflow]] = {"wandb": Wandb, "mlflow": Mlflow}


def missing_trackers(names: Sequence[str]) -> Iterator[str]:
    for name in (name for name in names if name in TRACKERS and not find_spec(name)):
        yield f"nothing is reported to {name}, which is not installed; pip install '.[{name}]'"


@contextmanager
def reporting(names: Sequence[str], metrics: Path, config: Path) -> Iterator[None]:
    """Keeps a follower running for each tracker, and then gives them time to send the rest."""
    package = str(Path(__file__).parents[3])  # a checkout need not be installed
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), package]))
    followers = {}
    for name in (name for name in TRACKERS if name in names and find_spec(name)):
        with suppress(OSError):
            followers[name] = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, name, metrics.resolve(), config.resolve()],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": path},
                process_group=0,  # out of the reach of Ctrl-C
            )
    grace = GRACE_AFTER_AN_ERROR
    try:
        yield
        grace = GRACE
    finally:
        deadline = time.monotonic() + grace
        for follower in followers.values():
            assert follower.stdin
            follower.stdin.close()
        for name, follower in followers.items():
            try:
                follower.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                os.killpg(follower.pid, signal.SIGKILL)
                follower.wait()
                say(f"warning: {name} did not answer in time, and may lack the last steps")


def _follow(name: str, metrics: Path, config: Path) -> None:
    run, settings = metrics.parent, yaml.safe_load(config.read_text(encoding="utf-8"))
    # The follower of a start that was killed may still be at work.
    with holding(run / f".unicoder-{name}.lock", wait=True), metrics.open("rb") as file:
        tracker = TRACKERS[name](run, settings, Memory(run / f".unicoder-{name}.json"))
        last, text, ending = tracker.last_step, b"", False
        while not ending:
            ending = bool(select.select([sys.stdin], [], [], POLL)[0])
            *whole, text = (text + file.read()).split(b"\n")
            new = [
                (line.pop("step"), {key: v for key, v in line.items() if v is not None})
                for line in map(json.loads, whole)
                if line["step"] > last
            ]
            if new:
                tracker.send(new)
                last = new[-1][0]
        tracker.close(finished=last >= settings["steps"])


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGUSR1):  # which a scheduler sends to every process
        signal.signal(number, signal.SIG_IGN)
    try:
        _follow(sys.argv[1], *map(Path, sys.argv[2:]))
    except Exception as error:
        cause = shortened(str(error), 200)
        say(
            f"warning: reporting to {sys.argv[1]} has stopped ({cause}); the next start tries again"
        )
