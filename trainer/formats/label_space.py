"""Settling what a model is to predict, from the labels of its training data."""

from collections import Counter
from collections.abc import Callable

from unicoder.errors import UserError
from unicoder.trainer.formats.items import TaskName
from unicoder.trainer.formats.labelled_sets import Labelled
from unicoder.trainer.formats.labels import (
    NLI,
    classes_among,
    classes_in,
    folded,
    score_in,
    separator_of,
    task_among,
)
from unicoder.trainer.formats.tag_schemes import marks_entities

MEANINGS = {"scores": "scores, and are learnt as numbers", "multilabel": "lists of classes"}


def settle_labels(
    found: Labelled, task: TaskName, plain_classes: bool, say: Callable[[str], None]
) -> None:
    """Sets the `task` and the `labels` of `found`, and gives each label one spelling."""
    training = [key for key in found.sets if key.split == "train"]
    counts = Counter(item.label for key in training for item in found.sets[key])
    if task == "classify" and not plain_classes:
        found.task, shown = task_among(counts)
        if found.task:
            say(
                f"the labels are {MEANINGS[found.task]}, as {shown[:40]!r} shows; "
                "if not, check --columns, or give --plain-classes"
            )
    if task == "xnli":
        found.labels = NLI
    elif task == "qa":
        found.task, found.labels = task, ("start", "end")
    elif task == "tag":
        found.task, found.labels = task, _tags(found, counts, say)
    elif found.task == "scores":
        _respell(found, _as_score, "the other labels are numbers, but not")
        found.labels = ("score",)
    else:
        found.labels = _classes(found, counts, found.files[training[0]][0])


def _as_score(label: str) -> str | None:
    return None if (score := score_in(label)) is None else repr(score)


def _classes(found: Labelled, counts: Counter[str], where: object) -> tuple[str, ...]:
    separator = separator_of(counts)

    def parts(label: str) -> list[str]:
        return classes_in(label, separator) if found.task else [label]

    each = Counter(part for label, count in counts.items() for part in parts(label) * count)
    spelling = classes_among(each, where)

    def spelt(label: str) -> str | None:
        own = {spelling.get(folded(part), "") for part in parts(label)}
        return None if "" in own else ";".join(sorted(own)) or ";"

    _respell(found, spelt, "no training example has the label")
    return tuple(
        sorted(spelling.values(), key=lambda label: (len(label) * label.isdecimal(), label))
    )


def _tags(found: Labelled, counts: Counter[str], say: Callable[[str], None]) -> tuple[str, ...]:
    """Returns the training tags, and checks the dev and test data against them."""
    tags = Counter(tag for label in counts for tag in label.split())
    if has_entities := marks_entities(tags):
        kinds = {tag[1:].casefold(): tag[1:] for tag, _ in reversed(tags.most_common())}

        def spelt(label: str) -> str:
            return " ".join(t[0] + kinds.get(t[1:].casefold(), t[1:]) for t in label.split())

        _respell(found, spelt)
        tags = Counter(map(spelt, tags))
    for key, items in found.sets.items():
        own, file = {tag for item in items for tag in item.label.split()}, found.files[key][0]
        if not (unknown := sorted(own - tags.keys())):
            continue
        if marks_entities(own) != has_entities:
            raise UserError(
                f"{file} has tags like {unknown[0]!r}, and the training data like {min(tags)!r}; "
                "choose the same column of both with --columns, or move the file away"
            )
        say(
            f"warning: {file} has tags that the training data lacks, so they can never be "
            f"predicted: {', '.join(unknown[:10])}"
        )
    return tuple(sorted(tags))


def _respell(found: Labelled, spelt: Callable[[str], str | None], fault: str = "") -> None:
    """Gives each label one spelling in every set."""
    for key, items in found.sets.items():
        for place, item in enumerate(items):
            if (label := spelt(item.label)) is None:
                raise UserError(
                    f"{found.files[key][0]}, example {item.row}: {fault} "
                    f"{item.label[:40]!r}; correct it"
                )
            if label != item.label:
                items[place] = item._replace(label=label)
