"""Telling a file's form, and its languages, from its start and its name."""

import re
from collections.abc import Iterator
from itertools import islice

from unicoder.trainer.base.languages import is_tag
from unicoder.trainer.formats import columns, tmx
from unicoder.trainer.formats.kinds import Kind
from unicoder.trainer.formats.readers import LINE_NUMBER, Source
from unicoder.trainer.formats.tables import NoHeaderError, is_json_array, is_json_lines, records
from unicoder.trainer.formats.text import File, is_parquet, opening, plain_name

GLANCE = 200  # records, from which a file's languages are told


class UnusedError(Exception):
    """Why a file is not used."""


def sources_in(file: File, kind: Kind | None, language: str | None) -> list[Source]:
    """`kind` and `language` are what its place says, if it does."""
    start = opening(file)
    is_records = is_json_lines(start) if start else is_parquet(file)
    is_table = plain_name(file).lower().endswith((".csv", ".tsv"))
    if start.startswith("#!"):
        raise UnusedError("it is a script")
    if is_json_array(start):
        raise UnusedError("it is one JSON array, and not an object on each line")
    if tmx.is_tmx(start):
        return _of_pairs(file, "tmx", kind, _pairs(file, tmx.units(file)))
    may_be_pairs = is_records or is_table or columns.pair_named(file)
    if may_be_pairs and not language and (pairs := _pairs(file, columns.pair_records(file))):
        return _of_pairs(file, "pairs", kind, pairs)
    if kind in ("parallel", "documents"):
        raise UnusedError("its name and content give no pair of languages, as in news.en-fr.tsv")

    form = "wiki" if re.match(r"<doc\s", start, re.IGNORECASE) else "plain"
    if _is_numbered(start):
        form = "numbered"
    if is_records or is_table:
        form = "texts"
        if not _has_text(file):
            raise UnusedError("it has no column named `text`, and no pair of languages")
    wiki = (
        re.search(r"//([a-z]{2,3})\.wikipedia\.org", start[:300])
        if form in ("wiki", "texts")
        else None
    )
    if not (language := language or (wiki and wiki[1]) or columns.language_named(file)):
        raise UnusedError("neither its name nor its place gives a language, as in mono/en/")
    return [Source("mono", (language,), form, (file,))]


def _is_numbered(start: str) -> bool:
    """As the Leipzig corpora are. Most lines will do, as there may be a title."""
    numbered = [bool(LINE_NUMBER.match(line)) for line in start.split("\n") if line.strip()]
    return sum(numbered) > max(1, len(numbered) / 2)


def _of_pairs(
    file: File, form: str, kind: Kind | None, pairs: list[tuple[str, ...]]
) -> list[Source]:
    if kind in ("mono", "documents"):
        raise UnusedError("it holds pairs, which belong in parallel/")
    if not pairs:
        raise UnusedError("it holds no translation")
    return [Source("parallel", pair, form, (file,)) for pair in pairs]


def _pairs(file: File, found: Iterator[tuple[int, dict[str, str]]]) -> list[tuple[str, ...]]:
    """The one in the file's name; or else each record's first language with its others."""
    named, pairs = columns.pair_named(file), set[tuple[str, ...]]()
    try:
        for _, texts in islice(found, GLANCE):
            tags = list(filter(is_tag, texts))
            tags = list(named) if named and set(named) <= set(tags) else tags
            pairs.update(tuple(sorted([tags[0], other])) for other in tags[1:])
    except NoHeaderError:
        return []
    return sorted(pairs)


def _has_text(file: File) -> bool:
    try:
        return any(
            columns.has_text(record) for _, record in islice(records(file, columns.has_text), 1)
        )
    except NoHeaderError:
        return False
