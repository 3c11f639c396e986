"""Which files make up a corpus, and the form of each: from its folder, or from a YAML list."""

import glob
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from unicoder.errors import UserError, suggest
from unicoder.trainer.corpus import columns, tmx
from unicoder.trainer.corpus.readers import Source
from unicoder.trainer.data.manifest import KINDS, Kind
from unicoder.trainer.files import files_under
from unicoder.trainer.languages import canonical, is_tag
from unicoder.trainer.tables import NoHeaderError, is_json_lines, is_parquet, records
from unicoder.trainer.text import File, opening, plain_name, read_yaml, unzipped

LAYOUT = "mono/<lang>/*, and parallel/<name>.<a>-<b>.<a> with its .<b>, or a TMX, TSV or zip"
EVALUATION = "evaluation"  # a folder whose text is kept out of training
_GLANCE = 200  # records, from which a file's languages are told
_NOT_TEXT = re.compile(r"readme|licen[cs]e|.*\.(xlsx?|ods|docx?|pdf|tar|tgz|xml|ya?ml|md)$", re.I)


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    unused: list[tuple[File, str]] = field(default_factory=list)  # each with the reason
    evaluation: list[Path] = field(default_factory=list)

    def add(self, paths: Iterable[Path], kind: Kind | None, language: str | None = None) -> None:
        """`kind` and `language` are what the files' place says, if it does."""
        files: list[File] = []
        for path in paths:
            for file in [path] if _NOT_TEXT.match(plain_name(path)) else unzipped(path):
                if _NOT_TEXT.match(plain_name(file)):
                    self.unused.append((file, "by its name it is not a corpus that can be read"))
                else:
                    files.append(file)
        rest: list[File] = []
        for sides in pair_up(files, rest) if kind != "mono" else ():
            self.add_aligned(sides, kind, rest)
        for file in files if kind == "mono" else rest:
            if reason := self._add_one(file, kind, language):
                self.unused.append((file, reason))

    def add_aligned(self, sides: dict[str, File], kind: Kind | None, rest: list[File]) -> None:
        """With OPUS's `.ids` among the `rest`, the pairs are documents too."""
        languages = tuple(sorted(sides))
        source = Source(
            kind or "parallel", languages, "aligned", tuple(map(sides.__getitem__, languages))
        )
        stem = _stem_and_side(source.files[0])[0]
        if ids := [file for file in rest if _stem_and_side(file) == (stem, "ids")]:
            rest.remove(ids[0])
            self.sources.append(replace(source, kind="documents", files=(*source.files, ids[0])))
        self.sources += [source] * (not ids or source.kind == "parallel")

    def _add_one(self, file: File, kind: Kind | None, language: str | None) -> str | None:
        """Or else says why not."""
        form, languages = _form(file, paired=kind in ("parallel", "documents"), language=language)
        if form in ("tmx", "pairs"):
            if kind in ("mono", "documents"):
                return "it holds pairs, which belong in parallel/"
            named = columns.pair_named(file)
            first, *others = named if named and set(named) <= set(languages) else languages
            pairs = (tuple(sorted([first, other])) for other in others)
            self.sources += [Source("parallel", pair, form, (file,)) for pair in pairs]
        elif kind in ("parallel", "documents") or not form:
            return "its name and content give no pair of languages, as in news.en-fr.tsv"
        elif language := language or columns.language_named(file) or next(iter(languages), None):
            source = Source("mono", (language,), form, (file,))
            if self.sources and _batch(source) and _batch(source) == _batch(self.sources[-1]):
                source = replace(source, files=(*self.sources.pop().files, file))
            self.sources.append(source)
        else:
            return "neither its name nor its place gives a language, as in mono/en/"
        return None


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
    for source in dict.fromkeys(found.sources):
        if only and not set(source.languages) <= set(only):
            found.unused.append(
                (source.files[0], f"--langs leaves out {'-'.join(source.languages)}")
            )
    found.sources = [
        s for s in dict.fromkeys(found.sources) if not only or set(s.languages) <= set(only)
    ]
    return found


