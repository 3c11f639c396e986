"""Labels for a whole text, or a pair of texts: one class, several classes, or a score.

    <s>  A  </s>  </s>  B  </s>        or whatever layout the tokenizer has

A long text is read in windows, and the mean of their logits counts.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from statistics import fmean, pstdev
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unicoder.model.config import MULTI_LABEL, REGRESSION, ModelConfig
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.evaluation.task_measures import Measured, correlation, f1_of_sets
from unicoder.trainer.formats import labels as typed
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labelled import read_examples
from unicoder.trainer.formats.labelled_sets import FileRules, Labelled
from unicoder.trainer.inference.batching import Inference, in_windows
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.tasks.task import Drawn, Encoding, Prediction, Say, Task, Texts, entropy
from unicoder.trainer.tokenizer import Tokenizer

MOST_CONFUSED = 100  # the classes of the largest confusion matrix
TABLES = FileRules(read_examples, "train.csv")
USAGE = """\
from transformers import pipeline

# This cuts a text at the model's length limit, where `unicoder predict` reads it in windows.
classify = pipeline("text-classification", "PATH", truncation=True, top_k=None)
classify([{"text": "A sentence.", "text_pair": "Another, if it was trained on pairs."}])"""


def windows(texts: Texts, encoding: Encoding, truncate: bool = False) -> list[Example]:
    """Tokenises a text or a pair. With `truncate` only the start is kept, as in `transformers`.

    The shorter text of a pair stands whole in each window, if it takes no more than half of one.
    """
    tokenizer, row = encoding.tokenizer, encoding.row
    start, end = tokenizer.specials.start, tokenizer.specials.end
    encoded = tokenizer.encode([texts[0], *filter(None, texts[1:])], encoding.language)
    separators, has_types = tokenizer.pair_layout if encoded[1:] else (0, False)
    first, second, *_ = *encoded, []
    room = encoding.length - 2 - separators
    shorter = min(len(first), len(second), room // 2)
    rooms = (shorter, room - shorter) if len(first) <= len(second) else (room - shorter, shorter)
    sides = [
        (ids[:own] if truncate else ids, max(own, 1))
        for ids, own in zip((first, second), rooms, strict=True)
    ]
    count = max(len(in_windows(*side)) for side in sides)
    xs, ys = (
        in_windows(ids, own, count) if len(ids) > own else in_windows(ids, own) * count
        for ids, own in sides
    )
    openings = (segment(row, start, x, *[end] * separators).tokens for x in xs)
    return [
        Example((segment(row, opening, y, end),), second=len(opening) if has_types else 0)
        for opening, y in zip(openings, ys, strict=True)
    ]


def stratified(order: NDArray[np.int64], strata: NDArray[np.int64]) -> NDArray[np.int64]:
    """Interleaves the strata, so that any stretch has its share of each. Each keeps its order."""
    grouped = np.argsort(strata[order], kind="stable")  # places in `order`, a stratum at a time
    own, counts = strata[order[grouped]], np.bincount(strata)
    starts, sizes = (counts.cumsum() - counts)[own], counts[own]
    within = np.arange(len(own)) - starts
    # Each starts where chance put its first, or all the rare ones would meet in the middle.
    offsets = grouped[starts] * sizes / len(own) % 1
    return order[grouped[np.argsort((within + offsets) / sizes, kind="stable")]]


@dataclass(frozen=True, kw_only=True)
class TextTask(Task):
    """What the three kinds of label share."""

    files: FileRules = TABLES

    head = "classifier"
    pipeline_tag = "text-classification"
    auxiliary_head = True
    problem_type: ClassVar[str] = ""

    def settle(self, data: Labelled, settings: FinetuneSettings, say: Say) -> Task:
        if self.labels:
            return self
        kind = typed.kind_of_labels(data, settings.plain_classes, settings.scores, say)
        if kind == "scores":
            typed.respell_scores(data, say)
            return Score(files=self.files, labels=("score",))
        if kind == "lists":
            return MultiLabel(files=self.files, labels=typed.respell_classes(data, True, say))
        if not (settings.plain_classes or settings.began_before_0_3):
            typed.set_aside_lone_classes(data, say)
        return replace(self, labels=typed.respell_classes(data, False, say))

    def configure(self, config: ModelConfig, items: Sequence[Item], length: int) -> ModelConfig:
        return replace(config, problem_type=self.problem_type, reads=length)

    def of_model(self, config: ModelConfig) -> Task:
        kind = {REGRESSION: Score, MULTI_LABEL: MultiLabel}.get(config.problem_type)
        return kind(labels=self.labels) if kind else self

    def encode(self, item: Item, encoding: Encoding) -> list[Example]:
        first, *rest = windows(item[:2], encoding, truncate=not encoding.config.reads)
        first = self.with_target(first, item.label, encoding.config)
        return [first, *(replace(window, continues=True) for window in rest)]

    @abstractmethod
    def with_target(self, example: Example, label: str, config: ModelConfig) -> Example: ...

    @torch.no_grad()
    def logits(
        self, model: Inference, texts: Sequence[Texts], lang: str | None
    ) -> tuple[Tensor, list[int]]:
        """Returns the mean logits of each text's windows, [texts, labels], and their number."""
        config, head = model.model.config, model.model.get_submodule(self.head)
        encoding = Encoding.of(model, lang, config.reads)
        cut = [windows(each, encoding) for each in texts]
        counts = torch.tensor(list(map(len, cut)), dtype=torch.long)
        owners, logits = torch.repeat_interleave(counts), torch.zeros(len(texts), len(self.labels))
        batches = model.states([*chain(*cut)], [config.layers], firsts_only=not config.mean_pooling)
        for rows, packing, (states,) in batches:
            logits.index_add_(0, owners[rows], head(states, packing, len(rows)).cpu())
        return logits / counts[:, None], counts.tolist()

    @abstractmethod
    def activation(self, logits: Tensor, config: ModelConfig) -> Tensor: ...

    def predict(
        self, model: Inference, texts: Sequence[Texts], lang: str | None
    ) -> list[Prediction]:
        logits, counts = self.logits(model, texts, lang)
        outputs = self.activation(logits, model.model.config)
        return [
            self.decode(output) | ({"windows": count} if count > 1 else {})
            for output, count in zip(outputs.tolist(), counts, strict=True)
        ]

    @abstractmethod
    def decode(self, output: list[float]) -> Prediction: ...

    def usage(self, config: ModelConfig, tokenizer: Tokenizer) -> str:
        return USAGE


