"""A folder of labelled files: which is for training, dev or test, and in what language."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from unicoder.errors import UserError
from unicoder.trainer.base.files import files_under
from unicoder.trainer.base.languages import canonical, is_language, named_language
from unicoder.trainer.formats.items import Item, TaskName
from unicoder.trainer.formats.labelled import NLI, read_items
from unicoder.trainer.formats.squad import is_squad
from unicoder.trainer.formats.text import opening, plain_name

SPLITS = {"train": "train", "training": "train", "dev": "dev", "valid": "dev", "val": "dev",
          "validation": "dev", "test": "test", "testing": "test"}  # fmt: skip
SUFFIXES = "tsv", "csv", "jsonl", "json", "parquet", "txt", *SPLITS
MAX_LABELS = 10_000
_SPLIT = "|".join(SPLITS)
_WORDS = "am", "an", "as", "be", "is", "my", "no", "or", "so", "to"  # more often than languages


class Key(NamedTuple):
    split: str
    language: str
    translated_from: str | None = None  # for dev and test data

    def __str__(self) -> str:
        return f"{self.split} in {self.language}" + (
            f" from {self.translated_from}" if self.translated_from else ""
        )


class Named(NamedTuple):
    """What a file's path says of it."""

    split: str | None = None
    language: str | None = None
    translated_from: str | None = None


@dataclass
class Labelled:
    folder: Path
    sets: dict[Key, list[Item]] = field(default_factory=dict)
    files: dict[Key, list[Path]] = field(default_factory=dict)
    translations: set[str] = field(default_factory=set)  # training sets that are named as such
    labels: tuple[str, ...] = ()
    _seen: dict[tuple[Key, int], Path] = field(default_factory=dict)

    def languages(self, split: str) -> list[str]:
        return sorted(key.language for key in self.sets if key == Key(split, key.language))

    def add(self, key: Key, items: list[Item], path: Path) -> bool:
        """False if an earlier file has given the same examples."""
        if self._seen.setdefault((key, _likeness(items)), path) != path:
            return False
        earlier = self.sets.setdefault(key, [])
        earlier += list(_numbered_on(items, earlier))
        self.files.setdefault(key, []).append(path)
        return True


def read_folder(
    data: Path,
    task: TaskName,
    source: str,
    known: Collection[str],
    columns: list[str],
    say: Callable[[str], None],
    out: Path | None = None,
) -> Labelled:
    """A file of no language is in `source`. Names may give any of the `known`, however spelt."""
    if not data.exists():
        raise UserError(f"--data {data} does not exist; give a folder of labelled files")
    found = Labelled(data if data.is_dir() else data.parent)
    paths = files_under(data, (out.resolve(),) if out else ()) if data.is_dir() else [data]
    names = {path: _named(path.relative_to(found.folder), known) for path in paths}
    divided = any(named.split == "train" for named in names.values())
    for path, named in names.items():
        if data.is_dir() and (reason := _why_not(path, named, task, divided)):
            say(f"not used, as {reason}: {path}")
            continue
        skipped, counts = Counter[str](), []
        parts = read_items(path, task, named.language or source, columns, skipped)
        usual = "test" if task == "xqa" and data.is_dir() else "train"
        for (language, split), items in parts.items():
            if split and split not in SPLITS:
                raise UserError(f"{path}: the split {split!r} is not train, dev or test")
            own = Named(SPLITS.get(split), language)
            key = _key(named, own, Key(usual, source), task == "xnli" and len(parts) > 1)
            if not key:
                skipped["not of the split or the translation that its name gives"] += len(items)
            elif found.add(key, items, path):
                counts.append(f"{len(items):,} {key}")
            else:
                skipped["the same as in an earlier file"] += len(items)
        if named.split == "train" and named.translated_from and named.language:
            found.translations.add(named.language)
        say(f"{path}: {', '.join(counts) or 'no examples'}")
        for reason, count in skipped.items():
            say(f"skipped {count:,} in {path}: {reason}")
    if not found.languages("train"):
        example = {"xnli": "multinli.train.en.tsv", "xqa": "train.en.json"}.get(task, "train.csv")
        raise UserError(f"{data} has no training data; expected a file such as {example}")
    found.labels = labels = NLI if task == "xnli" else _unify_labels(found.sets, found.files)
    say(f"{len(labels):,} labels: {', '.join(labels[:20])}{', …' if labels[20:] else ''}")
    return found


