"""Each form of corpus file as rows of text: a line a language, and blanks between documents."""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import zip_longest

from unicoder.errors import UserError
from unicoder.trainer.base.languages import is_tag
from unicoder.trainer.formats.columns import pair_records, text_records
from unicoder.trainer.formats.kinds import Kind
from unicoder.trainer.formats.text import (
    MAX_LINE,
    File,
    aligned_lines,
    collapse_spaces,
    lines,
    raw_lines,
)
from unicoder.trainer.formats.tmx import units

Row = tuple[str, ...]
Rows = Iterator[Row]
WIKI_DOCUMENT = re.compile(r'<doc\s[^>]*?\btitle="(.*)"\s*>', re.IGNORECASE)
LINE_NUMBER = re.compile(r"^[0-9]+\t")
_WIKI_ESCAPE = re.compile("&(amp|lt|gt|quot);")  # all that WikiExtractor 3 escapes; 2 escapes none


@dataclass(frozen=True)
class Source:
    kind: Kind
    languages: tuple[str, ...]  # in alphabetical order, so that en-fr and fr-en files meet
    form: str
    files: tuple[File, ...]  # in turn; or for `aligned`, one for each language, and any `.ids`

    def __str__(self) -> str:
        return ", ".join(map(str, self.files[:3]))

    def rows(self, dropped: Counter[str]) -> Rows:
        return READERS[self.form](self, dropped)


def _plain(source: Source, _: Counter[str]) -> Rows:
    return zip(lines(source.files[0]))


def _numbered(source: Source, _: Counter[str]) -> Rows:
    return zip(collapse_spaces(LINE_NUMBER.sub("", line)) for line in raw_lines(source.files[0]))


def _wiki(source: Source, _: Counter[str]) -> Rows:
    """It looks like XML and is not: the text between its tags may hold a bare & or <."""
    title = None
    for line in (line for file in source.files for line in lines(file) if line):
        if (opening := WIKI_DOCUMENT.fullmatch(line)) or line.lower() == "</doc>":
            title = opening and _unescaped(opening[1])
            yield ("",)
        else:
            if (text := _unescaped(line)) != title:
                yield (text,)
            title = None


def _unescaped(text: str) -> str:
    return _WIKI_ESCAPE.sub(lambda match: html.unescape(match[0]), text)


def _texts(source: Source, dropped: Counter[str]) -> Rows:
    for file in source.files:
        for number, paragraphs, is_wiki in text_records(file):
            dropped["an empty record"] += not paragraphs
            for paragraph in paragraphs:
                yield _bounded((_unescaped(paragraph) if is_wiki else paragraph,), file, number)
            yield ("",)


def _aligned(source: Source, _: Counter[str]) -> Rows:
    first, second, *ids = source.files
    if not ids:
        yield from aligned_lines(first, second)
        return
    current, pairs = None, aligned_lines(first, second)
    for number, (row, line) in enumerate(zip_longest(pairs, raw_lines(*ids), fillvalue=""), 1):
        document = str(line).split()[:2]
        if (any(row) and not document) or (document and not row):
            raise UserError(
                f"{ids[0]}, line {number}: it must have a line for each of {first}; "
                "fetch them again, or remove it"
            )
        if document != current:
            current = document
            yield "", ""
        if any(row):
            yield tuple(row)


def _translations(source: Source, dropped: Counter[str]) -> Rows:
    (file,) = source.files
    for number, texts in (units if source.form == "tmx" else pair_records)(file):
        if texts.keys() >= set(source.languages):
            yield _bounded(tuple(texts[language] for language in source.languages), file, number)
        else:
            found = "-".join(sorted(filter(is_tag, texts))[:3]) or "no language"
            dropped[f"in {found}, in a file of another pair"] += 1


def _bounded(row: Row, file: File, number: int) -> Row:
    if max(map(len, row)) > MAX_LINE:
        raise UserError(
            f"{file}, line {number}: a text longer than {MAX_LINE:,} characters; "
            "put one sentence or paragraph on a line"
        )
    return row


READERS: dict[str, Callable[[Source, Counter[str]], Rows]] = {
    "plain": _plain,
    "numbered": _numbered,
    "wiki": _wiki,
    "texts": _texts,
    "aligned": _aligned,
    "tmx": _translations,
    "pairs": _translations,
}
