"""The sets of examples that a folder of labelled files holds, by split and language."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from unicoder.trainer.formats.items import Item


class Key(NamedTuple):
    """Which set of examples a file adds to."""

    split: str
    language: str
    translated_from: str | None = None  # for dev and test data

    def __str__(self) -> str:
        return f"{self.split} in {self.language}" + (
            f" from {self.translated_from}" if self.translated_from else ""
        )


@dataclass
class Labelled:
    """The sets of examples that a folder holds."""

    folder: Path
    sets: dict[Key, list[Item]] = field(default_factory=dict)
    files: dict[Key, list[Path]] = field(default_factory=dict)
    translations: set[str] = field(default_factory=set)  # training sets that are named as such
    labels: tuple[str, ...] = ()
    _seen: dict[tuple[Key, int], Path] = field(default_factory=dict)
    unlabelled: dict[Key, list[Item]] = field(default_factory=dict)  # predicted, and not scored
    task: str = ""  # as `ModelConfig` has it

    def languages(self, split: str) -> list[str]:
        return sorted(key.language for key in self.sets if key == Key(split, key.language))

    def add(self, key: Key, items: list[Item], path: Path) -> bool:
        """Adds examples to their set. False if an earlier file has given the same ones."""
        if self._seen.setdefault((key, _likeness(items)), path) != path:
            return False
        earlier = (self.sets if items[0].label else self.unlabelled).setdefault(key, [])
        earlier += list(_numbered_on(items, earlier))
        if items[0].label:
            self.files.setdefault(key, []).append(path)
        return True


def _likeness(items: list[Item]) -> int:
    """A hash that is the same for a set's TSV and JSONL forms, tokenised or not."""
    return hash((re.sub(r"\W", "", items[0].first.lower()), *(item.label for item in items)))


def _numbered_on(items: list[Item], earlier: list[Item]) -> Iterable[Item]:
    """Numbers and groups a set's later file as if it went on from the `earlier` ones."""
    rows = earlier[-1].row if earlier else 0
    groups = {item.first: item.group for item in earlier}
    for item in items:
        name = str(item.row + rows) if item.id == str(item.row) else item.id
        group = str(int(item.group) + rows) if item.group.isdecimal() else item.group
        yield item._replace(id=name, row=item.row + rows, group=groups.get(item.first, group))
