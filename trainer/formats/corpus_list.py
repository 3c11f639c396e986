"""Reading the YAML list that names a corpus's files, and says how to read them."""

import glob
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from unicoder.errors import UserError, suggest
from unicoder.trainer.base.files import files_under, from_home
from unicoder.trainer.base.languages import standard
from unicoder.trainer.formats.kinds import KINDS, Kind
from unicoder.trainer.formats.layout import column_name
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.formats.yaml_files import read_yaml

_OPTIONS = "columns", "encoding", "header", "separator", "sheet"


class Entry(NamedTuple):
    """Some files of one kind. If they have `sides`, they are a pair in those two languages."""

    files: list[Path]
    kind: Kind
    language: str | None
    hints: Hints
    sides: tuple[str, ...] = ()


def entries_in(listing: Path, hints: Hints) -> Iterator[Entry]:
    """Yields the list's entries. `hints` serve where an entry gives none of its own."""
    for name, content in read_yaml(listing).items():
        if not (kind := next((kind for kind in KINDS if kind == name.lower()), None)):
            raise UserError(f"{listing}: unknown section {name}; {suggest(name, KINDS)}")
        if kind == "mono" and not isinstance(content, dict):
            raise UserError(f"{listing}: write mono as `en: [file, …]`, a language a line")
        for tag, items in content.items() if kind == "mono" else [(None, content)]:
            section = Entry([], kind, tag and standard(tag), hints)
            yield from _entries(listing, items if isinstance(items, list) else [items], section)


def _entries(listing: Path, items: list[Any], section: Entry) -> Iterator[Entry]:
    names = [item for item in items if not isinstance(item, dict)]
    yield section._replace(files=[path for name in names for path in _matches(listing, name)])
    for item in (item for item in items if isinstance(item, dict)):
        entry = section._replace(hints=_hints(listing, item, section))
        keys = [key for key in item if key not in _OPTIONS]
        if keys == ["file"]:
            yield entry._replace(files=_matches(listing, item["file"]))
            continue
        if section.language or "file" in keys or not len(keys) == len({*map(standard, keys)}) == 2:
            raise UserError(
                f"{listing}: write each source of {section.kind} as `- file`, a pair as `- {{en: "
                f"file, fr: file}}`, or `- {{file: file, …}}` with any of {', '.join(_OPTIONS)}"
            )
        first, second = (_matches(listing, item[key]) for key in keys)
        if len(first) != len(second):
            patterns = " and ".join(item[key] for key in keys)
            raise UserError(f"{listing}: {patterns} match unequal numbers of files")
        for paths in zip(first, second, strict=True):
            yield entry._replace(files=list(paths), sides=tuple(map(standard, keys)))


def _hints(listing: Path, item: dict[str, Any], section: Entry) -> Hints:
    given = {key: item[key] for key in _OPTIONS if key in item}
    columns = given.pop("columns", {})
    if section.language and isinstance(columns, str):
        columns = {columns: section.language}
    values = [*given.values(), *columns.values()] if isinstance(columns, dict) else [None]
    if not all(isinstance(value, str) for value in values):
        raise UserError(
            f"{listing}: write columns as `{{Source: en, 3: fr}}`, and each other option as a word"
        )
    if "header" in given:
        if not given["header"].isdecimal():
            raise UserError(f"{listing}: header is the number of its line, or 0 if there is none")
        given["header"] = int(given["header"])
    chosen = tuple((column_name(name), standard(tag)) for name, tag in columns.items())
    if len({tag for _, tag in chosen}) < len(chosen):
        raise UserError(f"{listing}: two of the columns {', '.join(columns)} have one language")
    return replace(section.hints, **given, columns=chosen)


def _matches(listing: Path, pattern: Any) -> list[Path]:
    """The files that a name, a folder or a wildcard stands for, relative to the list."""
    if not (pattern and isinstance(pattern, str)):
        raise UserError(f"{listing}: expected a file name, and found none, a list or a mapping")
    path = listing.parent / str(from_home(pattern))
    paths = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not paths:
        raise UserError(f"{listing}: no file matches {path}")
    inside = (files_under(each) if each.is_dir() else [each] for each in paths)
    return list(dict.fromkeys(chain(*inside)))
