"""What the loop needs to fine-tune one model: its batches, and the choice of the best epoch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unicoder.model.config import ModelConfig
from unicoder.trainer.base.files import dump_record, parse_record
from unicoder.trainer.data.example import Example
from unicoder.trainer.data.loader import LocalBatch, Slicing, local_batch
from unicoder.trainer.data.packing import pack
from unicoder.trainer.data.plan import ShardOffsets, share_of
from unicoder.trainer.finetune.splits import Sets
from unicoder.trainer.formats.items import Item
from unicoder.trainer.inference.batching import Inference
from unicoder.trainer.model_files.saved_model import for_inference
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.runtime.engine import WEIGHT
from unicoder.trainer.runtime.run import Run
from unicoder.trainer.runtime.run_folder import BEST
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.tasks.task import Drawn, Encoding, Task
from unicoder.trainer.tokenizer import Tokenizer

CHOICE, FORMAT = "choice.json", 1
MOST_WINDOWS = 8  # that share one label in one step. A longer text gives a fresh sample each time.


@dataclass(frozen=True)
class Choice:
    """Records which epoch was best on the dev set. It is stored with that epoch's model."""

    epoch: int
    step: int
    dev_accuracy: float  # in percent, by the measure below
    measure: str = "accuracy"

    @classmethod
    def read(cls, folder: Path) -> "Choice":
        return parse_record((folder / CHOICE).read_bytes(), cls, FORMAT, folder / CHOICE)


