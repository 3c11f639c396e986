"""Makes classes, lists of classes or scores of labels as people type them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection
from functools import cache

from unicoder.errors import UserError
from unicoder.trainer.formats.labelled_sets import Labelled
from unicoder.trainer.formats.tables import cell_text

MAX_LABELS = 10_000
# What spreadsheets, pandas and databases write for no value. `None` and `NA` may be classes.
_MISSING = re.compile(r"#(n/?a|nv|[a-z/0]+[!?])|n/a|nan|null|<na>|\\n", re.IGNORECASE)
_WHOLE = re.compile(r"(-?\d+)(\.0+|,00?)?([eE]\+0+)?")  # as spreadsheets write integers
_NUMBER = re.compile(r"[-+]?(\d*[.,])?\d+(e[-+]?\d+)?", re.IGNORECASE)
_MOST_GRADES = 12  # such as half stars, which are classes although they are fractions
_CLASS_COLUMN = re.compile("class|categor|code|intent|topic")
Say = Callable[[str], None]


def label_in(value: object) -> str:
    """Returns the label that a cell holds, or an empty string if it holds none."""
    if isinstance(value, list):
        return f"[{';'.join(map(cell_text, value))}]"
    label = cell_text(value)
    if whole := _WHOLE.fullmatch(unicodedata.normalize("NFKC", label)):
        return whole[1]
    return "" if _MISSING.fullmatch(label) else label


def kind_of_labels(data: Labelled, plain_classes: bool, scores: bool, say: Say) -> str:
    """Returns `classes`, `scores` or `lists`. Either of the two flags decides it."""
    counts = data.training_labels()
    if plain_classes or scores:
        return "scores" if scores else "classes"
    if shown := _a_score(counts):
        if _may_be_codes(counts) or any(map(_CLASS_COLUMN.search, data.label_columns)):
            raise UserError(
                f"the labels in {data.folder}, such as {shown!r}, may be the codes of classes or "
                "scores on a scale; give --plain-classes or --scores"
            )
        kind, meaning = "scores", "scores, and are learnt as numbers"
    elif shown := _a_list(counts):
        kind, meaning = "lists", "lists of classes"
    else:
        return "classes"
    remedy = "if not, check --columns, or give --plain-classes"
    say(f"the labels are {meaning}, as {shown[:40]!r} shows; {remedy}")
    return kind


def _a_score(counts: Counter[str]) -> str | None:
    """Returns one of the labels, if they are points on a scale and too many to be its grades."""
    numbers = [label for label in counts if _NUMBER.fullmatch(label)]
    fraction = next((label for label in numbers if re.search("[.,]", label)), None)
    halves = all(re.fullmatch(r"[-+]?\d+([.,]50*)?", label) for label in numbers)
    are_many = len(numbers) > _MOST_GRADES or (not halves and 3 * len(numbers) > counts.total())
    return fraction if are_many and len(numbers) >= 0.9 * len(counts) else None


def _may_be_codes(labels: Collection[str]) -> bool:
    """Whether they count sections and their parts from 1, as 1.1, 1.2 and 2.1 do."""
    parts = {label.partition(".")[2] for label in labels}
    return parts == {str(number) for number in range(1, len(parts) + 1)}


def _a_list(labels: Collection[str]) -> str | None:
    """Returns a label that joins several, if one does. `Arts, culture` is a class of its own."""
    if "[]" in labels or all(re.fullmatch(r"\[.*\]", label) for label in labels):
        return next(label for label in labels if label.startswith("["))
    separator = _separator_of(labels)
    parts = {label: set(classes_in(label, separator)) for label in labels}
    uses = Counter(part for own in parts.values() for part in own)
    for label, own in parts.items():
        is_shared = [uses[part] > 1 for part in own]
        is_packed = re.search(r"\w;\w|^\[.*\]$", label)
        if len(own) > 1 and not _NUMBER.fullmatch(label) and (all(is_shared) or is_packed):
            return label
    return None


def _separator_of(labels: Collection[str]) -> str:
    """Returns what parts the classes of these lists. Beside another sign, a comma does not."""
    return next((sign for sign in ";|" if any(sign in label for label in labels)), ",")


def classes_in(label: str, separator: str = ";") -> list[str]:
    """Returns the classes in a label that lists several."""
    return list(filter(None, (part.strip(" '\"[]()") for part in label.split(separator))))


def respell_scores(data: Labelled, say: Say) -> None:
    """Writes each score as Python does, and sets aside a last row that is the others' sum."""

    def spelt(label: str) -> str | None:
        score = float(label.replace(",", ".")) if _NUMBER.fullmatch(label) else math.nan
        return repr(score) if math.isfinite(score) else None

    data.respell(spelt, "the other labels are numbers, but not")
    for key, items in data.sets.items():
        *others, last = (float(item.label) for item in items)
        if (
            others[9:]
            and abs(last) > 2 * max(map(abs, others))
            and math.isclose(last, sum(others), rel_tol=0.01)
        ):
            say(f"skipped 1 in {data.files[key][-1]}: its last score is the sum of the others")
            items.pop()


def set_aside_lone_classes(data: Labelled, say: Say) -> None:
    """Drops each class that has one training example and no other, as a last row `Total,…` has."""
    counts = Counter[str]()  # each class's most examples in any one language
    tested = set[str]()
    for key, items in data.sets.items():
        if key.split == "train":
            counts |= Counter(_folded(item.label) for item in items)
        else:
            tested.update(_folded(item.label) for item in items[:-1])
    real = tested | {label for label, count in counts.items() if count > 1}
    if not len(real & counts.keys()) >= 2 or 2 * len(counts.keys() - real) > counts.total():
        return  # too little data to tell, or the wrong column
    for key, items in data.sets.items():
        lone = [item for item in items if _folded(item.label) not in real]
        if lone and len(lone) < len(items):
            items[:] = [item for item in items if _folded(item.label) in real]
            say(
                f"skipped {len(lone):,} in {data.files[key][0]}: the only example of its class, "
                f"as of {lone[0].label[:40]!r}; --plain-classes keeps them"
            )


def respell_classes(data: Labelled, are_lists: bool, say: Say) -> tuple[str, ...]:
    """Gives each class its commonest spelling in the training data, and returns the classes."""
    labels = data.training_labels()
    separator = _separator_of(labels)

    def classes(label: str) -> list[str]:
        return classes_in(label, separator) if are_lists else [label]

    counts = Counter(name for label in labels.elements() for name in classes(label))
    spelling = {_folded(name): name for name, _ in reversed(counts.most_common())}
    if not 2 <= len(spelling) <= MAX_LABELS:
        raise UserError(
            f"the training data in {data.folder} has {len(spelling):,} label(s), such as "
            f"{min(labels)[:40]!r}, and needs 2 to {MAX_LABELS:,}; if that is the wrong column, "
            "name the right one with --columns"
        )

    def spelt(label: str) -> str | None:
        own = {spelling.get(_folded(name), "") for name in classes(label)}
        return None if "" in own else ";".join(sorted(own)) or ";"

    data.respell(spelt, "no training example has the label")
    words = [name for name in spelling.values() if not _NUMBER.fullmatch(name)]
    if len(words) == 1 and len(spelling) > 2:
        say(f"warning: the other labels are numbers, and {words[0][:40]!r} is not; is it mistyped?")
    return tuple(sorted(spelling.values(), key=lambda name: (len(name) * name.isdecimal(), name)))


@cache
def _folded(label: str) -> str:
    """Is the same for labels that differ only in letter case, Unicode form or a full stop."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")
