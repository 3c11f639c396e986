"""The sets of examples that a folder of labelled files holds, by split and language."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from unicoder.errors import UserError
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.listing import Reading
from unicoder.trainer.formats.naming import Named
from unicoder.trainer.formats.text import File, Hints
from unicoder.trainer.formats.words import Locate


@dataclass(frozen=True)
class Request:
    """What the user and the model say about how to read labelled files."""

    source: str = "en"  # the language of a file whose path gives none
    known: Collection[str] = ()  # languages whose spelling is to be kept
    languages: Mapping[str, str] = field(default_factory=dict)  # by part of a file's path
    hints: Hints = field(default_factory=Hints)
    columns: Sequence[str] = ()
    tag_names: Sequence[str] = ()  # of tags that are written as numbers
    plain_classes: bool = False
    locate: Locate = lambda text: []


@dataclass
class Contents:
    """One file's examples, by the language and the split that its records give, if they do."""

    reading: Reading
    parts: dict[tuple[str | None, str], list[Item]] = field(
        default_factory=lambda: defaultdict(list)
    )
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    label_column: str = ""
    to_translate: tuple[str, Sequence[str]] = ("", ())  # `translate`'s output suffix and columns
    documents: list[str] = field(default_factory=list)  # to search among, besides the examples'


@dataclass(frozen=True)
class FileRules:
    """How one kind of labelled data is found and read."""

    read: Callable[[File, Named, Request], Contents]
    example: str  # the usual name of a training file, for a message
    suffixes: tuple[str, ...] = ()  # besides those of tables and text
    companions: tuple[str, ...] = ()  # names of files that are read as part of another
    needs_split: bool = False  # whether a file whose name gives no split is never training data
    follows_squad: bool = (
        False  # if so, such a file is test data, and dev data may stand in for that
    )
    follows_xnli_mt: bool = False  # if so, a test file's rows may name the language translated from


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
    unlabelled: dict[Key, list[Item]] = field(default_factory=dict)  # predicted, and not scored
    label_columns: set[str] = field(default_factory=set)
    to_translate: dict[Path, tuple[str, Sequence[str]]] = field(default_factory=dict)
    documents: dict[str, dict[str, None]] = field(default_factory=dict)  # a set for each language
    _seen: dict[tuple[Key, int], Path] = field(default_factory=dict)

    def languages(self, split: str) -> list[str]:
        return sorted(key.language for key in self.sets if key == Key(split, key.language))

    def training_labels(self) -> Counter[str]:
        sets = (items for key, items in self.sets.items() if key.split == "train")
        return Counter(item.label for items in sets for item in items)

    def respell(self, spelt: Callable[[str], str | None], fault: str = "") -> None:
        """Replaces every label by its one spelling. A label that has none is an error."""
        for key, items in self.sets.items():
            for place, item in enumerate(items):
                if (label := spelt(item.label)) is None:
                    raise UserError(
                        f"{self.files[key][0]}, example {item.row}: {fault} "
                        f"{item.label[:40]!r}; correct it"
                    )
                items[place] = item._replace(label=label)

    def add(self, key: Key, items: list[Item], path: Path) -> bool:
        """Adds examples to their set. False if an earlier file has given the same ones."""
        if self._seen.setdefault((key, _digest(items)), path) != path:
            return False
        earlier = (self.sets if items[0].label else self.unlabelled).setdefault(key, [])
        earlier += list(_numbered_on(items, earlier))
        if items[0].label:
            self.files.setdefault(key, []).append(path)
        return True


def _digest(items: list[Item]) -> int:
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
