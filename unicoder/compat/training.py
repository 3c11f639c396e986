"""Release 0.1.0's ways into training, over the session that replaced them."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from unicoder.model.batch import Contrast, Packing
from unicoder.model.families import FAMILIES
from unicoder.model.heads.contrast import sentence_means, set_logits
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.plan import ExampleStreams
from unicoder.trainer.finetune.job import FinetuneJob
from unicoder.trainer.finetune.splits import Sets
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.objectives import objectives_named
from unicoder.trainer.pretrain.job import PretrainJob
from unicoder.trainer.runtime.checkpoint import Checkpoint, remove_old
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.runtime.engine import Engine
from unicoder.trainer.runtime.loop import Loop
from unicoder.trainer.runtime.saving import Saving
from unicoder.trainer.runtime.session import Session
from unicoder.trainer.runtime.stopping import Clock, Signals, Stop
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.settings.loading import Layers, validate
from unicoder.trainer.settings.pretrain import PretrainSettings

ARCHITECTURES = {name: family.switches for name, family in FAMILIES.items()}


def resolve(layers: Layers, flags: Mapping[str, Any]) -> PretrainSettings:
    return validate(PretrainSettings, layers, flags)


class Examples(ExampleStreams):
    """Takes the objectives by name."""

    def __init__(
        self,
        dataset: Dataset,
        objectives: Sequence[str],
        languages: Sequence[str],
        seed: int,
        split: str = "train",
    ) -> None:
        super().__init__(dataset, objectives_named(objectives), languages, seed, split)


def set_up(
    settings: PretrainSettings,
    file: DeepSpeedFile,
    signals: Signals,
    cluster: Cluster,
    stack: ExitStack,
) -> Loop:
    session = Session(cluster, file, Clock(signals, settings.time_limit, settings.save_minutes))
    return session.set_up(cluster.together(lambda: PretrainJob(settings, cluster.say)), stack)


@dataclass(frozen=True)
class Trainer:
    source: SavedModel
    labels: tuple[str, ...]
    file: DeepSpeedFile
    cluster: Cluster
    clock: Clock

    def train(self, settings: FinetuneSettings, train: Sets, dev: Sets) -> Stop:
        return self._job(settings, train, dev).run(Session(self.cluster, self.file, self.clock))

    def check(self, settings: FinetuneSettings, train: Sets, dev: Sets) -> bool:
        return self._job(settings, train, dev).is_finished()

    def set_up(self, settings: FinetuneSettings, train: Sets, dev: Sets, stack: ExitStack) -> Loop:
        return Session(self.cluster, self.file, self.clock).set_up(
            self._job(settings, train, dev), stack
        )

    def _job(self, settings: FinetuneSettings, train: Sets, dev: Sets) -> FinetuneJob:
        return FinetuneJob(settings, train, dev, self.source, self.labels, self.file)


def save(
    run: Path, checkpoint: Checkpoint, engine: Engine, beside: Mapping[str, bytes], keep: int
) -> None:
    Saving(run, checkpoint, engine, beside, partial(remove_old, run, keep)).wait()


def contrast_logits(states: Tensor, packing: Packing, contrast: Contrast, margin: float) -> Tensor:
    return set_logits(sentence_means(states, packing, contrast.groups.numel()), contrast, margin)
