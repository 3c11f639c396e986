"""Translation memories in TMX, as a stream."""

import re
from collections.abc import Iterator
from typing import NoReturn
from xml.parsers import expat

from unicoder.errors import UserError
from unicoder.trainer.formats.columns import as_named, pair_named
from unicoder.trainer.formats.text import MAX_LINE, UNDECODABLE, File, collapse_spaces, open_text

MAX_DEPTH, MAX_UNIT = 100, 8 * MAX_LINE  # elements; characters
_MARKUP = "bpt", "ept", "it", "ph", "ut"  # these hold the original file's codes, not text
_CHUNK = 1 << 16


def is_tmx(start: str) -> bool:
    return re.match(r"(<[?!].*?)?<tmx\b", start, re.IGNORECASE | re.DOTALL) is not None


class _Reader:
    def __init__(self, file: File) -> None:
        self.file, self.pair = file, pair_named(file)
        self.parser = expat.ParserCreate("utf-8")  # whatever it declares: it is decoded already
        self.parser.StartElementHandler, self.parser.EndElementHandler = self.start, self.end
        self.parser.CharacterDataHandler = self.text
        self.parser.EntityDeclHandler = lambda *_: self.refuse("it declares an entity; remove that")
        self.open: list[str] = []
        self.texts: dict[str, list[str]] = {}
        self.side: list[str] = []
        self.finished: list[tuple[int, dict[str, str]]] = []

    def refuse(self, cause: str) -> NoReturn:
        raise UserError(f"{self.file}, line {self.parser.CurrentLineNumber}: {cause}")

    def start(self, name: str, attributes: dict[str, str]) -> None:
        self.open.append(name := name.lower())
        if len(self.open) > MAX_DEPTH:
            self.refuse(f"elements are nested over {MAX_DEPTH} deep, which is not TMX")
        if name == "tuv":
            tags = (tag for key, tag in attributes.items() if key.lower() in ("xml:lang", "lang"))
            self.side = []
            self.texts.setdefault(as_named(next(tags, ""), self.pair), self.side)

    def text(self, text: str) -> None:
        if "seg" in self.open and self.open[-1] not in _MARKUP and "sub" not in self.open:
            self.side.append(text)

    def end(self, _: str) -> None:
        if self.open.pop() == "tu":
            texts = {tag: collapse_spaces("".join(parts)) for tag, parts in self.texts.items()}
            self.finished.append((self.parser.CurrentLineNumber, texts))
            self.texts = {}


def units(file: File) -> Iterator[tuple[int, dict[str, str]]]:
    """Each unit's last line, and its texts by language."""
    reader, pending = _Reader(file), 0
    with open_text(file, lambda: f", after line {reader.parser.CurrentLineNumber}") as stream:
        chunk = stream.read(_CHUNK).lstrip("\ufeff").lstrip()
        try:
            while chunk:
                bad = UNDECODABLE.search(chunk)
                reader.parser.Parse(chunk[: bad.start()] if bad else chunk, False)
                if bad:
                    reader.refuse("not UTF-8 text; save it as UTF-8")
                if (pending := 0 if reader.finished else pending + len(chunk)) > MAX_UNIT:
                    reader.refuse(f"a unit of over {MAX_UNIT:,} characters; divide it")
                yield from reader.finished
                reader.finished, chunk = [], stream.read(_CHUNK)
            reader.parser.Parse("", True)
        except expat.ExpatError as error:
            reader.refuse(
                f"truncated or broken XML ({expat.ErrorString(error.code)}); "
                "mend it, or fetch it again"
            )
    yield from reader.finished
