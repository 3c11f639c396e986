"""Fine-tuning as a task for the loop: its batches, and the choice of the best epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unicoder.model.config import ModelConfig
from unicoder.trainer.base.files import dump_record, parse_record
from unicoder.trainer.data.loader import Load, Slicing, counted
from unicoder.trainer.data.packing import pack
from unicoder.trainer.finetune.splits import Sets
from unicoder.trainer.finetune.targets import examples_of
from unicoder.trainer.formats.items import Item
from unicoder.trainer.runtime.run import Run
from unicoder.trainer.runtime.run_folder import BEST
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.tokenizer import Tokenizer

CHOICE, FORMAT = "choice.json", 1
DEV_MEASURES = {
    "scores": "R²",
    "multilabel": "accuracy of each class's yes or no",
    "tag": "accuracy of tags",
    "qa": "accuracy of starts and ends",
}
Drawn = tuple[str, Item]  # with its language


@dataclass(frozen=True)
class Choice:
    """Records which epoch was best on the dev set. It is stored with that epoch's model."""

    epoch: int
    step: int
    dev_accuracy: float

    @classmethod
    def read(cls, folder: Path) -> "Choice":
        return parse_record((folder / CHOICE).read_bytes(), cls, FORMAT, folder / CHOICE)


def steps_a_pass(train: Sets, batch_size: int) -> int:
    return -(-sum(map(len, train.values())) // batch_size)


def evenly_spread(order: NDArray[np.int64], kinds: NDArray[np.int64]) -> NDArray[np.int64]:
    """Interleaves the kinds, so that any stretch has its share of each. A kind keeps its order."""
    grouped = np.argsort(kinds[order], kind="stable")  # places in `order`, a kind at a time
    own, counts = kinds[order[grouped]], np.bincount(kinds)
    starts, sizes = (counts.cumsum() - counts)[own], counts[own]
    within = np.arange(len(own)) - starts
    # Each kind starts where chance put its first, or all the rare ones would meet in the middle.
    offsets = grouped[starts] * sizes / len(own) % 1
    return order[grouped[np.argsort((within + offsets) / sizes, kind="stable")]]


@dataclass
class FinetuneTask:
    settings: FinetuneSettings  # of one training, with its steps
    train: Sets
    dev: Sets
    model: ModelConfig
    tokenizer: Tokenizer
    slicing: Slicing

    def __post_init__(self) -> None:
        self._pool = _pooled(self.train)
        self._order = lru_cache(1)(self._order_of)

    def _order_of(self, epoch: int) -> NDArray[np.int64]:
        order = np.random.default_rng([self.settings.seed, epoch + 1]).permutation(len(self._pool))
        if self.settings.even_batches and not self.model.task:
            labels = [item.label for _, item in self._pool]
            both = [f"{language} {item.label}" for language, item in self._pool]
            for kinds in (both, labels):
                order = evenly_spread(order, np.unique(kinds, return_inverse=True)[1])
        return order

    def drawn(self, step: int) -> list[Drawn]:
        """Returns a step's global batch, of mixed languages. A pass ends on a smaller batch."""
        size = self.settings.batch_size
        epoch, place = divmod(step - 1, steps_a_pass(self.train, size))
        order = self._order(epoch)
        return [self._pool[number] for number in order[place * size : (place + 1) * size]]

    def load(self, step: int) -> Load:
        """Builds this rank's slice of a step. It runs in a worker process."""
        micro_batches = self.slicing.micro_batches(self.settings.batch_size)
        length = min(self.settings.max_length, self.model.positions)
        return self._load(self.drawn(step), micro_batches, length)

    def _load(self, drawn: Sequence[Drawn], micro_batches: int, length: int) -> Load:
        examples = [
            example
            for language, item in (drawn[slot] for slot in self.slicing.slots(len(drawn)))
            for example in examples_of(item, language, self.model, self.tokenizer, length)
        ]
        examples.sort(key=lambda example: -example.length)  # equal lengths attend together
        parts = (examples[number::micro_batches] for number in range(micro_batches))
        batches = [pack(part) for part in parts if part]
        return counted(batches, micro_batches, (1, len(self.model.languages)))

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
        cluster, dev, best = run.engine.cluster, self._dev_load, self.settings.out / BEST
        totals = cluster.sum(run.engine.evaluate(dev.batches, dev.targets.numel()))
        targets = cluster.sum(dev.targets)
        values = {f"eval/{name}": value for name, value in self.report(totals, targets).items()}
        for language in self.dev:
            row = self.model.languages.index(language)
            values[f"eval/accuracy/{language}"] = float(totals[row, 1] / targets[0, row])
        choice = Choice(self._epochs_done(run.step), run.step, 100 * values["eval/accuracy"])
        name = DEV_MEASURES.get(self.model.task, "accuracy")
        cluster.say(f"epoch {choice.epoch}: dev {name} {choice.dev_accuracy:.1f}%")
        so_far = cluster.by_leader(
            lambda: Choice.read(best).dev_accuracy if best.exists() else -torch.inf
        )
        if choice.dev_accuracy > so_far:
            run.export(BEST, {CHOICE: dump_record(choice, FORMAT).encode()})
        return values

    @cached_property
    def _dev_load(self) -> Load:
        drawn = _pooled(self.dev)
        return self._load(drawn, self.slicing.micro_batches(len(drawn)), self.model.positions)


def _pooled(sets: Sets) -> list[Drawn]:
    return [(language, item) for language, items in sets.items() for item in items]
