"""Reading a folder of labelled files: which is for training, dev or test, and in what language."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from itertools import chain
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.base.files import files_under
from unicoder.trainer.formats import tables, tagged
from unicoder.trainer.formats.file_languages import FileLanguages
from unicoder.trainer.formats.items import IN_THE_TEXT, Item, TaskName
from unicoder.trainer.formats.label_space import settle_labels
from unicoder.trainer.formats.labelled import Examples, items_in
from unicoder.trainer.formats.labelled_sets import Key, Labelled
from unicoder.trainer.formats.labels import stray_among
from unicoder.trainer.formats.language_check import SAMPLE_ROWS
from unicoder.trainer.formats.listing import Reading, language_warning
from unicoder.trainer.formats.naming import SPLITS, Named, why_not_data
from unicoder.trainer.formats.questions import question_items
from unicoder.trainer.formats.squad import is_squad
from unicoder.trainer.formats.tables import NoHeaderError, cell_text
from unicoder.trainer.formats.text import File, Hints, opening, plain_name, suffix_of, unzipped

SQUAD_TASKS = "xqa", "qa"
_HIDDEN_LABEL = "-1"  # as the test sets on the Hugging Face hub have it


def read_folder(
    data: Path,
    task: TaskName,
    source: str,
    known: Collection[str],
    columns: list[str],
    say: Callable[[str], None],
    out: Path | None = None,
    hints: Hints | None = None,
    overrides: Mapping[str, str] | None = None,
    plain_classes: bool = False,
) -> Labelled:
    """Reads a folder, or one file, and says how it reads each.

    A file whose path gives no language is in `source`. A language that is among the `known` keeps
    the spelling that it has there. `overrides` are the user's languages, by part of a path.
    """
    if not data.exists():
        raise UserError(f"--data {data} does not exist; give a folder of labelled files")
    found = Labelled(data if data.is_dir() else data.parent)
    paths = files_under(data, (out.resolve(),) if out else ()) if data.is_dir() else [data]
    files = [
        (hints or Hints()).on(file)
        for path in paths
        for file in (unzipped(path) if suffix_of(path) == ".zip" else [path])
    ]
    is_one_file = not data.is_dir() and len(files) == 1
    languages = FileLanguages(found.folder, files, source, known, overrides or {})
    divided = any(named.split == "train" for named in languages.names.values())
    for file, named in languages.names.items():
        if not is_one_file and (reason := _why_not(file, named, task, divided)):
            say(f"not used, as {reason}: {file}")
        else:
            usual_split = "test" if task in SQUAD_TASKS and not is_one_file else "train"
            _read_file(found, file, task, usual_split, columns, languages, say)
    if not found.languages("train"):
        example = {
            "xnli": "multinli.train.en.tsv",
            "xqa": "train.en.json",
            "qa": "train.en.json",
            "tag": "train.en.conll",
        }.get(task, "train.csv")
        cause = f"expected a file such as {example}"
        if trained_on := [
            file for file, named in languages.names.items() if named.split == "train"
        ]:
            cause = f"{trained_on[0]} is not used, or has no row with a text and a label"
        raise UserError(f"{data} has no training data; {cause}")
    settle_labels(found, task, plain_classes, say)
    labels = found.labels
    if found.task not in ("scores", "qa"):
        say(f"{len(labels):,} labels: {', '.join(labels[:20])}{', …' if labels[20:] else ''}")
    if stray := stray_among(labels):
        say(f"warning: the other labels are numbers, and {stray[:40]!r} is not; is it mistyped?")
    return found


def _read_file(
    found: Labelled,
    file: File,
    task: TaskName,
    usual_split: str,
    columns: list[str],
    languages: FileLanguages,
    say: Callable[[str], None],
) -> None:
    """Adds a file's examples to their sets, and says what it was taken for."""
    named, skipped, path = languages.names[file], Counter[str](), Path(str(file))
    parts: dict[tuple[str | None, str], list[Item]]
    if task in IN_THE_TEXT:
        items, reading = _read_annotated(file, task, columns)
        parts = {(None, ""): items} if items else {}
    else:
        examples = _open(file, named, languages.source, columns, skipped)
        reading = _reading(examples)
        skipped.clear()  # of what that first look has counted
        parts = items_in(examples, task, skipped)
    if unplaced := [items for (language, _), items in parts.items() if not language]:
        named = named._replace(language=languages.settle(file, _texts(unplaced[0])))
    counts = []
    for (language, split), items in parts.items():
        if split and split not in SPLITS:
            raise UserError(f"{file}: the split {split!r} is not train, dev or test")
        own, usual = Named(SPLITS.get(split), language), Key(usual_split, languages.source)
        is_xnli_mt = task == "xnli" and len(parts) > 1 and not unplaced
        if not (key := _key(named, own, usual, is_xnli_mt)):
            skipped["not of the split or the translation that its name gives"] += len(items)
            continue
        origin = key.translated_from and languages.spelt(key.translated_from)
        key = Key(key.split, languages.spelt(key.language), origin)
        if not (kept := _with_labels(items, key, skipped)):
            continue
        if found.add(key, kept, path):
            counts.append(
                f"{len(kept):,} {key}" + " with no labels, to predict" * (not kept[0].label)
            )
            remedy = "check its `language` column" if language else languages.remedy(file)
            reading.warnings += language_warning(file, _texts(kept), key.language, remedy)
        else:
            skipped["the same as in an earlier file"] += len(kept)
        if key.split == "train" and named.translated_from:
            found.translations.add(key.language)
    reading.holds = ", ".join(counts) or "no examples"
    say(str(reading))
    for reason, count in (+skipped).items():
        say(f"skipped {count:,} in {file}: {reason}")


