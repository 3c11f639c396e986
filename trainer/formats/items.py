"""A labelled example, and samples of a set of them."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

ALIGNED = 0.98  # the share of common rows whose labels agree, if one set translates another


class Item(NamedTuple):
    """One text, or a pair, with its label. What a label's string holds is up to the task."""

    first: str
    second: str  # empty for a single text
    label: str
    id: str  # from its file, or else its row
    row: int  # among its file's records in its language, from 1
    group: str  # of those that share a premise or passage: the first one's row, or question id


def shuffled(items: Iterable[Item]) -> list[Item]:
    """Orders whole groups alike for every seed and language, so that any start is a sample."""
    return sorted(items, key=lambda item: hashlib.blake2b(item.group.encode()).digest()[:8])


def originals(
    translated: Sequence[Item], source: Sequence[Item], same_labels: bool = True
) -> list[Item | None] | None:
    """Finds each item's original, by id or else by row. None if the labels rule that out.

    Tags and answers lie within their text, so their translations have not the `same_labels`.
    """
    # Where both have ids of their own, rows cannot overrule them.
    for key in ("id",) if _named(source) and _named(translated) else ("id", "row"):
        known = dict(zip(_keys(source, key), source, strict=True))
        found = list(map(known.get, _keys(translated, key)))
        agree = [a.label == b.label for a, b in zip(translated, found, strict=True) if b]
        if agree and (not same_labels or sum(agree) >= ALIGNED * len(agree)):
            return found
    return None


def _keys(items: Sequence[Item], field: str) -> Iterator[tuple[object, int]]:
    """Yields each item's id or row with how often that has come, as an id may be repeated."""
    seen = Counter[object]()
    for value in map(attrgetter(field), items):
        seen[value] += 1
        yield value, seen[value]


def _named(items: Sequence[Item]) -> bool:
    return any(item.id != str(item.row) for item in items)


def fingerprint(items: Iterable[Item]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(f"{item.first}\t{item.second}\t{item.label}\n".encode())
    return digest.hexdigest()[:16]
