"""Finding the files that make up a corpus, from its folder's layout or from a YAML list."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from unicoder.errors import UserError, suggest
from unicoder.trainer.base.files import files_under
from unicoder.trainer.base.languages import closest, is_language, is_tag, matching, standard
from unicoder.trainer.formats.corpus_list import entries_in
from unicoder.trainer.formats.forms import TITLES, UnusedError, form_of, sources_in
from unicoder.trainer.formats.kinds import KINDS, Kind
from unicoder.trainer.formats.naming import EXTRACTED, read_name, why_not_data
from unicoder.trainer.formats.pairing import pair_up, stem_and_side
from unicoder.trainer.formats.readers import Details, Source
from unicoder.trainer.formats.text import File, Hints, suffix_of, unzipped

LAYOUT = "mono/<lang>/*, and parallel/<name>.<a>-<b>.<a> with its .<b>, or a TMX, table or zip"


@dataclass
class Found:
    """A corpus's sources, and the files that are in none."""

    hints: Hints  # for the files that have none of their own
    languages: Collection[str]  # that the user wants, if not all
    pivot: str | None = None
    lists_unreadable: bool = False  # whether an unreadable file beside aligned ones is no error
    sources: list[Source] = field(default_factory=list)
    unused: list[tuple[File, str]] = field(default_factory=list)  # each with the reason
    evaluation: list[Path] = field(default_factory=list)  # whose text is kept out of training

    def add(
        self,
        paths: Iterable[Path],
        kind: Kind | None,
        language: str | None = None,
        hints: Hints | None = None,
    ) -> None:
        """Adds the files' sources. `kind` and `language` are what their place says, if anything."""
        files = []
        for file in chain(*([path] if why_not_data(path) else unzipped(path) for path in paths)):
            is_nested = not isinstance(file, Path) and suffix_of(file) == ".zip"
            if reason := "it is a zip inside a zip" if is_nested else why_not_data(file):
                self.unused.append((file, reason))
            else:
                files.append((hints or self.hints).on(file))
        ids = {stem_and_side(file)[0]: file for file in files if stem_and_side(file)[1] == "ids"}
        paired = set[File]()
        for sides in pair_up(files, bool(kind), self.pivot_among) if kind != "mono" else ():
            own_ids = ids.get(stem_and_side(next(iter(sides.values())))[0])
            paired.update(self.add_aligned(sides, kind or "parallel", own_ids))
        for file in (file for file in files if file not in paired):
            try:
                for source in sources_in(file, kind, language, self.pivot_among):
                    self._append(source)
            except UnusedError as reason:
                self.unused.append((file, str(reason)))
            except UserError as reason:
                if not (self.lists_unreadable and self.sources):
                    raise
                self.unused.append((file, str(reason).removeprefix(f"{file}").lstrip(",: ")))

    def add_aligned(
        self, sides: dict[str, File], kind: Kind, ids: File | None = None
    ) -> tuple[File, ...]:
        """Adds a pair of files, and returns them. SGML or OPUS's `.ids` makes documents too."""
        languages, files = zip(*sorted(sides.items()), strict=True)
        marked = [file for file in files if form_of(file) == "sgml"]
        if len(marked) == 1:
            raise UserError(f"{marked[0]} is SGML, and its other side is not; give both alike")
        form, used = ("sgml", files) if marked else ("aligned", (*files, ids) if ids else files)
        kinds: list[Kind] = ["documents", kind] if ids or marked else [kind]
        for each in dict.fromkeys(kinds):
            own = used if each == "documents" else files
            self.sources.append(Source(each, languages, form, own, details=Details(TITLES[form])))
        return used

    def pivot_among(self, tags: Sequence[str]) -> str:
        """Returns the user's pivot; or else English, or the first, of the wanted languages."""
        kept = [tag for tag in tags if tag in map(standard, self.languages)] or tags
        return (self.pivot and closest(self.pivot, tags)) or closest("en", kept) or kept[0]

    def keep_wanted(self) -> None:
        """Leaves each source once, and only those that are in the wanted languages."""
        distinct, self.sources = dict.fromkeys(self.sources), []
        for source in distinct:
            if not self.languages or set(source.languages) <= set(map(standard, self.languages)):
                self.sources.append(source)
            else:
                reason = f"--langs leaves out {'-'.join(source.languages)}"
                self.unused.append((source.files[0], reason))

    def _append(self, source: Source) -> None:
        """WikiExtractor writes a hundred small files to a folder, which are read as one source."""
        if self.sources and _batch(source) and _batch(source) == _batch(self.sources[-1]):
            source = replace(source, files=(*self.sources.pop().files, *source.files))
        self.sources.append(source)


