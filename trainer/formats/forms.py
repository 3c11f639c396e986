"""Telling a file's form, and its languages, from its start and its name."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

from unicoder.trainer.base.languages import closest, is_tag, standard
from unicoder.trainer.formats import sgml, tmx, xliff
from unicoder.trainer.formats.columns import (
    LANGUAGES,
    SIDE_LANGUAGES,
    PairTable,
    cells_of,
    pair_table,
    record_language,
    text_table,
    yaml_for,
)
from unicoder.trainer.formats.kinds import Kind
from unicoder.trainer.formats.naming import Named, read_name
from unicoder.trainer.formats.readers import LINE_NUMBER, TRANSLATIONS, Details, Source
from unicoder.trainer.formats.tables import GLANCE, NoHeaderError, Table, cell_text, holds_records
from unicoder.trainer.formats.text import File, hints_of, is_empty, opening, suffix_of

LANGUAGES_WITHIN = 10_000  # records, if each says which languages it has
TITLES = {"plain": "plain text", "numbered": "numbered lines", "wiki": "WikiExtractor's output",
          "sgml": "SGML", "aligned": "line-aligned", "tmx": "TMX", "xliff": "XLIFF"}  # fmt: skip


class UnusedError(Exception):
    """A file is not used. The message gives the reason."""


def form_of(file: File) -> str:
    """A file's form, as far as its start tells: `table`, `markup` that is not read, or a reader."""
    start = opening(file)
    for form, fits in (("tmx", tmx.is_tmx), ("xliff", xliff.is_xliff), ("sgml", sgml.is_sgml)):
        if fits(start):
            return form
    if (
        re.match(r"<(\?xml|!doctype|html\b|dataset\b)", start, re.IGNORECASE)
        or suffix_of(file) == ".xml"
    ):
        return "markup"
    if holds_records(file):
        return "table"
    if re.match(r"<doc\s", start, re.IGNORECASE):
        return "wiki"
    # The Leipzig corpora number their lines. Most lines will do, as there may be a title.
    numbered = [bool(LINE_NUMBER.match(line)) for line in start.split("\n") if line.strip()]
    return "numbered" if sum(numbered) > max(1, len(numbered) / 2) else "plain"


def sources_in(
    file: File, kind: Kind | None, language: str | None, pivot: str | None = None
) -> list[Source]:
    """The sources that one file holds. `kind` and `language` are what its place says, if anything.

    Of more than two languages, each is paired with the `pivot`.
    """
    form, named = form_of(file), read_name(file)
    if not (language or named.language) and is_empty(file):
        raise UnusedError("it is empty")
    if opening(file).startswith("#!"):
        raise UnusedError("it is a script")
    if form == "markup":
        raise UnusedError("it is HTML, or XML that is not TMX, XLIFF or WMT's SGML")
    if form in TRANSLATIONS:
        return _of_pairs(file, form, kind, TRANSLATIONS[form](file), pivot)
    hints = hints_of(file)
    is_table = form == "table" or hints.columns or hints.separator
    may_have_header = kind == "parallel" and form == "plain" and has_two_sides(file)
    if (is_table or may_have_header or (named.pair and form != "sgml")) and not language:
        with suppress(NoHeaderError):
            table = pair_table(file)
            if any(texts for _, texts in islice(table, GLANCE)):
                return _of_pairs(file, "pairs", kind, table, pivot)
    if kind in ("parallel", "documents") or (named.pair and not (language or named.language)):
        raise UnusedError(_why_no_pairs(file, named, bool(is_table)))
    if form in ("wiki", "table") and not language:
        wiki = re.search(r"//([a-z]{2,3})\.wikipedia\.org", opening(file)[:300])
        language = wiki and standard(wiki[1])
    language = language or named.language
    if is_table:
        return _of_texts(file, language)
    if form == "plain" and not kind and language and has_two_sides(file):
        raise UnusedError("its lines have a tab or |||, as pairs do; name it as news.en-fr.txt")
    return [Source("mono", (_required(language),), form, (file,), details=Details(TITLES[form]))]


def has_two_sides(file: File) -> bool:
    """Whether most of a plain file's first lines are parted in two, as pairs are."""
    parted = [bool(re.search(r"\S *(\t|\|\|\|) *\S", line)) for line in opening(file).splitlines()]
    return sum(parted) > len(parted) / 2


def pivot_among(tags: Sequence[str], chosen: str | None) -> str:
    """The language to pair the others with: the `chosen` one, or English, or else the first."""
    return (closest(chosen, tags) if chosen else None) or closest("en", tags) or tags[0]


