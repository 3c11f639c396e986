"""Making one set of classes from labels as people type them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from functools import cache

from unicoder.errors import UserError
from unicoder.trainer.formats.items import TaskName
from unicoder.trainer.formats.tables import cell_text

MAX_LABELS = 10_000
# The numbers are those of the Hugging Face sets, and `contradictory` is XNLI-MT's.
NLI = "entailment", "neutral", "contradiction"
SPELLINGS: dict[TaskName, dict[str, str]] = {
    "xnli": {**{label: label for label in NLI}, **dict(zip("012", NLI, strict=True)),
             "contradictory": NLI[2], "-": "", "-1": ""},
    "xqa": {"0": "0", "1": "1", "false": "0", "true": "1"},
}  # fmt: skip
# What spreadsheets, pandas and databases write for no value. `None` and `NA` may be classes.
_MISSING = re.compile(r"#(n/?a|nv|[a-z/0]+[!?])|n/a|nan|null|<na>|\\n", re.IGNORECASE)
_WHOLE = re.compile(r"(-?\d+)(\.0+|,00?)?([eE]\+0+)?")  # as spreadsheets write integers
_NUMBER = re.compile(r"[-+]?(\d*[.,])?\d+(e[-+]?\d+)?", re.IGNORECASE)
_MOST_GRADES = 12  # such as half stars, which are classes although they are fractions


def label_in(value: object, task: TaskName, place: str) -> str:
    """The label that a cell holds, or an empty string if it holds none."""
    if isinstance(value, list):
        return f"[{';'.join(map(cell_text, value))}]"
    label = cell_text(value)
    if whole := _WHOLE.fullmatch(unicodedata.normalize("NFKC", label)):
        label = whole[1]
    if not label or _MISSING.fullmatch(label):
        return ""
    if task in SPELLINGS and label.lower() not in SPELLINGS[task]:
        known = ", ".join(dict.fromkeys(filter(None, SPELLINGS[task].values())))
        raise UserError(f"{place}: the label {label[:40]!r} is none of {task}'s: {known}")
    return SPELLINGS[task][label.lower()] if task in SPELLINGS else label


@cache
def folded(label: str) -> str:
    """The same for labels that differ only in letter case, Unicode form or a full stop."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")


def task_among(counts: Counter[str]) -> tuple[str, str]:
    """Says whether labels are `scores` or `multilabel`, with one that shows it; or else nothing."""
    if score := _a_score(counts, counts.total()):
        return "scores", score
    if "[]" in counts or all(re.fullmatch(r"\[.*\]", label) for label in counts):
        return "multilabel", next(label for label in counts if label.startswith("["))
    return ("multilabel", several) if (several := _a_list(counts)) else ("", "")


def separator_of(labels: Collection[str]) -> str:
    """What parts the classes of these lists. Where another sign does, a class may hold a comma."""
    return next((sign for sign in ";|" if any(sign in label for label in labels)), ",")


def classes_in(label: str, separator: str = ";") -> list[str]:
    """The classes that a label of several lists."""
    return list(filter(None, (part.strip(" '\"[]()") for part in label.split(separator))))


def score_in(label: str) -> float | None:
    return float(label.replace(",", ".")) if _NUMBER.fullmatch(label) else None


def classes_among(counts: Counter[str], where: object) -> dict[str, str]:
    """Each class's commonest spelling among the training labels, by its `folded` form."""
    spelling = {folded(label): label for label, _ in reversed(counts.most_common())}
    remedy = "if that is the wrong column, name the right one with --columns"
    if not 2 <= len(spelling) <= MAX_LABELS:
        raise UserError(
            f"{where} has {len(spelling):,} label(s), such as {min(counts)[:40]!r}, and "
            f"needs 2 to {MAX_LABELS:,}; {remedy}"
        )
    return spelling


def stray_among(labels: Collection[str]) -> str | None:
    """The one label that is not a number, if all the others are."""
    words = [label for label in labels if not _NUMBER.fullmatch(label)]
    return words[0] if len(words) == 1 and len(labels) > 2 else None


def _a_score(labels: Collection[str], examples: int) -> str | None:
    """One of the labels, if they are points on a scale and too many to be its grades."""
    numbers = [label for label in labels if _NUMBER.fullmatch(label)]
    fraction = next((label for label in numbers if re.search("[.,]", label)), None)
    halves = all(re.fullmatch(r"[-+]?\d+([.,]50*)?", label) for label in numbers)
    are_many = len(numbers) > _MOST_GRADES or (not halves and 3 * len(numbers) > examples)
    return fraction if are_many and len(numbers) >= 0.9 * len(labels) else None


def _a_list(labels: Collection[str]) -> str | None:
    """A label that joins several others, if there is one. `Arts, culture` is a class of its own."""
    separator = separator_of(labels)
    parts = {label: set(classes_in(label, separator)) for label in labels}
    uses = Counter(part for own in parts.values() for part in own)
    for label, own in parts.items():
        is_shared = [uses[part] > 1 for part in own]
        is_packed = re.search(r"\w;\w|^\[.*\]$", label)
        if len(own) > 1 and not _NUMBER.fullmatch(label) and (all(is_shared) or is_packed):
            return label
    return None