def _batch(source: Source) -> tuple[object, ...] | None:
    name = str(source.files[0])
    extracted = EXTRACTED.fullmatch(name) and source.form in ("wiki", "texts")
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
    found = Found(hints or Hints(), only, pivot)
    if corpus.is_dir():
        _walk(corpus, found, out)
    elif suffix_of(corpus) in (".yaml", ".yml"):
        _listed(corpus, found)
    else:
        found.add([corpus], None)
    present = sorted({language for source in found.sources for language in source.languages})
    for flag, language in [*(("--langs", tag) for tag in only), ("--pivot", pivot or "")]:
        if language and present and not matching(language, present):
            raise UserError(f"{flag}: {corpus} has no {language}; {suggest(language, present)}")
    found.keep_wanted()
    return found


def find_pairs(paths: Sequence[Path], languages: Sequence[str], hints: Hints) -> Found:
    """Finds the translations in files, folders or a YAML list, wherever they lie.

    `languages` are those of two files, or of one table's first columns, whose names do not say.
    With any other paths, they choose among the pairs.
    """
    if missing := [path for path in paths if not path.exists()]:
        raise UserError(f"{missing[0]} does not exist")
    is_told = len(set(languages)) == 2 and all(path.is_file() for path in paths)
    own = replace(hints, pair=tuple(map(standard, languages))) if is_told else hints
    # A folder of aligned test files often holds results too, or a model.
    found = Found(own, languages, lists_unreadable=all(path.is_dir() for path in paths))
    if is_told and len(paths) == 2 and {form_of(hints.on(p)) for p in paths} <= {"plain", "sgml"}:
        found.add_aligned(dict(zip(languages, map(hints.on, paths), strict=True)), "parallel")
    elif suffix_of(paths[0]) in (".yaml", ".yml"):
        _listed(paths[0], found)
    else:
        found.add(chain(*(files_under(p) if p.is_dir() else [p] for p in paths)), "parallel")
    named = [read_name(path).language or "" for path in paths if path.is_file()]
    if len(paths) == len({*named} - {""}) == 2 and not (languages or found.sources):
        return find_pairs(paths, named, hints)  # two files, whose stems differ
    found.sources = [source for source in found.sources if source.kind == "parallel"]
    found.keep_wanted()
    return found


def _walk(corpus: Path, found: Found, out: Path | None) -> None:
    places: dict[tuple[Kind | None, str | None], list[Path]] = defaultdict(list)
    elsewhere = []
    for path in files_under(corpus, (out.resolve(),) if out else ()):
        folder, *below = path.relative_to(corpus).parts
        kind = next((kind for kind in KINDS if kind == folder.lower() and below), None)
        if folder.lower() == "evaluation" and below:
            found.evaluation = [corpus / folder]
        elif below and not kind and not EXTRACTED.fullmatch(str(path)):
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
    """Returns the language of a file below mono/: its top folder's, or what the rest of it says.

    If nothing in the path is a known language, the folder's name is the user's own tag.
    """
    if EXTRACTED.fullmatch(str(path)):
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
            files = map(entry.hints.on, entry.files)
            found.add_aligned(dict(zip(entry.sides, files, strict=True)), entry.kind)
        else:
            found.add(entry.files, entry.kind, entry.language, entry.hints)
