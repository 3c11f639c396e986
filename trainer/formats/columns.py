"""Where the text is in a corpus of records: a table, JSON lines or parquet."""

import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain, islice
from pathlib import PurePath

from unicoder.errors import UserError
from unicoder.trainer.base.languages import canonical, is_language, is_tag, named_language, pair_in
from unicoder.trainer.formats.tables import Record, cell_text, column_name, records
from unicoder.trainer.formats.text import File

TEXTS = "text", "content", "sentence"
# These are without the spaces and underscores that a header may have.
SIDES = (
    ("source", "target"), ("src", "tgt"), ("src", "trg"), ("sourcetext", "targettext"),
    ("sourcestring", "targetstring"), ("sourcesentence", "targetsentence"),
)  # fmt: skip
SIDE_LANGUAGES = (
    ("sourcelang", "targetlang"), ("sourcelanguage", "targetlanguage"), ("srclang", "tgtlang"),
)  # fmt: skip
_FILLERS = {"text", "sentence", "sentences", "translation", "source", "target", "original", "term"}
_GLANCE = 20  # records, from which a column of numbers is told


def pair_named(file: File) -> tuple[str, str] | None:
    """By the file's name, or else by its folder's. Short codes win: `dev-set` is a pair too."""
    *_, folder, name = "", *PurePath(str(file)).parts
    found = filter(None, map(pair_in, [*name.split(".")[::-1], *folder.split(".")[::-1]]))
    return min(found, key=lambda pair: all(tag[2:3].isalpha() for tag in pair), default=None)


def has_text(names: Iterable[str]) -> bool:
    return not set(names).isdisjoint(TEXTS)


@lru_cache(1024)
def as_named(tag: str, pair: tuple[str, str] | None) -> str:
    """In a file named for en and fr, `EN-US` is en."""
    tag = canonical(tag) if is_tag(tag) else tag
    short = tag.replace("_", "-").partition("-")[0]
    return short if pair and tag not in pair and short in pair else tag


def text_records(file: File) -> Iterator[tuple[int, list[str], bool]]:
    """Each one's line; its paragraphs, less a repeated title; and whether it is WikiExtractor's."""
    for number, record in records(file, has_text):
        text = next((record[name] or "" for name in TEXTS if name in record), None)
        if not isinstance(text, str):
            raise UserError(f"{file}, line {number}: expected a `text` that is a string")
        paragraphs = list(filter(None, map(cell_text, text.split("\n"))))
        titled = paragraphs[:1] == [cell_text(record.get("title"))]
        yield number, paragraphs[titled:], "revid" in record


def pair_records(file: File) -> Iterator[tuple[int, dict[str, str]]]:
    """Each one's line, and its texts by language."""
    pair = pair_named(file)

    def is_header(names: list[str]) -> bool:
        return bool(_language_columns(names, pair) or _by_side(dict.fromkeys(names, ""), ("", "")))

    found = records(file, is_header, [column_name(tag) for tag in pair or ()])
    head = list(islice(found, _GLANCE))
    numbers = set() if pair else _numberings([record for _, record in head])
    columns = cache(
        lambda names: _language_columns(sorted(set(names) - numbers, key=names.index), pair)
    )
    for number, record in chain(head, found):
        named = columns(tuple(record))
        if isinstance(texts := record.get("translation"), dict):
            texts = {as_named(tag, pair): text for tag, text in texts.items()}
        elif named and all(column_name(str(record[name])) == name for name in named):
            raise UserError(
                f"{file}, line {number}: the columns named for languages hold those names; "
                "call the columns of text `source` and `target`"
            )
        else:
            texts = {tag: record[name] for name, tag in named.items()} or _by_side(record, pair)
        if any(isinstance(text, list | dict) for text in texts.values()):
            raise UserError(f"{file}, line {number}: a translation must be a string")
        yield number, {tag: cell_text(text) for tag, text in texts.items()}


def _numberings(head: list[Record]) -> set[str]:
    """Columns such as `id` and `no`, where they are not Indonesian and Norwegian."""
    return {
        name
        for name in chain(*head)
        if all(
            re.fullmatch(r"[-\w.:]*", text := cell_text(r.get(name)), re.ASCII)
            and not text.isalpha()
            for r in head
        )
    }


def _language_columns(names: list[str], pair: tuple[str, str] | None) -> dict[str, str]:
    """The language of each column that is named for one, if two or more are."""
    own = {column_name(tag): tag for tag in pair or ()}
    if own and own.keys() <= set(names):
        return own
    bare = {name: "-".join(w for w in name.split("_") if w not in _FILLERS) for name in names}
    found = {name: as_named(tag, pair) for name in names if (tag := named_language(bare[name]))}
    found = {name: tag for name, tag in found.items() if not pair or tag in pair}
    return found if len(set(found.values())) >= 2 else {}


def _by_side(record: Record, pair: tuple[str, str] | None) -> Record:
    record = {name.replace("_", ""): value for name, value in record.items()}
    sides = next((sides for sides in SIDES if set(sides) <= record.keys()), ())
    named = next((names for names in SIDE_LANGUAGES if set(names) <= record.keys()), ())
    tags = [as_named(cell_text(record[name]), pair) for name in named] or pair or ()
    return {tag: record[side] for tag, side in zip(tags, sides, strict=False)}


def language_named(file: File) -> str | None:
    """By a part of its name, as `cc100.sw.txt`, or by its folder."""
    *_, folder, name = "", *PurePath(str(file)).parts
    parts = [
        *name.split(".")[::-1],
        "" if name.startswith("wiki_") and folder.isupper() else folder,
    ]
    return next((canonical(part) for part in parts if is_language(part)), None)