class Classify(TextTask):
    """One class for each text."""

    fields = "label", "probability"
    measure_name = "accuracy"
    one_class = True

    def arrange(
        self, order: NDArray[np.int64], pool: Sequence[Drawn], settings: FinetuneSettings
    ) -> NDArray[np.int64]:
        if settings.even_batches:
            labels = [item.label for _, item in pool]
            both = [f"{language} {item.label}" for language, item in pool]
            for strata in (both, labels):
                order = stratified(order, np.unique(strata, return_inverse=True)[1])
        return order

    def with_target(self, example: Example, label: str, config: ModelConfig) -> Example:
        return replace(example, label=self.labels.index(label))

    def activation(self, logits: Tensor, config: ModelConfig) -> Tensor:
        return logits.softmax(1)

    def decode(self, output: list[float]) -> Prediction:
        return {"label": self.labels[np.argmax(output)], "probability": round(max(output), 4)}

    def measure(self, gold: Sequence[str], predicted: Sequence[str], lang: str) -> Measured:
        measured = f1_of_sets(gold, predicted, lambda label: {(label,)})
        if len(self.labels) <= MOST_CONFUSED:
            seen = Counter(zip(gold, predicted, strict=True))
            measured.others["confusion"] = {
                truth: {guess: seen[truth, guess] for guess in self.labels} for truth in self.labels
            }
        return measured

    def count_classes(self, labels: Sequence[str]) -> Counter[str]:
        return Counter(labels)

    def question_id(self, item: Item) -> object:
        is_from_squad = self.files.follows_squad and ":" in item.id
        return item.id if is_from_squad else None


