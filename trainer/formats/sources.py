"""Finding the files that make up a corpus, from its folder's layout or from a YAML list."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from unicoder.errors import UserError, suggest
from unicoder.trainer.base.files import files_under
from unicoder.trainer.base.languages import is_language, is_tag, matching, standard
from unicoder.trainer.formats.corpus_list import entries_in
from unicoder.trainer.formats.forms import TITLES, UnusedError, form_of, sources_in
from unicoder.trainer.formats.kinds import KINDS, Kind
from unicoder.trainer.formats.naming import read_name, why_not_data
from unicoder.trainer.formats.pairing import pair_up, stem_and_side
from unicoder.trainer.formats.readers import Details, Source
from unicoder.trainer.formats.text import File, Hints, suffix_of, unzipped

LAYOUT = "mono/<lang>/*, and parallel/<name>.<a>-<b>.<a> with its .<b>, or a TMX, table or zip"
EVALUATION = "evaluation"  # a folder whose text is kept out of training
_EXTRACTED = re.compile(r"(.*/)?[A-Z]{2}/wiki_\d+[.\w]*")  # WikiExtractor's AA/wiki_00


@dataclass
class Found:
    """A corpus's sources, and the files that are in none."""

    sources: list[Source] = field(default_factory=list)
    unused: list[tuple[File, str]] = field(default_factory=list)  # each with the reason
    evaluation: list[Path] = field(default_factory=list)
    hints: Hints = field(default_factory=Hints)  # for the files that have none of their own
    pivot: str | None = None
    strays: bool = False  # whether an unreadable file beside aligned ones is merely listed

    def add(
        self,
        paths: Iterable[Path],
        kind: Kind | None,
        language: str | None = None,
        hints: Hints | None = None,
    ) -> None:
        """Adds the files' sources. `kind` and `language` are what their place says, if anything."""
        files = [(hints or self.hints).on(file) for path in paths for file in self._readable(path)]
        if kind != "mono":
            files, candidates = [], files
            for sides in pair_up(candidates, files, kind is not None, self.pivot):
                self.add_aligned(sides, kind or "parallel", files)
            left = set(files)
            files = [file for file in candidates if file in left]
        for file in files:
            try:
                for source in sources_in(file, kind, language, self.pivot):
                    self._append(source)
            except UnusedError as reason:
                self.unused.append((file, str(reason)))
            except UserError as reason:
                if not (self.strays and self.sources):
                    raise
                self.unused.append((file, str(reason).removeprefix(f"{file}").lstrip(",: ")))

    def _readable(self, path: Path) -> list[File]:
        readable = []
        for file in [path] if why_not_data(path) else unzipped(path):
            if reason := why_not_data(file):
                self.unused.append((file, reason))
            elif file != path and suffix_of(file) == ".zip":
                self.unused.append((file, "it is a zip inside a zip"))
            else:
                readable.append(file)
        return readable

    def add_aligned(self, sides: dict[str, File], kind: Kind, others: list[File]) -> None:
        """Adds a pair of files. SGML, or OPUS's `.ids` among the `others`, makes documents too."""
        languages, files = zip(*sorted(sides.items()), strict=True)
        marked_up = [file for file in files if form_of(file) == "sgml"]
        if len(marked_up) == 1:
            raise UserError(
                f"{marked_up[0]} is SGML, and its other side is not; give both in one form"
            )
        form = "sgml" if marked_up else "aligned"
        wanted = stem_and_side(files[0])[0], "ids"
        ids = [file for file in others if stem_and_side(file) == wanted and form != "sgml"][:1]
        for file in ids:
            others.remove(file)
        kinds: list[Kind] = ["documents", kind] if ids or form == "sgml" else [kind]
        for each in dict.fromkeys(kinds):
            own = (*files, *ids) if each == "documents" else files
            self.sources.append(Source(each, languages, form, own, details=Details(TITLES[form])))

    def by_pivoted_file(self) -> dict[File, list[Source]]:
        """The sources of each file that has more than two languages."""
        by_file = defaultdict[File, list[Source]](list)
        for source in (source for source in self.sources if source.details.pivot):
            by_file[source.files[0]].append(source)
        return by_file

    def change_pivot(self, own: list[Source], pivot: str, wanted: Collection[str] = ()) -> None:
        """Replaces one file's sources with those around `pivot`, in any `wanted` languages."""
        at, paired = self.sources.index(own[0]), sources_in(own[0].files[0], None, None, pivot)
        self.sources = [source for source in self.sources if source not in own]
        self.sources[at:at] = [s for s in paired if not wanted or set(s.languages) <= set(wanted)]

    def _append(self, source: Source) -> None:
        """WikiExtractor writes a hundred small files to a folder, which are read as one source."""
        if self.sources and _batch(source) and _batch(source) == _batch(self.sources[-1]):
            source = replace(source, files=(*self.sources.pop().files, *source.files))
        self.sources.append(source)


def _batch(source: Source) -> tuple[object, ...] | None:
    name = str(source.files[0])
    extracted = _EXTRACTED.fullmatch(name) and source.form in ("wiki", "texts")
    return (name.rpartition("/")[0], source.form, source.languages) if extracted else None


