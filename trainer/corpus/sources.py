"""Which files make up a corpus: from its folder's layout, or from a YAML list."""

import glob
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unicoder.errors import UserError, suggest
from unicoder.trainer.data.manifest import KINDS, Kind
from unicoder.trainer.languages import canonical, is_tag
from unicoder.trainer.text import COMPRESSED_SUFFIXES, read_yaml

LAYOUT = (
    "mono/<lang>/*, parallel/<name>.<a>-<b>.<a> with its .<b>, "
    "or the same two files under documents/"
)
Entry = tuple[Kind, dict[str, Path]]  # a file for each of its one or two languages


@dataclass(frozen=True)
class Collected:
    """All the text of one kind in one language, or one pair of languages."""

    kind: Kind
    languages: tuple[str, ...]  # in alphabetical order, so en-fr and fr-en files meet
    sources: tuple[tuple[Path, ...], ...]  # each a file for each language

    @property
    def name(self) -> str:
        return f"{self.kind}/{'.'.join(self.languages)}"


def find_sources(corpus: Path, only: Collection[str] = ()) -> tuple[list[Collected], list[Path]]:
    """The corpus's text in the languages `only` (or all), and the files that fit no pattern."""
    if not corpus.exists():
        raise UserError(f"{corpus} does not exist; give a folder that holds {LAYOUT}")
    unused: list[Path] = []
    entries = list(_walk(corpus, unused) if corpus.is_dir() else _listed(corpus))
    present = sorted({language for _, files in entries for language in files})
    for language in only:
        if present and language not in present:
            raise UserError(f"--langs: {corpus} has no {language}; {suggest(language, present)}")

    found = defaultdict(list)
    for kind, files in entries:
        languages = tuple(sorted(files))
        if not only or set(languages) <= set(only):
            found[kind, languages].append(tuple(files[language] for language in languages))
    if not found:
        raise UserError(f"no text found in {corpus}; expected {LAYOUT}")
    return [Collected(*key, tuple(found[key])) for key in sorted(found)], unused


def files_under(folder: Path) -> Iterator[Path]:
    """Follows links, which `rglob` does not, and leaves out hidden files."""
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            yield from files_under(path) if path.is_dir() else [path]


def pair_up(paths: Iterable[Path], unused: list[Path]) -> Iterator[dict[str, Path]]:
    """The files `<name>.<a>-<b>.<a>` and `.<b>` as {a: …, b: …}. The rest go into `unused`."""
    sources: dict[Path, dict[str, Path]] = defaultdict(dict)
    for path in paths:
        name = path.stem if path.suffix.lower() in COMPRESSED_SUFFIXES else path.name
        stem, _, side = name.lower().rpartition(".")
        if not is_tag(side) or f"-{side}-" not in f"-{stem.rpartition('.')[2]}-":
            unused.append(path)
        elif (twin := sources[path.parent / stem].setdefault(canonical(side), path)) != path:
            raise UserError(f"{twin} and {path} are the same side of one source; remove one")
    for source, files in sources.items():
        if len(files) != 2:
            raise UserError(
                f"{', '.join(map(str, files.values()))} must be one of exactly two files, "
                f"{source.name}.<language>, one for each side"
            )
        first, second = files
        in_order = source.name.endswith(f"{first}-{second}".lower())
        yield files if in_order else dict(reversed(files.items()))


def _walk(corpus: Path, unused: list[Path]) -> Iterator[Entry]:
    sides: dict[Kind, list[Path]] = defaultdict(list)
    for path in files_under(corpus):
        folder, *below = path.relative_to(corpus).parts
        kind = next((kind for kind in KINDS if kind == folder.lower()), None)
        if kind == "mono" and len(below) > 1 and is_tag(below[0]):
            yield kind, {canonical(below[0]): path}
        else:
            (sides[kind] if kind and kind != "mono" else unused).append(path)
    for kind, paths in sides.items():
        yield from ((kind, files) for files in pair_up(paths, unused))


def _listed(listing: Path) -> Iterator[Entry]:
    if listing.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"{listing} is neither a YAML list of files nor a folder holding {LAYOUT}")

    def matches(pattern: Any) -> list[Path]:
        if not isinstance(pattern, str):
            raise UserError(f"{listing}: expected a file name, and found a list or a mapping")
        path = listing.parent / Path(pattern).expanduser()
        if found := [path] if path.exists() else sorted(map(Path, glob.glob(str(path)))):  # noqa: PTH207
            return found
        raise UserError(f"{listing}: no file matches {path}")

    for name, content in read_yaml(listing).items():
        kind = next((kind for kind in KINDS if kind == name.lower()), None)
        if kind is None:
            raise UserError(f"{listing}: unknown section {name}; {suggest(name, KINDS)}")
        if kind == "mono":
            if not isinstance(content, dict):
                raise UserError(f"{listing}: write mono as `en: [file, …]`, a language a line")
            for language, patterns in content.items():
                for pattern in patterns if isinstance(patterns, list) else [patterns]:
                    yield from ((kind, {canonical(language): path}) for path in matches(pattern))
            continue
        for pair in content if isinstance(content, list) else [content]:
            if not isinstance(pair, dict) or len(set(map(canonical, pair))) != 2:
                raise UserError(
                    f"{listing}: write each source of {kind} as `- {{en: file, fr: file}}`"
                )
            first, second = map(matches, pair.values())
            if len(first) != len(second):
                raise UserError(
                    f"{listing}: {' and '.join(pair.values())} match unequal numbers of files"
                )
            for paths in zip(first, second, strict=True):
                yield kind, dict(zip(map(canonical, pair), paths, strict=True))
