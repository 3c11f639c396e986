"""A run's folder: taking it over, resuming from it, and writing to it."""

import json
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import yaml

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.trainer.base import launch
from unicoder.trainer.base.console import duration
from unicoder.trainer.base.files import atomic_output
from unicoder.trainer.base.lock import exclusive
from unicoder.trainer.model_files import model_folder
from unicoder.trainer.runtime import checkpoint
from unicoder.trainer.runtime.checkpoint import Checkpoint
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.runtime.engine import WEIGHT, Engine
from unicoder.trainer.runtime.history import CONFIG, LOCK, STARTS
from unicoder.trainer.runtime.metrics import METRICS, TENSORBOARD, Metrics
from unicoder.trainer.runtime.pictures import Pictures
from unicoder.trainer.settings.loading import FORMAT
from unicoder.trainer.settings.run import RunSettings
from unicoder.trainer.tokenizer import Tokenizer


def claim(settings: RunSettings, cluster: Cluster, stack: ExitStack) -> Checkpoint | None:
    """Become the folder's one writer until `stack` closes, and find where to resume."""
    out = settings.out

    def take() -> Checkpoint | None:
        stack.enter_context(exclusive(out / LOCK, out))
        found = checkpoint.newest_sound(out)
        # With no checkpoint, training starts afresh: over a first attempt's logs, but no more.
        in_the_way = ["model", *([] if (out / STARTS).exists() else [CONFIG, METRICS, TENSORBOARD])]
        for name in in_the_way:
            if found is None and (out / name).exists():
                raise UserError(
                    f"{out} has no checkpoint to resume from, and starting afresh would "
                    f"overwrite its {name}; choose another --out"
                )
        return found

    found = cluster.by_leader(take)
    stack.enter_context(cluster.watchdog.watching(out / ".heartbeats", settings.hang_timeout))
    return found


@dataclass
class Run:
    """Every rank calls every method, and rank 0 writes."""

    settings: RunSettings
    record: dict[str, Any]  # the settings, and what the launch and DeepSpeed's JSON add to them
    data: dict[str, str]
    model: ModelConfig
    tokenizer: Tokenizer
    engine: Engine
    step: int = 0
    tokens: int = 0

    def begin(self, saved: Checkpoint | None, texts: Mapping[str, str]) -> None:
        if saved:
            checkpoint.load(self.settings.out, saved, self.engine)
            self.step, self.tokens = saved.step, saved.tokens
        self._saved_step = self.step
        self.engine.cluster.by_leader(lambda: self._open_logs(texts))

    def _open_logs(self, texts: Mapping[str, str]) -> None:
        out, limit = self.settings.out, self.settings.time_limit
        start = {"time": round(time.time()), "step": self.step, "job": launch.job_id()}
        earlier = (out / STARTS).read_text() if (out / STARTS).exists() else ""
        with atomic_output(out / STARTS) as draft:
            draft.write_text(earlier + json.dumps(start) + "\n")
        resolved = {"format": FORMAT, **self.record, "time_limit": limit and duration(limit)}
        described = yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True)
        with atomic_output(out / CONFIG) as draft:
            draft.write_text(described, encoding="utf-8")
        self._metrics = Metrics(out, self.step)
        for name, text in {"config": described, **texts}.items():
            self._metrics.text(name, text)

    def log(self, values: Mapping[str, float]) -> None:
        self.engine.cluster.by_leader(lambda: self._metrics.log(self.step, values))

    def show(self, pictures: Pictures) -> None:
        self.engine.cluster.by_leader(lambda: self._metrics.show(self.step, pictures))

    def save(self) -> None:
        if self.step == self._saved_step:
            return
        cluster, settings = self.engine.cluster, self.settings
        cluster.by_leader(lambda: self._metrics.flush())
        state = Checkpoint(self.step, self.tokens, self.engine.snapshot(), self.record, self.data)
        beside = model_folder.description(self.model, self.tokenizer)
        checkpoint.save(settings.out, state, self.engine, beside, settings.keep_checkpoints)
        cluster.by_leader(launch.report_progress)
        self._saved_step = self.step

    def export(self, name: str = "model", notes: Mapping[str, bytes] | None = None) -> None:
        cluster, folder = self.engine.cluster, self.settings.out / name
        weights = {
            name: tensor.to("cpu", copy=True)
            for name, tensor in self.engine.read(WEIGHT)
            if cluster.is_leader
        }
        save = partial(model_folder.save_model, folder, self.model, self.tokenizer, weights)
        cluster.by_leader(lambda: save(self.step, notes))