def find_sources(
    corpus: Path,
    only: Collection[str] = (),
    out: Path | None = None,
    hints: Hints | None = None,
    pivot: str | None = None,
) -> Found:
    """Finds the corpus's text in the languages `only`, or in all. `out` may lie inside it."""
    if not corpus.exists():
        raise UserError(f"{corpus} does not exist; give a folder that holds {LAYOUT}")
    found = Found(hints=hints or Hints(), pivot=pivot)
    if corpus.is_dir():
        _walk(corpus, found, out)
    elif corpus.suffix.lower() in (".yaml", ".yml"):
        _listed(corpus, found)
    else:
        found.add([corpus], None)
    present = sorted({language for source in found.sources for language in source.languages})
    for flag, language in [*(("--langs", tag) for tag in only), ("--pivot", pivot or "")]:
        if language and present and not matching(language, present):
            raise UserError(f"{flag}: {corpus} has no {language}; {suggest(language, present)}")
    _keep_only(found, only)
    return found


def find_pairs(paths: Sequence[Path], languages: Sequence[str], hints: Hints) -> Found:
    """Finds the translations in files, folders or a YAML list, wherever they lie.

    `languages` are those of two files, or of one table's first columns, whose names do not say.
    With any other paths, they choose among the pairs.
    """
    # A folder of aligned test files often holds results too, or a model.
    found = Found(hints=hints, strays=all(path.is_dir() for path in paths))
    for path in (path for path in paths if not path.exists()):
        raise UserError(f"{path} does not exist")
    is_told = len(set(languages)) == 2 and all(path.is_file() for path in paths)
    if is_told and len(paths) == 2 and {form_of(hints.on(p)) for p in paths} <= {"plain", "sgml"}:
        found.add_aligned(dict(zip(languages, map(hints.on, paths), strict=True)), "parallel", [])
    elif suffix_of(paths[0]) in (".yaml", ".yml"):
        _listed(paths[0], found)
    else:
        found.add(chain(*(files_under(p) if p.is_dir() else [p] for p in paths)), "parallel")
    if is_told and not found.sources:
        found.unused.clear()
        columns = tuple(zip("12", languages, strict=True))
        found.add(paths, "parallel", hints=replace(hints, columns=columns))
    named = [read_name(path).language or "" for path in paths if path.is_file()]
    if len(paths) == len({*named} - {""}) == 2 and not (languages or found.sources):
        return find_pairs(paths, named, hints)  # two files, whose stems differ
    found.sources = [source for source in found.sources if source.kind == "parallel"]
    _keep_only(found, languages)
    return found


def _keep_only(found: Found, languages: Collection[str]) -> None:
    """Leaves each source once, and if any `languages` are given, only those that are in them."""
    wanted = set(map(standard, languages))
    for own in found.by_pivoted_file().values() if not found.pivot else ():
        tags = chain((tag for tag, _ in own[0].details.places), *own[0].fellows)
        if own[0].details.pivot not in wanted and (kept := [tag for tag in tags if tag in wanted]):
            found.change_pivot(own, kept[0])
    distinct, found.sources = dict.fromkeys(found.sources), []
    for source in distinct:
        if not wanted or set(source.languages) <= wanted:
            found.sources.append(source)
        else:
            reason = f"--langs leaves out {'-'.join(source.languages)}"
            found.unused.append((source.files[0], reason))


def _walk(corpus: Path, found: Found, out: Path | None) -> None:
    places: dict[tuple[Kind | None, str | None], list[Path]] = defaultdict(list)
    elsewhere = []
    for path in files_under(corpus, (out.resolve(),) if out else ()):
        folder, *below = path.relative_to(corpus).parts
        kind = next((kind for kind in KINDS if kind == folder.lower() and below), None)
        if folder.lower() == EVALUATION and below:
            found.evaluation = [corpus / folder]
        elif below and not kind and not _EXTRACTED.fullmatch(str(path)):
            elsewhere.append(path)
        else:
            places[kind, _language_of(Path(*below)) if kind == "mono" else None].append(path)
    for (kind, language), paths in places.items():
        found.add(paths, kind, language)
    if found.sources:
        reason = "it is in none of mono/, parallel/ and documents/"
        found.unused += [(path, reason) for path in elsewhere]
    else:  # a published corpus, in the folders that it came in
        found.add(elsewhere, None)


def _language_of(path: Path) -> str | None:
    """The language of a file below mono/: its top folder's; or else what the rest of it says.

    If nothing in the path is a known language, the folder's name is the user's own tag.
    """
    if _EXTRACTED.fullmatch(str(path)):
        path = path.parent.parent / path.name
    if len(path.parts) == 1:
        return None
    folder = path.parts[0]
    named = read_name(Path(folder), Path())
    if is_tag(folder) and named.around and not named.around[0] and named.around[1]:
        # A tag that only starts with a language, as ar_dialect does, is not pooled with it.
        below = (*path.parts[1:-1], *reversed(path.name.split(".")))
        return next((standard(part) for part in below if is_language(part)), standard(folder))
    if named.language or (named.doubts and is_language(folder, letters=3)):
        return named.language or standard(folder)
    return read_name(path, Path()).language or (standard(folder) if is_tag(folder) else None)


def _listed(listing: Path, found: Found) -> None:
    for entry in entries_in(listing, found.hints):
        if entry.sides:
            sides = {tag: entry.hints.on(path) for tag, path in entry.sides.items()}
            found.add_aligned(sides, entry.kind, [])
        else:
            found.add(entry.files, entry.kind, entry.language, entry.hints)
