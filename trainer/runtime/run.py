"""A run's folder: taking it over, resuming from it, and writing to it."""

import json
import time
from collections.abc import Mapping
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from unicoder.model.config import ModelConfig
from unicoder.trainer.base import launch
from unicoder.trainer.base.lock import exclusive
from unicoder.trainer.model_files import model_folder
from unicoder.trainer.runtime import checkpoint
from unicoder.trainer.runtime.checkpoint import Checkpoint
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.runtime.engine import WEIGHT, Engine
from unicoder.trainer.runtime.metrics import Metrics
from unicoder.trainer.runtime.pictures import Pictures
from unicoder.trainer.runtime.resume import resume_point
from unicoder.trainer.runtime.run_folder import (
    LOCK,
    STARTS,
    check_run_folder,
    outputs_of,
)
from unicoder.trainer.runtime.saving import Saving
from unicoder.trainer.settings.run import RunSettings
from unicoder.trainer.settings.run_record import CONFIG, dump_run_record
from unicoder.trainer.tokenizer import Tokenizer


def claim(settings: RunSettings, cluster: Cluster, stack: ExitStack) -> Checkpoint | None:
    """Becomes the folder's one writer until `stack` closes, and finds where to resume."""
    out = settings.out

    def take() -> Checkpoint | None:
        check_run_folder(out, bool(settings.profile))
        stack.enter_context(exclusive(out / LOCK, out))
        return resume_point(settings)

    found = cluster.by_leader(take)
    stack.enter_context(
        cluster.watchdog.watching(out / ".unicoder-heartbeats", settings.hang_timeout)
    )
    return found


@dataclass
class Run:
    """A run that is under way. Every rank calls every method, and rank 0 writes the logs."""

    settings: RunSettings
    record: dict[str, Any]  # the settings, and what the launch and DeepSpeed's JSON add to them
    data: dict[str, str]
    model: ModelConfig
    tokenizer: Tokenizer
    engine: Engine
    step: int = 0
    tokens: int = 0
    chosen: tuple[str, ...] = ()  # the settings in `record` that were left to the hardware
    saving: Saving | None = None  # the checkpoint that is being written
    saving_seconds: float = 0  # that the last one took

    def begin(self, saved: Checkpoint | None, texts: Mapping[str, str]) -> None:
        if saved:
            checkpoint.load(self.settings.out, saved, self.engine)
            self.step, self.tokens = saved.step, saved.tokens
        self._saved_step = self.step
        self.engine.cluster.by_leader(lambda: self._open_logs(texts))

    def _open_logs(self, texts: Mapping[str, str]) -> None:
        out = self.settings.out
        checkpoint.set_aside_after(out, self.step)
        start = {"time": round(time.time()), "step": self.step, "job": launch.job_id()}
        earlier = (out / STARTS).read_text() if (out / STARTS).exists() else ""
        described = dump_run_record(self.record, self.chosen)
        outputs_of(out).write_text(STARTS, earlier + json.dumps(start) + "\n")
        outputs_of(out).write_text(CONFIG, described)
        self._metrics = Metrics(out, self.step)
        for name, text in {"config": described, **texts}.items():
            self._metrics.text(name, text)

    def log(self, values: Mapping[str, float]) -> None:
        self.engine.cluster.by_leader(lambda: self._metrics.log(self.step, values))

    def show(self, pictures: Pictures) -> None:
        self.engine.cluster.by_leader(lambda: self._metrics.show(self.step, pictures))

    def save(self) -> None:
        """Saves this step, and returns when that is on the disk."""
        self.begin_saving()
        self.finish_saving()

    def begin_saving(self) -> None:
        """Copies this step's state, which is then written in the background."""
        if self.step == self._saved_step:
            return
        self.finish_saving()
        settings = self.settings
        self.engine.cluster.by_leader(lambda: self._metrics.flush())
        counters = deepcopy(self.engine.snapshot())
        state = Checkpoint(self.step, self.tokens, counters, self.record, self.data)
        beside = model_folder.description(self.model, self.tokenizer)

        def then() -> None:
            checkpoint.remove_old(settings.out, settings.keep_checkpoints, settings.turning_step)
            launch.report_progress()

        self.saving = Saving(settings.out, state, self.engine, beside, then)
        self._saved_step = self.step

    def finish_saving(self) -> None:
        saving, self.saving = self.saving, None
        if saving:
            saving.wait()
            self.saving_seconds = saving.seconds

    def export(self, name: str = "model", notes: Mapping[str, bytes] | None = None) -> None:
        """Writes the model as it is now, to that folder in the run's."""
        cluster = self.engine.cluster
        weights = {
            name: tensor.to("cpu", copy=True)
            for name, tensor in self.engine.read(WEIGHT)
            if cluster.is_leader
        }

        def write() -> None:
            with outputs_of(self.settings.out).writing(name) as draft:
                model_folder.write_model(
                    draft, self.model, self.tokenizer, weights, self.step, notes
                )

        cluster.by_leader(write)
