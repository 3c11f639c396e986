"""Telling a file's form, and its languages, from its start and its name."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice

from unicoder.trainer.base.languages import is_tag, standard
from unicoder.trainer.formats.columns import (
    LANGUAGES,
    PAIR_FORMS,
    SIDE_LANGUAGES,
    PairTable,
    cells_of,
    choosing,
    first_of,
    record_language,
    text_table,
)
from unicoder.trainer.formats.kinds import Kind
from unicoder.trainer.formats.naming import read_name
from unicoder.trainer.formats.readers import LINE_NUMBER, Details, Source
from unicoder.trainer.formats.tables import FIRST_ROWS, NoHeaderError, Table, holds_records
from unicoder.trainer.formats.text import File, hints_of, opening, suffix_of

Pivot = Callable[[Sequence[str]], str]  # chooses the language with which the others are paired
FIRST_RECORDS = 10_000  # which give a file's languages, if each record says its own
TITLES = {"plain": "plain text", "numbered": "numbered lines", "wiki": "WikiExtractor's output",
          "sgml": "SGML", "aligned": "line-aligned"}  # fmt: skip
_STARTS = {
    "tmx": r"(<[?!].*?)?<(\w+:)?tmx\b",
    "xliff": r"(<[?!].*?)?<(\w+:)?xliff\b",
    # WMT's later XML, which has several languages, starts with <dataset>.
    "sgml": r"(<[?!][^>]*>\s*)*(<(mteval|doc|p)\b.*)?<(seg|srcset|refset|tstset)\b",
    "markup": r"<(\?xml|!doctype|html\b|dataset\b)",
    "wiki": r"<doc\s",
}
_SUFFIXES = {".tmx": "tmx", ".xlf": "xliff", ".xliff": "xliff", ".xml": "markup"}


class UnusedError(Exception):
    """A file is not used. The message gives the reason."""


def form_of(file: File) -> str:
    """Returns a file's form: `table`, `markup` that is not read, or the name of a reader."""
    start = opening(file)
    by_start = (form for form, pattern in _STARTS.items() if re.match(f"(?is){pattern}", start))
    if form := next(by_start, _SUFFIXES.get(suffix_of(file)) if start else None):
        return form
    if holds_records(file):
        return "table"
    # The Leipzig corpora number their lines. Most lines will do, as there may be a title.
    numbered = [bool(LINE_NUMBER.match(line)) for line in start.split("\n") if line.strip()]
    return "numbered" if sum(numbered) > max(1, len(numbered) / 2) else "plain"


def has_two_sides(file: File) -> bool:
    """Whether most of a plain file's first lines are parted in two, as pairs are."""
    lines = filter(str.strip, opening(file).split("\n"))
    parted = [bool(re.search(r"\S *(\t|\|\|\|) *\S", line)) for line in lines]
    return sum(parted) > len(parted) / 2 and hints_of(file).separator != "none"


def sources_in(file: File, kind: Kind | None, language: str | None, pivot: Pivot) -> list[Source]:
    """Returns the sources in one file. `kind` and `language` are what its place says, if any."""
    form, named, hints, start = form_of(file), read_name(file), hints_of(file), opening(file)
    if not (language or named.language or start or form == "table"):
        raise UnusedError("it is empty")
    if form == "markup" or start.startswith("#!"):
        raise UnusedError("it is a script, HTML, or XML that is not TMX, XLIFF or WMT's SGML")
    if form in PAIR_FORMS:
        return _of_pairs(PairTable(file, form), form, kind, pivot)
    pair = named.pair or hints.pair
    is_table = form == "table" or hints.columns or hints.separator
    may_be_pairs = is_table or pair or (kind == "parallel" and has_two_sides(file))
    if may_be_pairs and not language and form != "sgml":
        with suppress(NoHeaderError):
            pairs = PairTable(file)
            if any(islice(pairs, FIRST_ROWS)):
                return _of_pairs(pairs, "pairs", kind, pivot)
            if pairs.table.headings and not any(pairs.table.filled()):
                raise UnusedError("it has a header, and no pairs below it")
    if kind in ("parallel", "documents") or (pair and not (language or named.language)):
        if named.language and not is_table:
            raise UnusedError("no file beside it holds its translation")
        raise UnusedError(_why_no_pairs(file, pair))
    if form in ("wiki", "table") and not language:
        wiki = re.search(r"//([a-z]{2,3})\.wikipedia\.org", start[:300])
        language = wiki and standard(wiki[1])
    language = language or named.language
    if form == "table" or hints.columns:
        return _of_texts(file, language)
    if form == "plain" and not kind and language and has_two_sides(file):
        raise UnusedError("its lines have a tab or |||, as pairs do; name it as news.en-fr.txt")
    return [Source("mono", (_required(language),), form, (file,), details=Details(TITLES[form]))]


