"""Reading a folder of labelled files: which is for training, dev or test, and in what language."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import chain
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.base.files import files_under
from unicoder.trainer.formats import tables
from unicoder.trainer.formats.file_languages import FileLanguages
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labelled_sets import FileRules, Key, Labelled, Request
from unicoder.trainer.formats.language_check import SAMPLE_ROWS
from unicoder.trainer.formats.listing import language_warning
from unicoder.trainer.formats.naming import SPLITS, Named, why_not_data
from unicoder.trainer.formats.squad import is_squad
from unicoder.trainer.formats.text import File, opening, plain_name, suffix_of, unzipped

_HIDDEN_LABEL = "-1"  # as the test sets on the Hugging Face hub have it


def read_folder(
    data: Path,
    rules: FileRules,
    request: Request,
    say: Callable[[str], None],
    out: Path | None = None,
) -> Labelled:
    """Reads a folder, or one file, and says how it reads each. It passes over the folder `out`."""
    if not data.exists():
        raise UserError(f"--data {data} does not exist; give a folder of labelled files")
    found = Labelled(data if data.is_dir() else data.parent)
    paths = files_under(data, (out.resolve(),) if out else ()) if data.is_dir() else [data]
    files = [
        request.hints.on(file)
        for path in paths
        for file in (unzipped(path) if suffix_of(path) == ".zip" else [path])
    ]
    is_one_file = not data.is_dir() and len(files) == 1
    usual_split = "test" if rules.follows_squad and not is_one_file else "train"
    languages = FileLanguages(found.folder, files, request.source, request.known, request.languages)
    for_training = [file for file, named in languages.names.items() if named.split == "train"]
    for file, named in languages.names.items():
        if for_training and plain_name(file).lower() in rules.companions:
            continue
        if not is_one_file and (reason := _why_not(file, named, rules, bool(for_training))):
            say(f"not used, as {reason}: {file}")
        else:
            _add_file(found, file, rules, request, usual_split, languages, say)
    if not found.languages("train"):
        cause = f"expected a file such as {rules.example}"
        if for_training:
            cause = f"{for_training[0]} is not used, or has no row with a text and a label"
        raise UserError(f"{data} has no training data; {cause}")
    return found


def _add_file(
    found: Labelled,
    file: File,
    rules: FileRules,
    request: Request,
    usual_split: str,
    languages: FileLanguages,
    say: Callable[[str], None],
) -> None:
    """Adds a file's examples to their sets, and says what it was taken for."""
    named, path = languages.names[file], Path(str(file))
    contents = rules.read(file, named, request)
    parts, reading, skipped = contents.parts, contents.reading, contents.skipped
    found.label_columns.add(contents.label_column)
    found.to_translate[path] = contents.to_translate
    if unplaced := [items for (language, _), items in parts.items() if not language]:
        named = named._replace(language=languages.settle(file, _texts(unplaced[0])))
    counts = []
    for (language, split), items in parts.items():
        if split and split not in SPLITS:
            raise UserError(f"{file}: the split {split!r} is not train, dev or test")
        own, usual = Named(SPLITS.get(split), language), Key(usual_split, languages.source)
        is_xnli_mt = rules.follows_xnli_mt and len(parts) > 1 and not unplaced
        if not (key := _key(named, own, usual, is_xnli_mt)):
            skipped["not of the split or the translation that its name gives"] += len(items)
            continue
        origin = key.translated_from and languages.spelt(key.translated_from)
        key = Key(key.split, languages.spelt(key.language), origin)
        if not (kept := _with_labels(items, key, skipped)):
            continue
        found.documents.setdefault(key.language, {}).update(dict.fromkeys(contents.documents))
        if found.add(key, kept, path):
            note = "" if kept[0].label else " with no labels, to predict"
            counts.append(f"{len(kept):,} {key}{note}")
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


def _why_not(file: File, named: Named, rules: FileRules, divided: bool) -> str | None:
    """The reason not to use a file, if there is one. `divided` is whether some is named `train`."""
    if reason := why_not_data(file):
        return reason
    name, suffixes = plain_name(file).lower(), (*tables.SUFFIXES, ".txt", *rules.suffixes)
    is_split_last = name.rpartition(".")[2] in SPLITS
    if not (name.endswith(suffixes) or is_split_last):
        return "it is not TSV, CSV, .xlsx, JSON or parquet"
    if (mlqa := re.search(r"context-(\w+)-question-(\w+)", name)) and mlqa[1] != mlqa[2]:
        return "its questions and passages differ in language"
    if named.split or (rules.follows_squad and is_squad(opening(file))):
        return None
    if divided or rules.needs_split or name.endswith(".txt"):
        return "its name says neither train, dev nor test"
    return None