def _key(named: Named, own: Named, usual: Key, is_xnli_mt: bool) -> Key | None:
    """From what the file's name says, and its rows' `own` columns. None if they disagree."""
    if named.split and own.split and own.split != named.split:
        return None
    split = own.split or named.split or usual.split
    language, origin = own.language or named.language or usual.language, named.translated_from
    if is_xnli_mt and named.language and own.language and split != "train":
        # xnli.test.en.tsv is all in English, and its rows name the language translated from.
        return None if own.language == named.language else Key(split, named.language, own.language)
    if origin and named.language:
        return Key(split, named.language, None if split == "train" else origin)
    return Key(split, language)


def _why_not(path: Path, named: Named, task: TaskName, divided: bool) -> str | None:
    """`divided` is whether some file is named for training."""
    name = plain_name(path).lower()
    if name.endswith((".xlsx", ".xls", ".ods")):
        return "it is a workbook (save it as CSV, in UTF-8)"
    if name.rpartition(".")[2] not in SUFFIXES or name.startswith("readme"):
        return "it is not TSV, CSV, JSON or parquet"
    if (mlqa := re.search(r"context-(\w+)-question-(\w+)", name)) and mlqa[1] != mlqa[2]:
        return "its questions and passages differ in language"
    if named.split or (task == "xqa" and is_squad(opening(path))):
        return None
    if divided or task != "classify" or name.endswith(".txt"):
        return "its name says neither train, dev nor test"
    return None


def _named(path: Path, known: Collection[str]) -> Named:
    """The file's own name wins over its folders'."""
    split = language = origin = None
    for part in (*path.parts[:-1], plain_name(path)):
        words = re.split(r"[\W_]+", part.lower())
        split = next((SPLITS[word] for word in reversed(words) if word in SPLITS), split)
        if mlqa := re.search(r"context-(\w\w)-question", part):
            language, origin = ("en", mlqa[1]) if "translate-test" in part else (mlqa[1], None)
            continue
        for piece in part.split("."):
            # Beside the split, as in reviews_fr_train and test_fr-to-en, or a piece by itself.
            before, *after = re.split(rf"(?:^|[-_])(?:{_SPLIT})(?:$|[-_])", piece, flags=re.I)
            for text in [re.split("[-_]", before)[-1], before, *after] if after else [piece]:
                tags = [_language(tag, known) for tag in re.split("-to-", text, flags=re.I)]
                if all(tags) and not (after and text.lower() in _WORDS and text not in known):
                    origin, language = [None, *tags][-2:]
    return Named(split, language, origin)


def _language(text: str, known: Collection[str]) -> str | None:
    if is_language(text, known):
        return canonical(text)
    return named_language(text) if text.lower() not in SUFFIXES else None


def _likeness(items: list[Item]) -> int:
    """The same for a set's TSV and JSONL forms, tokenised or not."""
    return hash((re.sub(r"\W", "", items[0].first.lower()), *(item.label for item in items)))


def _numbered_on(items: list[Item], earlier: list[Item]) -> Iterable[Item]:
    """So that a set in several files is numbered and grouped as if it were in one."""
    rows = earlier[-1].row if earlier else 0
    groups = {item.first: item.group for item in earlier}
    for item in items:
        name = str(item.row + rows) if item.id == str(item.row) else item.id
        group = str(int(item.group) + rows) if item.group.isdecimal() else item.group
        yield item._replace(id=name, row=item.row + rows, group=groups.get(item.first, group))


@cache
def _folded(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")


def _unify_labels(sets: dict[Key, list[Item]], files: dict[Key, list[Path]]) -> tuple[str, ...]:
    """Those that differ in letter case or a full stop are one, spelt as it most often is."""
    counts = Counter(item.label for key in sets if key.split == "train" for item in sets[key])
    spelling = {_folded(label): label for label, _ in reversed(counts.most_common())}
    if not 2 <= len(spelling) <= MAX_LABELS:
        raise UserError(
            f"the training data has {len(spelling):,} label(s), such as {min(counts)[:40]!r}, and "
            f"needs 2 to {MAX_LABELS:,}; if that is the wrong column, use --columns"
        )
    for key, items in sets.items():
        for place, item in enumerate(items):
            if (label := spelling.get(_folded(item.label))) is None:
                raise UserError(
                    f"{files[key][0]}, example {item.row}: no training example has the label "
                    f"{item.label[:40]!r}; correct it, or add some"
                )
            if label != item.label:
                items[place] = item._replace(label=label)
    return tuple(
        sorted(spelling.values(), key=lambda label: (len(label) * label.isdecimal(), label))
    )
