"""A folder of labelled files: which is for training, dev or test, and in what language."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from unicoder.errors import UserError
from unicoder.trainer.files import files_under
from unicoder.trainer.finetune.items import Item
from unicoder.trainer.finetune.labelled import NLI, read_items
from unicoder.trainer.finetune.settings import TaskName
from unicoder.trainer.finetune.squad import is_squad
from unicoder.trainer.languages import canonical, is_language
from unicoder.trainer.text import plain_name

SPLITS = {"train": "train", "training": "train", "dev": "dev", "valid": "dev", "val": "dev",
          "validation": "dev", "test": "test", "testing": "test"}  # fmt: skip
SUFFIXES = "tsv", "csv", "jsonl", "json", "parquet", "txt", *SPLITS
MAX_LABELS = 10_000
_SPLIT = "|".join(SPLITS)


class Key(NamedTuple):
    split: str
    language: str
    translated_from: str | None = None  # for dev and test data


@dataclass(frozen=True)
class Labelled:
    folder: Path
    sets: dict[Key, list[Item]]
    files: dict[Key, list[Path]]
    labels: tuple[str, ...]

    def languages(self, split: str) -> list[str]:
        return sorted(key.language for key in self.sets if key == Key(split, key.language))


def read_folder(
    data: Path,
    task: TaskName,
    default_language: str,
    known: Collection[str],
    columns: list[str],
    say: Callable[[str], None],
) -> Labelled:
    """Of languages with longer codes than two letters, names can give only those `known`."""
    if not data.exists():
        raise UserError(f"--data {data} does not exist; give a folder of labelled files")
    folder = data if data.is_dir() else data.parent
    sets: dict[Key, list[Item]] = defaultdict(list)
    files: dict[Key, list[Path]] = defaultdict(list)
    seen: dict[tuple[Key, int], Path] = {}
    repeated: dict[Path, Path] = {}
    for path in files_under(data) if data.is_dir() else [data]:
        parts = [*path.relative_to(folder).parts[:-1], plain_name(path)]
        if data.is_dir() and (reason := _why_not(parts, task, path)):
            say(f"not used, as {reason}: {path}")
            continue
        split, language, origin = _named(parts, known)
        split = split or ("test" if task == "xqa" and data.is_dir() else "train")
        skipped = Counter[str]()
        found = read_items(path, task, language or default_language, columns, skipped)
        for reason, count in skipped.items():
            say(f"skipped {count:,} in {path}: {reason}")
        if not found:
            say(f"not used, as it holds no example: {path}")
        for (own_language, own_split), items in found.items():
            if language and own_language == language and len({own for own, _ in found}) > 1:
                continue  # XNLI-MT's English rows, among those translated into English
            if own_split and own_split not in SPLITS:
                raise UserError(f"{path}: the split {own_split!r} is not train, dev or test")
            key = _key(SPLITS.get(own_split, split), language, origin or own_language)
            key = key._replace(language=key.language or default_language)
            if (twin := seen.setdefault((key, _likeness(items)), path)) == path:
                sets[key] += _numbered_on(items, len(sets[key]) and sets[key][-1].row)
                files[key].append(path)
            else:
                repeated[path] = twin
    for path, twin in repeated.items():
        say(f"not used where it repeats {twin.name}: {path}")
    if not any(key.split == "train" for key in sets):
        example = {"xnli": "multinli.train.en.tsv", "xqa": "train.en.json"}.get(task, "train.csv")
        raise UserError(f"{data} has no training data; expected a file such as {example}")
    labels = NLI if task == "xnli" else _unify_labels(sets, files)
    say(f"{len(labels):,} labels: {', '.join(labels[:20])}" + ", …" * (len(labels) > 20))
    return Labelled(folder, dict(sets), dict(files), labels)


def _why_not(parts: list[str], task: TaskName, path: Path) -> str | None:
    name = parts[-1].lower()
    if name.endswith((".xlsx", ".xls", ".ods")):
        return "it is a workbook (save it as CSV, in UTF-8)"
    if name.rpartition(".")[2] not in SUFFIXES or name.startswith("readme"):
        return "it is not TSV, CSV, JSON or parquet"
    if (mlqa := re.search(r"context-(\w+)-question-(\w+)", name)) and mlqa[1] != mlqa[2]:
        return "its questions and passages differ in language"
    unsplit = not _named(parts, ())[0] and (task == "xnli" or name.endswith(".txt"))
    if unsplit or (task == "xqa" and not _named(parts, ())[0] and not is_squad(path)):
        return "its name says neither train, dev nor test"
    return None


def _named(parts: list[str], known: Collection[str]) -> tuple[str | None, str | None, str | None]:
    """The split, the language, and the language translated from. The file's own name wins."""
    split = language = origin = None
    for part in parts:
        words = re.split(r"[\W_]+", part.lower())
        split = next((SPLITS[word] for word in reversed(words) if word in SPLITS), split)
        if mlqa := re.search(r"context-(\w\w)-question", part):
            language, origin = ("en", mlqa[1]) if "translate-test" in part else (mlqa[1], None)
            continue
        for piece in part.split("."):
            piece = re.sub(rf"^({_SPLIT})[-_]|[-_]({_SPLIT})$", "", piece, flags=re.IGNORECASE)
            tags = re.split("-to-", piece, maxsplit=1, flags=re.IGNORECASE)
            if all(is_language(tag, known) for tag in tags):
                language, origin = canonical(tags[-1]), canonical(tags[0]) if tags[1:] else None
    return split, language, origin


def _key(split: str, language: str | None, origin: str | None) -> Key:
    """A file named for one language, whose rows name another, is a translation: as XNLI-MT's."""
    translated = split != "train" and language and origin != language
    return Key(split, language or origin or "", origin if translated else None)


def _likeness(items: list[Item]) -> int:
    """The same for a set's TSV and JSONL forms, tokenised or not."""
    return hash((re.sub(r"\W", "", items[0].first.lower()), *(item.label for item in items)))


def _numbered_on(items: list[Item], rows: int) -> Iterable[Item]:
    """So that a set in several files is numbered as if it were in one."""
    for item in items:
        name = str(item.row + rows) if item.id == str(item.row) else item.id
        group = str(int(item.group) + rows) if item.group.isdecimal() else item.group
        yield item._replace(id=name, row=item.row + rows, group=group) if rows else item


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
