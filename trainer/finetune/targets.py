"""From a labelled item to the model's examples, and from its outputs back to a label."""

import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from statistics import fmean, pstdev

from unicoder.model.config import ModelConfig
from unicoder.trainer.data.example import Example
from unicoder.trainer.data.plan import share_of
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labels import classes_in
from unicoder.trainer.formats.tag_schemes import marks_entities
from unicoder.trainer.inference import answerer, classifier, tagger
from unicoder.trainer.inference.predictor import Predictor
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.tokenizer import Tokenizer


def fitted(config: ModelConfig, items: Sequence[Item]) -> ModelConfig:
    """Adds what a model must remember of its training labels."""
    scores = [float(item.label) for item in items] if config.task == "scores" else [0.0]
    unanswerable = config.task == "qa" and any(item.label == "[]" for item in items)
    scale = fmean(scores), pstdev(scores) or 1
    return replace(config, scale=scale, unanswerable=unanswerable, sigmoid=False)


def examples_of(
    item: Item,
    language: str,
    config: ModelConfig,
    tokenizer: Tokenizer,
    length: int,
    cut: bool = False,
) -> list[Example]:
    """Returns an item's windows of `length` tokens. With `cut`, a classifier has only the first."""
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
    first, *rest = classifier.windows(tokenizer, item[:2], *where, cut)
    if not config.task:
        first = replace(first, label=config.labels.index(item.label))
    elif config.task == "scores":
        value = (float(item.label) - config.scale[0]) / config.scale[1]
        first = replace(first, label=0, values=[value])
    else:
        own = classes_in(item.label)
        first = replace(first, label=0, values=[label in own for label in config.labels])
    return [first, *(replace(window, continues=True) for window in rest)]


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


def predicted_together(
    predictor: Predictor, items: Sequence[Item], language: str, cluster: Cluster
) -> list[tuple[str, float]]:
    """As `predicted`, but each rank computes its share."""
    mine = share_of(len(items), cluster.rank, cluster.size)
    found = cluster.patiently(lambda: predicted(predictor, items[mine.start : mine.stop], language))
    return list(chain.from_iterable(cluster.gather(found)))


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
