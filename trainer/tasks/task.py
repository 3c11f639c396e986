"""What a task tells fine-tuning, `predict` and `export`."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from io import TextIOBase
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unicoder.model.config import ModelConfig
from unicoder.trainer.data.example import Example
from unicoder.trainer.data.packing import Collator
from unicoder.trainer.evaluation.projection import Aligner
from unicoder.trainer.evaluation.task_measures import Measured
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labelled_sets import FileRules, Labelled
from unicoder.trainer.formats.text import File
from unicoder.trainer.formats.words import Segmented
from unicoder.trainer.inference.batching import Inference, language_row
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.tokenizer import Tokenizer

Texts = Sequence[str]  # one text, or a pair
Prediction = dict[str, Any]  # the record that `predict` writes
Drawn = tuple[str, Item]  # with its language
Say = Callable[[str], None]


class Translated(NamedTuple):
    """An example's translation, which has no label yet."""

    text: Segmented  # in which the label is to lie
    question: str = ""


class Encoding(NamedTuple):
    """How texts in one language become a model's sequences."""

    config: ModelConfig
    tokenizer: Tokenizer
    language: str | None
    row: int  # the language's number in the model
    length: int  # the most tokens in a sequence

    @classmethod
    def of(cls, model: Inference, language: str | None, length: int = 0) -> "Encoding":
        """Returns a trained model's encoding, in sequences of `length` or as long as it allows."""
        config = model.model.config
        length = min(length or config.positions, config.positions)
        return cls(config, model.tokenizer, language, language_row(config, language), length)


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """A task's files, encoding, decoding, measure and model card. Labels are strings throughout."""

    files: FileRules  # how its data is found and read
    name: str = ""  # its key in `TASKS`, which a model stores
    labels: tuple[str, ...] = ()  # the head's outputs, once `settle` has found them
    is_benchmark: bool = False  # if so, English is the default source, and test files are needed
    averages_source: bool = False  # whether the table's average includes the source language

    head: ClassVar[str]  # its name in model/heads
    pipeline_tag: ClassVar[str]  # the Hugging Face hub's name for the task
    auxiliary_head: ClassVar[bool] = False  # whether --helper-head applies
    one_class: ClassVar[bool] = False  # whether a label is one class, which the head scores itself
    marks_text: ClassVar[bool] = False  # whether a label marks parts of its text
    # If so, each example has the whole batch as its negatives, and the model gains no new head.
    is_contrastive: ClassVar[bool] = False
    collators: ClassVar[Sequence[Collator]] = ()  # which add its head's own inputs to a batch
    lowest_score: ClassVar[float] = 0  # of its measure, in percent

    def settle(self, data: Labelled, settings: FinetuneSettings, say: Say) -> "Task":
        """Returns the task with its `labels`. It may correct the labels in `data`."""
        return self

    def configure(self, config: ModelConfig, items: Sequence[Item], length: int) -> ModelConfig:
        """Adds what a new model must remember of its training examples and their `length` limit."""
        return config

    def of_model(self, config: ModelConfig) -> "Task":
        """Returns the variant of this task that a stored model has learnt."""
        return self

    def mine(self, model: Inference, items: Sequence[Item], encoding: Encoding) -> list[str]:
        """Returns the labels that a contrastive task trains on, found with the starting model."""
        return [item.label for item in items]

    def usual_rate(self, config: ModelConfig) -> float:
        """Returns the peak learning rate for this encoder, unless the user gives one."""
        return 5e-5

    def arrange(
        self, order: NDArray[np.int64], pool: Sequence[Drawn], settings: FinetuneSettings
    ) -> NDArray[np.int64]:
        """Rearranges an epoch's random `order` of the training examples in `pool`."""
        return order

    @abstractmethod
    def encode(self, item: Item, encoding: Encoding) -> list[Example]:
        """Returns a labelled example's sequences: one, or a window each of a long text."""

    @property
    def fields(self) -> Sequence[str]:
        """The keys of a prediction."""
        return ()

    def predict(
        self, model: Inference, texts: Sequence[Texts], lang: str | None
    ) -> list[Prediction]:
        """Returns a prediction for each raw text, or pair of texts, if the task has `labels`."""
        raise NotImplementedError

    def within(self, items: Sequence[Item]) -> "Task":
        """Returns the task for one dev or test set, if a prediction depends on all of that."""
        return self

    def predict_labels(
        self, model: Inference, items: Sequence[Item], lang: str
    ) -> list[tuple[str, float]]:
        """Returns each example's prediction as `measure` takes it, and its probability."""
        found = self.predict(model, [item[:2] for item in items], lang)
        return [(str(each[self.fields[0]]), each.get("probability", 1)) for each in found]

    @property
    @abstractmethod
    def measure_name(self) -> str: ...

    @abstractmethod
    def measure(self, gold: Sequence[str], predicted: Sequence[str], lang: str) -> Measured: ...

    def usage(self, config: ModelConfig, tokenizer: Tokenizer) -> str:
        """Returns the Python code on the card of an export that has `labels`."""
        raise NotImplementedError

    def unlabelled(self, text: Segmented) -> str:
        """Returns raw text as the first text of an `Item`."""
        return text.text

    def project(
        self, aligner: Aligner, items: Sequence[Item], translations: Sequence[Translated]
    ) -> Iterator[Item | None]:
        """Yields each example's translation with its label, or None if that does not carry over."""
        for item, translation in zip(items, translations, strict=True):
            yield item._replace(first=translation.text.text)

    def count_classes(self, labels: Sequence[str]) -> Counter[str]:
        """Counts the classes that these labels choose, if the task is a choice among classes."""
        return Counter()

    def chance_loss(self, items: Sequence[Item]) -> float:
        """Returns the loss of a model that ignores the text, and knows how common labels are."""
        counts = self.count_classes([item.label for item in items])
        return entropy([count / counts.total() for count in counts.values()])

    def question_id(self, item: Item) -> object:
        """Returns what identifies an example in any file and any language, if anything does."""
        return None


class MarkingTask(Task):
    """A task whose labels mark parts of the text. `project` and `translate` carry them over."""

    marks_text = True
    written: ClassVar[Sequence[str]]  # the suffixes of the formats that it writes

    @abstractmethod
    def recognises(self, file: File, out: Path) -> bool:
        """Whether a file holds this task's labels, by its start, its name or its output's name."""

    @abstractmethod
    def to_translate(self, item: Item) -> tuple[str, str]:
        """Returns the example's marked text and its question, if any, as running text."""

    @abstractmethod
    def read_translations(
        self, file: File, items: Sequence[Item], aligner: Aligner, tokenised: bool | None
    ) -> list[Translated]: ...

    @abstractmethod
    def marked(self, item: Item) -> str:
        """Shows a user what the label marks."""

    @abstractmethod
    def write(self, file: TextIOBase, out: Path, rows: Sequence[tuple[Item, Translated]]) -> None:
        """Writes labelled translations in the format that the name `out` gives."""


def entropy(shares: Sequence[float]) -> float:
    return -sum(share * math.log(share) for share in shares if share)