def steps_per_epoch(train: Sets, batch_size: int) -> int:
    return -(-sum(map(len, train.values())) // batch_size)


def predict_on_all_ranks(
    task: Task, model: Inference, items: Sequence[Item], language: str, cluster: Cluster
) -> list[tuple[str, float]]:
    """Returns each example's predicted label and its probability. Each rank computes its share."""
    share = [items[at] for at in share_of(len(items), cluster.rank, cluster.size)]
    found = cluster.patiently(lambda: task.within(items).predict_labels(model, share, language))
    return list(chain.from_iterable(cluster.gather(found)))


@dataclass
class Training:
    settings: FinetuneSettings  # of this model, with its steps
    task: Task
    train: Sets
    dev: Sets
    model: ModelConfig
    tokenizer: Tokenizer
    slicing: Slicing

    def __post_init__(self) -> None:
        self._order = lru_cache(1)(self._order_of)

    @cached_property
    def _pool(self) -> list[Drawn]:
        return _pooled(self.train)

    def _order_of(self, epoch: int) -> NDArray[np.int64]:
        order = np.random.default_rng([self.settings.seed, epoch + 1]).permutation(len(self._pool))
        return self.task.arrange(order, self._pool, self.settings)

    def drawn(self, step: int) -> list[Drawn]:
        """Returns a step's global batch, of mixed languages.

        An epoch is divided evenly. A last batch of the few examples that are left over would have
        a gradient several times the usual, which can undo much of what the model has learnt.
        """
        steps = steps_per_epoch(self.train, self.settings.batch_size)
        epoch, place = divmod(step - 1, steps)
        order = self._order(epoch)
        return [self._pool[order[at]] for at in share_of(len(order), place, steps)]

    def load(self, step: int) -> LocalBatch:
        """Builds this rank's slice of a step. It runs in a worker process."""
        micro_batches = self.slicing.micro_batches(self.settings.batch_size)
        length = min(self.settings.max_length, self.model.positions)
        return self._load(self.drawn(step), micro_batches, length, step)

    def _windows(self, drawn: Drawn, length: int, step: int, slot: int) -> list[list[Example]]:
        """Returns an example's windows, in groups that share a label. Step 0 is for dev data."""
        language, item = drawn
        row = self.model.languages.index(language)
        found = self.task.encode(item, Encoding(self.model, self.tokenizer, language, row, length))
        if not found[-1].continues:
            return [[window] for window in found]
        if not step or len(found) <= MOST_WINDOWS:
            return [found]
        rng = np.random.default_rng([self.settings.seed, step, slot])
        stretches = np.array_split(np.arange(len(found)), MOST_WINDOWS)
        first, *rest = (found[rng.choice(stretch)] for stretch in stretches)
        return [[replace(found[0], segments=first.segments, second=first.second), *rest]]

    def _load(
        self, drawn: Sequence[Drawn], micro_batches: int, length: int, step: int
    ) -> LocalBatch:
        slots = self.slicing.slots(len(drawn))
        texts = [own for slot in slots for own in self._windows(drawn[slot], length, step, slot)]
        texts.sort(key=lambda own: -own[0].length)  # equal lengths attend together
        parts = ([*chain(*texts[number::micro_batches])] for number in range(micro_batches))
        collators, shape = self.task.collators, (1, len(self.model.languages))
        batches = [pack(part, collators) for part in parts if part]
        local = local_batch(batches, micro_batches, shape, collators)
        if self.task.is_contrastive and self.slicing.ranks * micro_batches > 1:
            return replace(local, shard_offsets=ShardOffsets(slots.start, 1, len(drawn)))
        return local

    def weights(self, targets: Tensor) -> Tensor:
        return torch.ones(targets.numel()) / targets.sum()

    def report(self, totals: Tensor, targets: Tensor) -> dict[str, float]:
        loss, hits = (totals.sum(0) / targets.sum()).tolist()
        return {"loss": loss, "accuracy": hits}

    def _epochs_done(self, step: int) -> int:
        return step * self.settings.epochs // self.settings.steps

    def evaluates(self, step: int) -> bool:
        return self._epochs_done(step) > self._epochs_done(step - 1)

    def evaluate(self, run: Run) -> dict[str, float]:
        """Scores dev data, and keeps the model if no earlier epoch was as good."""
        cluster, best = run.engine.cluster, self.settings.out / BEST
        values = {} if self.task.is_contrastive else self._dev_losses(run)
        by_accuracy = self.task.one_class or self.settings.began_before_0_3
        name = "accuracy" if by_accuracy else self.task.measure_name
        values["eval/score"] = values["eval/accuracy"] if by_accuracy else self._measured(run)
        choice = Choice(self._epochs_done(run.step), run.step, 100 * values["eval/score"], name)
        cluster.say(f"epoch {choice.epoch}: dev {name} {choice.dev_accuracy:.1f}%")
        so_far = cluster.by_leader(lambda: Choice.read(best) if best.exists() else None)
        if not so_far or choice.dev_accuracy > so_far.dev_accuracy:
            run.export(BEST, {CHOICE: dump_record(choice, FORMAT).encode()})
        return values

    def _dev_losses(self, run: Run) -> dict[str, float]:
        cluster, dev = run.engine.cluster, self._dev_load
        totals = cluster.sum(run.engine.evaluate(dev.batches, dev.targets.numel()))
        targets = cluster.sum(dev.targets)
        values = {f"eval/{name}": value for name, value in self.report(totals, targets).items()}
        for language in self.dev:
            row = self.model.languages.index(language)
            values[f"eval/accuracy/{language}"] = float(totals[row, 1] / targets[0, row])
        return values

    def _measured(self, run: Run) -> float:
        """Scores the dev data as the tests will be, by a copy of the model as it is now."""
        cluster, scores = run.engine.cluster, []
        weights = {name: tensor.to("cpu", copy=True) for name, tensor in run.engine.read(WEIGHT)}
        copy = for_inference(self.model, weights, str(cluster.device), torch.float32)
        model = Inference(copy, self.tokenizer)
        for language, items in self.dev.items():
            found = predict_on_all_ranks(self.task, model, items, language, cluster)
            gold, predicted = [item.label for item in items], [label for label, _ in found]
            scores.append(self.task.measure(gold, predicted, language).percent / 100)
        return fmean(scores, [len(items) for items in self.dev.values()])

    @cached_property
    def _dev_load(self) -> LocalBatch:
        drawn = _pooled(self.dev)
        length = self.model.reads or self.model.positions
        return self._load(drawn, self.slicing.micro_batches(len(drawn)), length, 0)


def _pooled(sets: Sets) -> list[Drawn]:
    return [(language, item) for language, items in sets.items() for item in items]
