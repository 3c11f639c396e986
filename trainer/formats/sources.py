"""Which files make up a corpus: from its folder's layout, or from a YAML list."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from unicoder.errors import UserError, suggest
from unicoder.trainer.base.files import files_under
from unicoder.trainer.base.languages import canonical, is_language, is_tag, named_language
from unicoder.trainer.formats.forms import UnusedError, sources_in
from unicoder.trainer.formats.kinds import KINDS, Kind
from unicoder.trainer.formats.pairing import pair_up, stem_and_side
from unicoder.trainer.formats.readers import Source
from unicoder.trainer.formats.text import File, plain_name, read_yaml, unzipped

LAYOUT = "mono/<lang>/*, and parallel/<name>.<a>-<b>.<a> with its .<b>, or a TMX, TSV or zip"
EVALUATION = "evaluation"  # a folder whose text is kept out of training
_NOT_TEXT = re.compile(r"readme|licen[cs]e|.*\.(xlsx?|ods|docx?|pdf|tar|tgz|xml|ya?ml|md)$", re.I)
_EXTRACTED = re.compile(r"(.*/)?[A-Z]{2}/wiki_\d+[.\w]*")  # WikiExtractor's AA/wiki_00


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    unused: list[tuple[File, str]] = field(default_factory=list)  # each with the reason
    evaluation: list[Path] = field(default_factory=list)

    def add(self, paths: Iterable[Path], kind: Kind | None, language: str | None = None) -> None:
        """`kind` and `language` are what the files' place says, if it does."""
        files = [file for path in paths for file in self._readable(path)]
        if kind != "mono":
            files, candidates = [], files
            for sides in pair_up(candidates, files, all_paired=kind is not None):
                self.add_aligned(sides, kind or "parallel", files)
        for file in files:
            try:
                for source in sources_in(file, kind, language):
                    self._append(source)
            except UnusedError as reason:
                self.unused.append((file, str(reason)))

    def _readable(self, path: Path) -> list[File]:
        readable = []
        for file in [path] if _NOT_TEXT.match(plain_name(path)) else unzipped(path):
            if _NOT_TEXT.match(plain_name(file)):
                self.unused.append((file, "by its name it is not a corpus that can be read"))
            elif file != path and file.name.lower().endswith(".zip"):
                self.unused.append((file, "it is a zip inside a zip"))
            else:
                readable.append(file)
        return readable

    def add_aligned(self, sides: dict[str, File], kind: Kind, others: list[File]) -> None:
        """If OPUS's `.ids` is among the `others`, it is taken, and the pairs are documents too."""
        languages, files = zip(*sorted(sides.items()), strict=True)
        wanted = stem_and_side(files[0])[0], "ids"
        ids = next((file for file in others if stem_and_side(file) == wanted), None)
        if ids:
            others.remove(ids)
            self.sources.append(Source("documents", languages, "aligned", (*files, ids)))
        if not ids or kind == "parallel":
            self.sources.append(Source(kind, languages, "aligned", files))

    def _append(self, source: Source) -> None:
        """WikiExtractor writes a hundred small files to a folder, which are read as one source."""
        if self.sources and _batch(source) and _batch(source) == _batch(self.sources[-1]):
            source = replace(source, files=(*self.sources.pop().files, *source.files))
        self.sources.append(source)


def _batch(source: Source) -> tuple[object, ...] | None:
    name = str(source.files[0])
    extracted = _EXTRACTED.fullmatch(name) and source.form in ("wiki", "texts")
    return (name.rpartition("/")[0], source.form, source.languages) if extracted else None


