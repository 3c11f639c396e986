"""Reading the YAML list that names a corpus's files, and says how to read them."""

import glob
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from unicoder.errors import UserError, suggest
from unicoder.trainer.base.files import files_under, from_home
from unicoder.trainer.base.languages import standard
from unicoder.trainer.formats.kinds import KINDS, Kind
from unicoder.trainer.formats.layout import column_name
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.formats.yaml_files import read_yaml

_OPTIONS = "columns", "encoding", "header", "separator", "sheet"


@dataclass(frozen=True)
class Entry:
    """Some files whose languages are still to be told, or the two `sides` of one pair."""

    kind: Kind
    hints: Hints
    files: list[Path] = field(default_factory=list)
    language: str | None = None
    sides: dict[str, Path] = field(default_factory=dict)


def entries_in(listing: Path, hints: Hints) -> Iterator[Entry]:
    """Yields the list's entries. `hints` serve where an entry gives none of its own."""
    for name, content in read_yaml(listing).items():
        kind = next((kind for kind in KINDS if kind == name.lower()), None)
        if kind is None:
            raise UserError(f"{listing}: unknown section {name}; {suggest(name, KINDS)}")
        if kind != "mono":
            yield from _entries(listing, content, Entry(kind, hints))
        elif isinstance(content, dict):
            for tag, items in content.items():
                yield from _entries(listing, items, Entry(kind, hints, language=standard(tag)))
        else:
            raise UserError(f"{listing}: write mono as `en: [file, …]`, a language a line")


def _entries(listing: Path, content: Any, section: Entry) -> Iterator[Entry]:
    items = content if isinstance(content, list) else [content]
    names = [item for item in items if not isinstance(item, dict)]
    yield replace(section, files=[path for name in names for path in _matches(listing, name)])
    for item in (item for item in items if isinstance(item, dict)):
        entry = replace(section, hints=_hints(listing, item, section))
        files = {key: value for key, value in item.items() if key not in _OPTIONS}
        if list(files) == ["file"]:
            yield replace(entry, files=_matches(listing, files["file"]))
            continue
        if section.language or "file" in files or len(set(map(standard, files))) != 2:
            raise UserError(
                f"{listing}: write each source of {section.kind} as `- file`, a pair as `- {{en: "
                f"file, fr: file}}`, or `- {{file: file, …}}` with any of {', '.join(_OPTIONS)}"
            )
        first, second = (_matches(listing, pattern) for pattern in files.values())
        if len(first) != len(second):
            patterns = " and ".join(files.values())
            raise UserError(f"{listing}: {patterns} match unequal numbers of files")
        for paths in zip(first, second, strict=True):
            yield replace(entry, sides=dict(zip(map(standard, files), paths, strict=True)))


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
