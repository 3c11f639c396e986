"""Streaming the translation units of an XML file, within limits. TMX and XLIFF build on this."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import NoReturn
from xml.parsers import expat

from unicoder.errors import UserError
from unicoder.trainer.formats.text import (
    MAX_LINE,
    UNDECODABLE,
    File,
    collapse_spaces,
    not_text,
    open_text,
)

Units = Iterator[tuple[int, dict[str, str]]]  # each one's last line, and its texts by language
MAX_DEPTH, MAX_UNIT = 100, 8 * MAX_LINE  # elements; characters
CODES = "bpt", "ept", "it", "ph", "ut"  # these hold the original file's markup, not text
_GAP = "\0"  # stands for a placeholder, as XML cannot hold it
_CHUNK = 1 << 16


def has_root(start: str, name: str) -> bool:
    """Whether a file that starts so is XML whose outermost element is `name`."""
    return re.match(rf"(<[?!].*?)?<(\w+:)?{name}\b", start, re.IGNORECASE | re.DOTALL) is not None


class UnitReader(ABC):
    """Walks a file's elements. A form says in `opened` and `ends_unit` where its texts are."""

    placeholders: Collection[str] = ()  # elements that stand for something between words

    def __init__(self, file: File) -> None:
        self.file = file
        self.parser = expat.ParserCreate("utf-8")  # whatever it declares: it is decoded already
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self.parser.CharacterDataHandler = self._text
        self.parser.EntityDeclHandler = lambda *_: self.refuse("it declares an entity; remove that")
        self.path: list[str] = []  # the elements that are open
        self._texts: dict[str, list[str]] = {}
        self._side: list[str] | None = None
        self._side_depth = 0
        self._finished: list[tuple[int, dict[str, str]]] = []

    @abstractmethod
    def opened(self, name: str, attributes: dict[str, str]) -> None:
        """Is told of each element that opens outside a text."""

    @abstractmethod
    def ends_unit(self, name: str) -> bool:
        """Whether an element of this name is a unit."""

    def take_text(self, language: str) -> None:
        """Takes the element that has just opened for the unit's text in `language`."""
        self._side, self._side_depth = [], len(self.path)
        self._texts.setdefault(language, self._side)

    def refuse(self, cause: str) -> NoReturn:
        raise UserError(f"{self.file}, line {self.parser.CurrentLineNumber}: {cause}")

    def units(self) -> Units:
        pending, parser = 0, self.parser
        with open_text(self.file, lambda: f", after line {parser.CurrentLineNumber}") as stream:
            chunk = stream.read(_CHUNK).lstrip("\ufeff").lstrip()
            try:
                while chunk:
                    bad = UNDECODABLE.search(chunk)
                    parser.Parse(chunk[: bad.start()] if bad else chunk, False)
                    if bad:
                        raise not_text(self.file, parser.CurrentLineNumber, bad[0])
                    if (pending := 0 if self._finished else pending + len(chunk)) > MAX_UNIT:
                        self.refuse(f"a unit of over {MAX_UNIT:,} characters; divide it")
                    yield from self._finished
                    self._finished, chunk = [], stream.read(_CHUNK)
                parser.Parse("", True)
            except expat.ExpatError as error:
                cause = expat.ErrorString(error.code)
                self.refuse(f"truncated or broken XML ({cause}); mend it, or fetch it again")
        yield from self._finished

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self.path.append(name := name.lower().rpartition(":")[2])
        if len(self.path) > MAX_DEPTH:
            self.refuse(f"elements are nested over {MAX_DEPTH} deep, which no translation needs")
        if self._side is None:
            self.opened(name, {key.lower(): value for key, value in attributes.items()})
        elif name in self.placeholders:
            self._side.append(_GAP)

    def _text(self, text: str) -> None:
        if self._side is not None and self.path[-1] not in CODES and "sub" not in self.path:
            self._side.append(text)

    def _end(self, _: str) -> None:
        if len(self.path) == self._side_depth:
            self._side, self._side_depth = None, 0
        if self.ends_unit(self.path.pop()) and self._texts:
            texts = {tag: _joined("".join(parts)) for tag, parts in self._texts.items()}
            self._finished.append((self.parser.CurrentLineNumber, texts))
            self._texts = {}


def _joined(text: str) -> str:
    """A segment's text, with a space where a placeholder is all that parts two words."""
    if _GAP in text:
        text = re.sub(rf"(?<=[^\s(\[«“{_GAP}]){_GAP}+(?=\w)", " ", text).replace(_GAP, "")
    return collapse_spaces(text)