def _why_no_pairs(file: File, named: Named, is_table: bool) -> str:
    if chosen := dict(hints_of(file).columns):
        return f"it does not have the columns {', '.join(chosen)}"
    if named.language and not is_table:
        return "no file beside it holds its translation"
    if named.pair and suffix_of(file) in (".csv", ".xlsx", ".json", ".jsonl", ".parquet"):
        remedy = f"name its columns {' and '.join(named.pair)}"
        return f"it has no rows with a text in each of two columns that are known; {remedy}"
    if named.pair and suffix_of(file) in (".src", ".tgt", ".trg", ".source", ".target"):
        return f"its ending does not say which side it is; end it in .{' or .'.join(named.pair)}"
    if named.pair:
        return "no tab or ||| parts its lines in two; if a comma or a semicolon does, name it .csv"
    remedy = f"name it as news.en-fr.tsv, or {yaml_for(file, '1: en, 2: fr')}"
    return f"neither its name nor a header above its rows gives two languages; {remedy}"


def _required(language: str | None) -> str:
    if not language:
        raise UnusedError("neither its name nor its place gives a language, as in mono/en/")
    return language


def _of_texts(file: File, language: str | None) -> list[Source]:
    """One source for a table of texts; or one for each language, if a column names several."""
    try:
        table, names = text_table(file)
        _, first = next(iter(table), (0, {}))
    except NoHeaderError:
        first = {}
    if not first or not (column := next((name for name in names if name in first), None)):
        listing = "" if language else f", or {yaml_for(file, 'Source: en, Target: fr')}"
        raise UnusedError(
            "it has no rows under a column named `text`, or under columns named for two languages; "
            f"rename its columns{listing}"
        )
    within = LANGUAGES_WITHIN if first.keys() & LANGUAGES else 0
    marks = (
        record_language(record) if any(cell_text(record.get(n)) for n in LANGUAGES) else language
        for _, record in islice(table, within)
    )
    found = sorted(set(filter(None, marks)))
    is_mixed = len(found) > (1 if language else 0)
    fellows = tuple((tag,) for tag in found) if is_mixed else ()
    unused = _unused(table, [column, *LANGUAGES] if is_mixed else [column])
    return [
        Source(
            "mono", (tag,), "texts", (file,), fellows, unmarked=language,
            details=Details(table.form, ((tag, table.column(column)),), unused),
        )
        for tag in (found if is_mixed else [_required(language)])
    ]  # fmt: skip


def _of_pairs(
    file: File,
    form: str,
    kind: Kind | None,
    records: Iterable[tuple[int, dict[str, str]]],
    pivot: str | None,
) -> list[Source]:
    """A source for the pair in the file's name; or else for each record's pivot and its others."""
    if kind in ("mono", "documents"):
        raise UnusedError("it holds pairs, which belong in parallel/")
    named = None if hints_of(file).columns else read_name(file).pair
    has_fixed_columns = isinstance(records, PairTable) and records.fixed
    glance = islice(records, GLANCE if has_fixed_columns or named else LANGUAGES_WITHIN)
    pairs, present, hub = set[tuple[str, ...]](), set[str](), None
    for tags in dict.fromkeys(tuple(filter(is_tag, texts)) for _, texts in glance):
        present.update(tags)
        if len(tags := named if named and set(named) <= set(tags) else tags) > 1:
            first = pivot_among(tags, pivot)
            hub = first if len(tags) > 2 else hub
            pairs.update(tuple(sorted([first, other])) for other in tags if other != first)
    if not pairs:
        raise UnusedError("it holds no translation")
    used = {tag for pair in pairs for tag in pair}
    details = Details(TITLES.get(form, ""), unused=tuple(sorted(present - used)), pivot=hub)
    if isinstance(records, PairTable):
        details = _table_details(records, used, hub)
    fellows = tuple(sorted(pairs))
    return [Source("parallel", pair, form, (file,), fellows, details=details) for pair in fellows]


def _table_details(pairs: PairTable, used: set[str], pivot: str | None) -> Details:
    table, columns = pairs.table, dict[str, str]()
    for _, record in islice(table, GLANCE):
        columns |= {name: tag for name, tag in pairs.columns(record).items() if tag in used}
        table.headings |= {name: table.headings.get(name, name) for name in cells_of(record)}
    naming = {name for names in SIDE_LANGUAGES for name in names}
    read = [*columns, "translation", *(n for n in table.headings if n.replace("_", "") in naming)]
    places = tuple((tag, table.column(name)) for name, tag in columns.items())
    return Details(table.form, places, _unused(table, read), pivot)


def _unused(table: Table, read: Sequence[str]) -> tuple[str, ...]:
    return *(table.column(name) for name in table.headings if name not in read), *table.unused
