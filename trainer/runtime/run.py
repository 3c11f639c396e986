"""A run that is under way: its counters, its logs, and its checkpoints."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from unicoder.model.config import ModelConfig
from unicoder.trainer.base import launch
from unicoder.trainer.model_files import model_folder
from unicoder.trainer.runtime import checkpoint
from unicoder.trainer.runtime.checkpoint import Checkpoint
from unicoder.trainer.runtime.engine import WEIGHT, Engine
from unicoder.trainer.runtime.metrics import Metrics, Pictures
from unicoder.trainer.runtime.run_folder import MODEL, STARTS, outputs_of
from unicoder.trainer.runtime.saving import Saving
from unicoder.trainer.settings.run import RunSettings
from unicoder.trainer.settings.run_record import CONFIG
from unicoder.trainer.tokenizer import Tokenizer


@dataclass
class Run:
    """Every rank calls every method, and rank 0 writes the logs."""

    settings: RunSettings
    record: dict[str, Any]  # the settings, and what the launch and DeepSpeed's JSON add to them
    data: dict[str, str]  # fingerprints
    model: ModelConfig
    tokenizer: Tokenizer
    engine: Engine
    step: int = 0
    tokens: int = 0
    saved_step: int = 0
    saving: Saving | None = None  # the checkpoint that is being written
    saving_seconds: float = 0  # that the last one took

    def resume(self, saved: Checkpoint) -> None:
        folder = checkpoint.folder_of(self.settings.out, saved.step)
        for prefix, state in checkpoint.STATES.items():
            self.engine.write(state, model_folder.read_tensors(folder, prefix))
        self.engine.restore(saved.counters)
        self.step = self.saved_step = saved.step
        self.tokens = saved.tokens

    def open_logs(self, config: str, texts: Mapping[str, str]) -> None:
        """Records this start, and its `config`.yaml. Unlike the rest, only rank 0 calls it."""
        out = self.settings.out
        checkpoint.set_aside_after(out, self.step)
        start = {"time": round(time.time()), "step": self.step, "job": launch.job_id()}
        earlier = (out / STARTS).read_text() if (out / STARTS).exists() else ""
        outputs_of(out).write_text(STARTS, earlier + json.dumps(start) + "\n")
        outputs_of(out).write_text(CONFIG, config)
        self._metrics = Metrics(out, self.step)
        for name, text in {"config": config, **texts}.items():
            self._metrics.text(self.step + 1, name, text)

    def log(self, values: Mapping[str, float]) -> None:
        self.engine.cluster.by_leader(lambda: self._metrics.log(self.step, values))

    def show(self, pictures: Pictures) -> None:
        self.engine.cluster.by_leader(lambda: self._metrics.show(self.step, pictures))

    def begin_saving(self) -> None:
        """Copies this step's state, which is then written in the background."""
        if self.step == self.saved_step:
            return
        self.finish_saving()
        self.engine.cluster.by_leader(lambda: self._metrics.flush())
        state = Checkpoint(self.step, self.tokens, self.engine.snapshot(), self.record, self.data)
        description = model_folder.description(self.model, self.tokenizer)
        self.saving = Saving(self.settings, state, self.engine, description)
        self.saved_step = self.step

    def finish_saving(self) -> None:
        saving, self.saving = self.saving, None
        if saving:
            saving.wait()
            self.saving_seconds = saving.seconds

    def export(self, name: str = MODEL, notes: Mapping[str, bytes] | None = None) -> None:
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
