"""From a labelled item to the model's examples, and from its outputs back to a label."""

import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean, pstdev

from unicoder.model.config import ModelConfig
from unicoder.trainer.data.example import Example
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labels import classes_in
from unicoder.trainer.formats.tag_schemes import marks_entities
from unicoder.trainer.inference import answerer, tagger
from unicoder.trainer.inference.classifier import to_example
from unicoder.trainer.inference.predictor import Predictor
from unicoder.trainer.tokenizer import Tokenizer


def fitted(config: ModelConfig, items: Sequence[Item]) -> ModelConfig:
    """Adds what a model must remember of its training labels."""
    scores = [float(item.label) for item in items] if config.task == "scores" else [0.0]
    unanswerable = config.task == "qa" and any(item.label == "[]" for item in items)
    return replace(config, scale=(fmean(scores), pstdev(scores) or 1), unanswerable=unanswerable)


def examples_of(
    item: Item, language: str, config: ModelConfig, tokenizer: Tokenizer, length: int
) -> list[Example]:
    """A classifier's text is cut to `length`, and the other tasks' are read in windows of it."""
    where = language, config.languages.index(language), length
    if config.task == "tag":
        # A tag of the dev data that training lacks counts as the first, which is as wrong.
        tags = [config.labels.index(t) if t in config.labels else 0 for t in item.label.split()]
        # Teaching every piece helps parts of speech to transfer, but harms entities.
        every_piece = not marks_entities(config.labels)
        return tagger.windows(tokenizer, item.first.split("\t"), *where, tags, every_piece)
    if config.task == "qa":
        answer = next(((at, at + len(text)) for at, text in json.loads(item.label)), None)
        return [each.example for each in answerer.windows(tokenizer, item[:2], *where, answer)]
    if not config.task:
        return [to_example(tokenizer, item[:2], *where, config.labels.index(item.label))]
    if config.task == "scores":
        values = [(float(item.label) - config.scale[0]) / config.scale[1]]
    else:
        own = classes_in(item.label)
        values = [label in own for label in config.labels]
    return [replace(to_example(tokenizer, item[:2], *where, 0), values=values)]


def predicted(
    predictor: Predictor, items: Sequence[Item], language: str
) -> list[tuple[str, float]]:
    """Returns each prediction as a label is written, and its probability."""
    task = predictor.model.config.task
    if task == "tag":
        found = predictor.tag_words([item.first.split("\t") for item in items], language)
        return [(" ".join(tag for tag, _ in own), min(p for _, p in own)) for own in found]
    made = predictor.predictions([item[:2] for item in items], language)
    if task == "multilabel":
        return [(";".join(each["labels"]), min(each["probabilities"], default=1)) for each in made]
    name = {"qa": "answer", "scores": "score"}.get(task, "label")
    return [(str(each[name]), each.get("probability", 1)) for each in made]


def loss_of_guessing(config: ModelConfig, items: Sequence[Item]) -> float:
    """Returns the loss of a model that ignores the text, and knows only how common labels are."""
    if config.task in ("scores", "qa"):
        return 1 if config.task == "scores" else math.log(50)  # among the tokens of a short passage
    ways: dict[str, Callable[[str], list[str]]] = {"tag": str.split, "multilabel": classes_in}
    parts = ways.get(config.task, lambda label: [label])
    counts = Counter(part for item in items for part in parts(item.label))
    if config.task == "multilabel":
        shares = [count / len(items) for count in counts.values()]
        return sum(map(_surprise, [*shares, *(1 - p for p in shares)])) / len(config.labels)
    return sum(_surprise(count / counts.total()) for count in counts.values())


def _surprise(share: float) -> float:
    return -share * math.log(share) if share else 0
