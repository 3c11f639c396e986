"""Streaming the translation units of TMX, and of XLIFF 1.2 and 2."""

import re
from collections.abc import Iterator
from typing import Any, NoReturn
from xml.parsers import expat

from unicoder.errors import UserError
from unicoder.trainer.formats.tables import Record
from unicoder.trainer.formats.text import (
    MAX_DEPTH,
    MAX_LINE,
    File,
    decoded,
    hints_of,
    open_bytes,
    open_text,
)

MAX_UNIT = 8 * MAX_LINE
_UNITS = "tu", "trans-unit", "segment"  # in TMX, XLIFF 1.2 and XLIFF 2
_CODES = "bpt", "ept", "it", "ph", "ut"  # these hold the original file's markup, not text
_PLACEHOLDERS = "ph", "ut", "x", "cp"  # these stand for something between words
_ATTRIBUTES = {"source": ("source-language", "srclang"), "target": ("target-language", "trglang")}
_GAP = "\0"  # stands for a placeholder, as XML cannot hold it


class UnitReader:
    """Yields each unit's last line, and a record with its texts by language under `translation`."""

    def __init__(self, file: File) -> None:
        self.file, self.parser = file, expat.ParserCreate()
        self.parser.StartElementHandler, self.parser.EndElementHandler = self._start, self._end
        self.parser.CharacterDataHandler = self._text
        self.parser.EntityDeclHandler = lambda *_: self._refuse("it declares an entity; remove it")
        self._path = [""]  # the elements that are open
        self._languages: dict[str, str] = {}  # of the elements that hold text, by their name
        self._texts: dict[str, list[str]] = {}
        self._parts: list[str] = []  # of the text that is open
        self._text_depth = 0  # of that text, or 0 outside one
        self._finished: list[tuple[int, Record]] = []

    def __iter__(self) -> Iterator[tuple[int, Record]]:
        pending, is_given = 0, hints_of(self.file).encoding  # or else XML declares its encoding
        stream: Any
        with open_text(self.file) if is_given else open_bytes(self.file) as stream:
            chunk = stream.read(1 << 16).lstrip()
            try:
                while chunk:
                    line = self.parser.CurrentLineNumber
                    self.parser.Parse(decoded(chunk, self.file, line) if is_given else chunk)
                    if (pending := 0 if self._finished else pending + len(chunk)) > MAX_UNIT:
                        self._refuse(f"a unit of over {MAX_UNIT:,} characters; divide it")
                    yield from self._finished
                    self._finished, chunk = [], stream.read(1 << 16)
                self.parser.Parse(chunk, True)
            except (expat.ExpatError, ValueError, LookupError) as error:
                self._refuse(f"truncated or broken XML ({error}); mend it, or give its --encoding")
        yield from self._finished

    def _refuse(self, cause: str) -> NoReturn:
        raise UserError(f"{self.file}, line {self.parser.CurrentLineNumber}: {cause}")

    def _start(self, name: str, given: dict[str, str]) -> None:
        self._path.append(name := name.lower().rpartition(":")[2])
        attributes = {key.lower().removeprefix("xml:"): value for key, value in given.items()}
        if len(self._path) > MAX_DEPTH + 1:
            self._refuse(f"elements are nested over {MAX_DEPTH} deep, which no translation needs")
        if self._text_depth:
            self._parts.append(_GAP if name in _PLACEHOLDERS else "")
        elif name == "tuv":
            self._languages["seg"] = attributes.get("lang", "")
        elif name == "xliff" or (name == "file" and "source-language" in attributes):
            for side, (older, newer) in _ATTRIBUTES.items():
                self._languages[side] = attributes.get(older) or attributes.get(newer, "")
        elif name == "seg" or (name in _ATTRIBUTES and self._path[-2] in _UNITS):
            tag = attributes.get("lang") or self._languages.get(name, "")
            if not tag and name != "seg":
                self._refuse(f'no language is given for <{name}>; add {name}-language="…"')
            self._parts, self._text_depth = [], len(self._path)
            self._texts.setdefault(tag, self._parts)

    def _text(self, text: str) -> None:
        if self._text_depth and self._path[-1] not in _CODES and "sub" not in self._path:
            self._parts.append(text)

    def _end(self, _: str) -> None:
        if len(self._path) == self._text_depth:
            self._text_depth = 0
        if self._path.pop() in _UNITS:
            texts = {tag: _joined("".join(parts)) for tag, parts in self._texts.items()}
            self._finished.append((self.parser.CurrentLineNumber, {"translation": texts}))
            self._texts = {}


def _joined(text: str) -> str:
    """Returns a segment's text, with a space where a placeholder is all that parts two words."""
    if _GAP in text:
        text = re.sub(rf"(?<=[^\s(\[«“{_GAP}]){_GAP}+(?=\w)", " ", text).replace(_GAP, "")
    return text