def find_sources(corpus: Path, only: Collection[str] = (), out: Path | None = None) -> Found:
    """The corpus's text in the languages `only`, or all. `out` may lie inside it."""
    if not corpus.exists():
        raise UserError(f"{corpus} does not exist; give a folder that holds {LAYOUT}")
    found = Found()
    if corpus.is_dir():
        _walk(corpus, found, out)
    elif corpus.suffix.lower() in (".yaml", ".yml"):
        _listed(corpus, found)
    else:
        found.add([corpus], None)
    present = sorted({language for source in found.sources for language in source.languages})
    for language in only:
        if present and language not in present:
            raise UserError(f"--langs: {corpus} has no {language}; {suggest(language, present)}")
    distinct, found.sources = dict.fromkeys(found.sources), []
    for source in distinct:
        if not only or set(source.languages) <= set(only):
            found.sources.append(source)
        else:
            found.unused.append(
                (source.files[0], f"--langs leaves out {'-'.join(source.languages)}")
            )
    return found


def _walk(corpus: Path, found: Found, out: Path | None) -> None:
    places: dict[tuple[Kind | None, str | None], list[Path]] = defaultdict(list)
    for path in files_under(corpus, (out.resolve(),) if out else ()):
        folder, *below = path.relative_to(corpus).parts
        kind = next((kind for kind in KINDS if kind == folder.lower() and below), None)
        if folder.lower() == EVALUATION and below:
            found.evaluation = [corpus / folder]
        elif below and not kind and not _EXTRACTED.fullmatch(str(path)):
            found.unused.append((path, "it is in none of mono/, parallel/ and documents/"))
        else:
            places[kind, _language_of(below) if kind == "mono" else None].append(path)
    for (kind, language), paths in places.items():
        found.add(paths, kind, language)


def _language_of(parts: Sequence[str]) -> str | None:
    """Of a file below mono/: its folder's name; unless that is no known language, and more is."""
    *folders, name = parts
    if _EXTRACTED.fullmatch("/".join(parts)):
        folders.pop()
    if not folders:
        return None
    if is_language(folders[0], letters=3):
        return canonical(folders[0])
    named = next(filter(None, map(named_language, [*folders, *name.split(".")[::-1]])), None)
    return named or (canonical(folders[0]) if is_tag(folders[0]) else None)


def _listed(listing: Path, found: Found) -> None:
    def matches(pattern: Any) -> list[Path]:
        if not (pattern and isinstance(pattern, str)):
            raise UserError(f"{listing}: expected a file name, and found none, a list or a mapping")
        path = listing.parent / os.path.expanduser(pattern)  # noqa: PTH111  Path's raises
        paths = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not paths:
            raise UserError(f"{listing}: no file matches {path}")
        inside = (files_under(each) if each.is_dir() else [each] for each in paths)
        return list(dict.fromkeys(chain(*inside)))

    def entries(content: Any) -> list[Any]:
        return content if isinstance(content, list) else [content]

    for name, content in read_yaml(listing).items():
        kind = next((kind for kind in KINDS if kind == name.lower()), None)
        if kind is None:
            raise UserError(f"{listing}: unknown section {name}; {suggest(name, KINDS)}")
        if kind == "mono":
            if not isinstance(content, dict):
                raise UserError(f"{listing}: write mono as `en: [file, …]`, a language a line")
            for language, patterns in content.items():
                found.add(chain(*map(matches, entries(patterns))), kind, canonical(language))
            continue
        found.add(chain(*(matches(e) for e in entries(content) if isinstance(e, str))), kind)
        for pair in (entry for entry in entries(content) if not isinstance(entry, str)):
            if not isinstance(pair, dict) or len(set(map(canonical, pair))) != 2:
                raise UserError(
                    f"{listing}: write each source of {kind} as `- file`, "
                    "or as `- {en: file, fr: file}`"
                )
            first, second = map(matches, pair.values())
            if len(first) != len(second):
                raise UserError(
                    f"{listing}: {' and '.join(pair.values())} match unequal numbers of files"
                )
            for paths in zip(first, second, strict=True):
                found.add_aligned(dict(zip(map(canonical, pair), paths, strict=True)), kind, [])