class MultiLabel(TextTask):
    """Any number of classes for each text. A label joins them with semicolons."""

    fields = "labels", "probabilities"
    measure_name = "micro-F1"
    problem_type = MULTI_LABEL

    def with_target(self, example: Example, label: str, config: ModelConfig) -> Example:
        own = typed.classes_in(label)
        return replace(example, label=0, values=[name in own for name in self.labels])

    def activation(self, logits: Tensor, config: ModelConfig) -> Tensor:
        return logits.sigmoid()

    def decode(self, output: list[float]) -> Prediction:
        chosen = {name: round(p, 4) for name, p in zip(self.labels, output, strict=True) if p > 0.5}
        return {"labels": list(chosen), "probabilities": list(chosen.values())}

    def predict_labels(
        self, model: Inference, items: Sequence[Item], lang: str
    ) -> list[tuple[str, float]]:
        found = self.predict(model, [item[:2] for item in items], lang)
        return [(";".join(each["labels"]), min(each["probabilities"], default=1)) for each in found]

    def measure(self, gold: Sequence[str], predicted: Sequence[str], lang: str) -> Measured:
        return f1_of_sets(gold, predicted, lambda label: {(c,) for c in typed.classes_in(label)})

    def chance_loss(self, items: Sequence[Item]) -> float:
        counts = Counter(name for item in items for name in typed.classes_in(item.label))
        shares = [count / len(items) for count in counts.values()]
        return sum(entropy([share, 1 - share]) for share in shares) / len(self.labels)


class Score(TextTask):
    """A number for each text, which is learnt standardised."""

    fields = ("score",)
    measure_name = "Pearson's r"
    lowest_score = -100
    problem_type = REGRESSION

    def configure(self, config: ModelConfig, items: Sequence[Item], length: int) -> ModelConfig:
        scores = [float(item.label) for item in items]
        scale = fmean(scores), pstdev(scores) or 1
        return replace(super().configure(config, items, length), scale=scale)

    def with_target(self, example: Example, label: str, config: ModelConfig) -> Example:
        mean, deviation = config.scale
        return replace(example, label=0, values=[(float(label) - mean) / deviation])

    def activation(self, logits: Tensor, config: ModelConfig) -> Tensor:
        mean, deviation = config.scale
        return logits.sigmoid() if config.sigmoid else mean + deviation * logits

    def decode(self, output: list[float]) -> Prediction:
        return {"score": round(output[0], 4)}

    def measure(self, gold: Sequence[str], predicted: Sequence[str], lang: str) -> Measured:
        return correlation(np.array(gold, float), np.array(predicted, float))

    def chance_loss(self, items: Sequence[Item]) -> float:
        return 1


# The paper's two benchmarks. The numbers are the labels of the Hugging Face data sets, a dash means
# that the annotators did not agree, and `contradictory` is XNLI-MT's spelling.
NLI = "entailment", "neutral", "contradiction"
_NLI_SPELLINGS = dict(zip([*NLI, "0", "1", "2"], NLI * 2, strict=True))
_NLI_SPELLINGS |= {"contradictory": "contradiction", "-": "", "-1": ""}
XNLI = Classify(
    files=FileRules(
        partial(read_examples, spellings=_NLI_SPELLINGS),
        "multinli.train.en.tsv",
        needs_split=True,
        follows_xnli_mt=True,
    ),
    labels=NLI,
    is_benchmark=True,
    averages_source=True,
)
XQA = Classify(
    files=FileRules(
        partial(read_examples, spellings={"0": "0", "1": "1", "false": "0", "true": "1"}),
        "train.en.json",
        needs_split=True,
        follows_squad=True,
    ),
    labels=("0", "1"),
    is_benchmark=True,
)