def _read_annotated(file: File, task: TaskName, columns: list[str]) -> tuple[list[Item], Reading]:
    """Reads a file whose labels lie within its texts: tags, or answers."""
    if task == "tag":
        (items, form), warnings = tagged.tagged_items(file, columns), list[str]()
        names: tuple[str, ...] = "words", "", "tags"
    else:
        (items, warnings), form = question_items(file), "SQuAD"
        names = "question", "passage", "answers"
    first = items[0][:3] if items else ()
    sample = {name: text for name, text in zip(names, first, strict=False) if text}
    return items, Reading([str(file)], form, "", sample, warnings=warnings)


def _open(
    file: File, named: Named, source: str, columns: list[str], skipped: Counter[str]
) -> Examples:
    """Opens a file of examples. One of test data may lack the column of labels."""
    lang = named.language or source
    try:
        next(iter(examples := Examples(file, lang, columns, True, skipped)), None)
    except NoHeaderError as error:
        if named.split != "test":
            raise
        try:
            next(iter(examples := Examples(file, lang, columns[:-1], False, skipped)), None)
        except NoHeaderError:
            raise error from None
    return examples


def _reading(examples: Examples) -> Reading:
    table = examples.table
    reading = Reading([str(table.file)], table.form, "", {})
    if first := next(iter(examples), None):
        _, record, columns = first
        roles = dict.fromkeys(columns.texts, "text") | {columns.label or "": "label"}
        reading.unused = examples.unused(columns)
        reading.sample = {
            f"{table.column(name)}, {role}": cell_text(record[name])
            for name, role in roles.items()
            if name
        }
    return reading


def _texts(items: list[Item]) -> list[str]:
    """Some of the examples' texts, from all through them."""
    return list(chain(*(item[:2] for item in items[:: 1 + len(items) // SAMPLE_ROWS])))


def _with_labels(items: list[Item], key: Key, skipped: Counter[str]) -> list[Item]:
    """The examples that have a label; or, of test data in which none has, all of them."""
    if key.split == "test" and all(item.label in ("", _HIDDEN_LABEL) for item in items):
        return [item._replace(label="") for item in items]
    labelled = [item for item in items if item.label]
    skipped["no label"] += len(items) - len(labelled)
    return labelled


def _key(named: Named, own: Named, usual: Key, is_xnli_mt: bool) -> Key | None:
    """The set that a file's name and its rows' `own` columns give. None if they disagree."""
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


def _why_not(file: File, named: Named, task: TaskName, divided: bool) -> str | None:
    """The reason not to use a file, if there is one. `divided` is whether some is named `train`."""
    if reason := why_not_data(file):
        return reason
    name, suffixes = (
        plain_name(file).lower(),
        (*tables.SUFFIXES, ".txt", *tagged.SUFFIXES * (task == "tag")),
    )
    is_split_last = name.rpartition(".")[2] in SPLITS
    if not (name.endswith(suffixes) or is_split_last):
        return "it is not TSV, CSV, .xlsx, JSON or parquet"
    if (mlqa := re.search(r"context-(\w+)-question-(\w+)", name)) and mlqa[1] != mlqa[2]:
        return "its questions and passages differ in language"
    if named.split or (task in SQUAD_TASKS and is_squad(opening(file))):
        return None
    if divided or task not in ("classify", "tag") or name.endswith(".txt"):
        return "its name says neither train, dev nor test"
    return None