def _why_no_pairs(file: File, pair: Sequence[str]) -> str:
    if chosen := dict(hints_of(file).columns):
        return f"it does not have the columns {', '.join(chosen)}"
    if pair and suffix_of(file) in (".src", ".tgt", ".trg", ".source", ".target"):
        return f"its ending does not say which side it is; end it in .{' or .'.join(pair)}"
    if pair:
        remedy = f"give its --separator, or name its columns {' and '.join(pair)}"
        return f"it has no two columns of text; {remedy}"
    remedy = f"name it as news.en-fr.tsv, or {choosing(file, {'1': 'en', '2': 'fr'})}"
    return f"neither its name nor a header above its rows gives two languages; {remedy}"


def _required(language: str | None) -> str:
    if not language:
        raise UnusedError("neither its name nor its place gives a language, as in mono/en/")
    return language


def _of_texts(file: File, language: str | None) -> list[Source]:
    """Returns one source for a table of texts; or one for each language, if it names several."""
    column = None
    with suppress(NoHeaderError):
        table, names = text_table(file)
        _, first = next(table.filled(), (0, {}))
        column = next((name for name in names if name in first), None)
    if not column:
        problem = "it has no rows under a column `text`, or under columns named for two languages"
        raise UnusedError(f"{problem}; rename its columns, or name them in a YAML list")
    records = islice(table.filled(), FIRST_RECORDS if first.keys() & LANGUAGES else 0)
    found = sorted({tag for _, record in records if (tag := record_language(record, language))})
    is_mixed = len(found) > (1 if language else 0)
    tags = found if is_mixed else [_required(language)]
    mixed = tuple(zip(tags)) if is_mixed else ()
    unused = _unused(table, [column, *LANGUAGES] if is_mixed else [column])
    details = {tag: Details(table.form, ((tag, table.column(column)),), unused) for tag in tags}
    return [
        Source("mono", (tag,), "texts", (file,), mixed, unmarked=language, details=details[tag])
        for tag in tags
    ]


def _of_pairs(pairs: PairTable, form: str, kind: Kind | None, pivot: Pivot) -> list[Source]:
    """Returns a source for the pair in the file's name, or for the pivot with each other side."""
    if kind in ("mono", "documents"):
        raise UnusedError("it holds pairs, which belong in parallel/")
    table, found, hub = pairs.table, set[tuple[str, ...]](), None
    columns: dict[str, str] = {}
    for _, record in islice(table.filled(), FIRST_ROWS if pairs.pair else FIRST_RECORDS):
        columns |= (own := pairs.columns(record))
        table.headings |= {name: table.headings.get(name, name) for name in cells_of(record)}
        tags = list(dict.fromkeys(filter(is_tag, own.values())))
        if len(tags := list(pairs.pair) if set(tags) >= set(pairs.pair or [""]) else tags) > 1:
            hub = pivot(tags) if len(tags) > 2 else hub
            first = hub if hub and len(tags) > 2 else tags[0]
            found.update(tuple(sorted([first, other])) for other in tags if other != first)
    if not found:
        raise UnusedError("it holds no translation")
    used = {name: tag for name, tag in columns.items() if any(tag in pair for pair in found)}
    places = tuple((tag, table.column(name)) for name, tag in used.items() if form == "pairs")
    read = [*used, "translation", *first_of(SIDE_LANGUAGES, list(table.headings))]
    details = Details(table.form, places, _unused(table, read), hub)
    every = tuple(sorted(found))
    return [Source("parallel", pair, form, (table.file,), every, details=details) for pair in every]


def _unused(table: Table, read: Sequence[str]) -> tuple[str, ...]:
    return *(table.column(name) for name in table.headings if name not in read), *table.unused