def _form(file: File, paired: bool, language: str | None) -> tuple[str | None, list[str]]:
    """One of the readers, and the languages that the content names."""
    structured = is_parquet(file)
    start = "" if structured else opening(file)
    wiki = re.findall(r"//([a-z]{2,3})\.wikipedia\.org", start[:300])
    if re.match(r"(<[?!].*?)?<tmx\b", start, re.IGNORECASE | re.DOTALL):
        languages = _languages(tmx.units(file))
        return "tmx" if languages[1:] else None, languages
    if re.match(r"<doc\s", start, re.IGNORECASE):
        return "wiki", wiki
    structured = structured or is_json_lines(file)
    suffix = plain_name(file).lower().rpartition(".")[2]
    if structured or suffix in ("csv", "tsv") or (not language and columns.pair_named(file)):
        if not language and len(languages := _languages(columns.pair_records(file))) > 1:
            return "pairs", languages
        if not paired and (structured or _has_text_column(file)):
            return "texts", wiki
    return "plain", []


def _languages(found: Iterator[tuple[int, dict[str, str]]]) -> list[str]:
    try:
        tags = dict.fromkeys(chain.from_iterable(texts for _, texts in islice(found, _GLANCE)))
    except NoHeaderError:
        return []
    return list(filter(is_tag, tags))


def _has_text_column(file: File) -> bool:
    try:
        return any(records(file, lambda names: not set(names).isdisjoint(columns.TEXTS)))
    except NoHeaderError:
        return False


def _batch(source: Source) -> tuple[object, ...] | None:
    """WikiExtractor writes a hundred small files to a folder, which are read as one source."""
    folder, _, name = str(source.files[0]).rpartition("/")
    numbered = re.match(r"wiki_\d+", name) and source.form != "plain"
    return (folder, source.form, source.languages) if numbered else None


def _stem_and_side(file: File) -> tuple[str, str]:
    stem, _, side = plain_name(file).lower().rpartition(".")
    return f"{str(file).rpartition('/')[0]}/{stem}", side


def pair_up(files: Iterable[File], unused: list[File]) -> list[dict[str, File]]:
    """The files `<name>.<a>-<b>.<a>` and `.<b>` as {a: …, b: …}. The rest go into `unused`."""
    sources: dict[str, dict[str, File]] = defaultdict(dict)
    for file in files:
        stem, side = _stem_and_side(file)
        if not is_tag(side) or f"-{side}-" not in f"-{re.split('[./]', stem)[-1]}-":
            unused.append(file)
        elif (twin := sources[stem].setdefault(canonical(side), file)) != file:
            raise UserError(f"{twin} and {file} are the same side of one source; remove one")
    for stem, sides in sources.items():
        if len(sides) != 2:
            raise UserError(
                f"{', '.join(map(str, sides.values()))} must be one of exactly two files, "
                f"{stem.rpartition('/')[2]}.<language>, one for each side"
            )
        if not stem.endswith("-".join(sides).lower()):
            sources[stem] = dict(reversed(sides.items()))
    return list(sources.values())


def _walk(corpus: Path, found: Found, out: Path | None) -> None:
    places: dict[tuple[Kind | None, str | None], list[Path]] = defaultdict(list)
    for path in files_under(corpus, (out.resolve(),) if out else ()):
        folder, *below = path.relative_to(corpus).parts
        kind = next((kind for kind in KINDS if kind == folder.lower() and below), None)
        if folder.lower() == EVALUATION and below:
            found.evaluation = [corpus / folder]
        elif below and not kind:
            found.unused.append((path, "it is in none of mono/, parallel/ and documents/"))
        else:
            language = (
                canonical(below[0]) if kind == "mono" and below[1:] and is_tag(below[0]) else None
            )
            places[kind, language].append(path)
    for (kind, language), paths in places.items():
        found.add(paths, kind, language)


def _listed(listing: Path, found: Found) -> None:
    def matches(pattern: Any) -> list[Path]:
        if not isinstance(pattern, str):
            raise UserError(f"{listing}: expected a file name, and found a list or a mapping")
        path = listing.parent / Path(pattern).expanduser()
        if paths := [path] if path.exists() else sorted(map(Path, glob.glob(str(path)))):  # noqa: PTH207
            return [
                file for each in paths for file in (files_under(each) if each.is_dir() else [each])
            ]
        raise UserError(f"{listing}: no file matches {path}")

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
                    f"or as `- {{en: file, fr: file}}`"
                )
            first, second = map(matches, pair.values())
            if len(first) != len(second):
                raise UserError(
                    f"{listing}: {' and '.join(pair.values())} match unequal numbers of files"
                )
            for paths in zip(first, second, strict=True):
                found.add_aligned(dict(zip(map(canonical, pair), paths, strict=True)), kind, [])
