"""Reading JSON: a record on each line, an array of records, or one whole value."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from unicoder.errors import UserError
from unicoder.trainer.formats.text import UNDECODABLE, File, not_text, open_text

Objects = Iterator[tuple[int, dict[str, Any]]]  # each with its line, or its place in the array
MAX_RECORD = 1 << 24  # characters in a record, which may hold a whole document
MAX_JSON = 1 << 29  # characters in a file that is read whole; SQuAD has 42 million
MAX_DEPTH = 100  # of lists and objects within a record
_MARK, _DECODER = re.compile(r"[^\s\ufeff]"), json.JSONDecoder(strict=False)
_CHUNK = 1 << 16


def is_json_lines(start: str) -> bool:
    """Whether a file that starts so has a JSON object on each line."""
    return re.match(r'\{\s*"', start) is not None


def is_json_array(start: str) -> bool:
    """Whether a file that starts so is one JSON array of objects."""
    return re.match(r'\[\s*\{\s*"', start) is not None


def read_json(path: File) -> Any:
    """The one value that a whole file holds."""
    with open_text(path) as file:
        text = file.read(MAX_JSON + 1).lstrip("\ufeff")
    if len(text) > MAX_JSON:
        raise UserError(f"{path} has over {MAX_JSON:,} characters; divide it")
    if bad := UNDECODABLE.search(text):
        raise not_text(path, text.count("\n", 0, bad.start()) + 1, bad[0])
    return _parse(text, str(path))


def json_lines(path: File) -> Objects:
    """Yields the object on each line."""
    number = 0
    with open_text(path, lambda: f", after line {number}") as file:
        while line := file.readline(MAX_RECORD + 1):
            number += 1
            place = f"{path}, line {number}"
            if len(line) > MAX_RECORD:
                raise UserError(f"{place}: longer than {MAX_RECORD:,} characters; divide it")
            if bad := UNDECODABLE.search(line):
                raise not_text(path, number, bad[0])
            if "\r{" in line:
                raise UserError(f"{path} ends its lines with CR alone; save it with LF or CRLF")
            if line := line.lstrip("\ufeff").strip():
                if line == "{" or not isinstance(record := _parse(line, place), dict):
                    raise UserError(
                        f"{place}: expected a whole JSON object on each line, or one array of them"
                    )
                if line.count("{") + line.count("[") > MAX_DEPTH:
                    _check_depth(record, place)
                yield number, record


def json_array(path: File) -> Objects:
    """Yields each item of an array, without holding the whole. A string is a record's `text`."""
    with open_text(path) as file:
        window = _Window(path, file)
        window.next_mark()  # the opening bracket
        number, mark = 0, window.next_mark() if window.peek() == "]" else ","
        while mark == ",":
            number += 1
            place = f"{path}, record {number}"
            yield number, _as_record(window.next_value(place), place)
            mark = window.next_mark()
        if mark != "]" or window.peek():
            raise _invalid(f"{path}, after record {number}", "expected a comma, or the array's end")


class _Window:
    """The part of a JSON file that is being parsed, and as much after it as a value needs."""

    def __init__(self, path: File, file: TextIO) -> None:
        self.path, self.file, self.text, self.at, self.line = path, file, "", 0, 1

    def peek(self) -> str:
        """The next character that is not white space, or an empty string at the file's end."""
        while not (found := _MARK.search(self.text, self.at)):
            self.at = len(self.text)
            if not self._widen():
                return ""
        self.at = found.start()
        return found[0]

    def next_mark(self) -> str:
        mark = self.peek()
        self.at += len(mark)
        return mark

    def next_value(self, place: str) -> Any:
        self.peek()
        while True:
            try:
                value, self.at = _DECODER.raw_decode(self.text, self.at)
                return value
            except RecursionError:
                raise _too_deep(place) from None
            except ValueError as error:
                cause = getattr(error, "msg", error)
                if len(self.text) - self.at > MAX_RECORD:
                    raise UserError(
                        f"{place}: longer than {MAX_RECORD:,} characters, or not valid JSON "
                        f"({cause}); divide it, or mend it"
                    ) from None
                if not self._widen():
                    raise _invalid(place, cause) from None

    def _widen(self) -> bool:
        """Drops what is parsed, and doubles the rest. False at the end of the file."""
        more = self.file.read(max(_CHUNK, len(self.text) - self.at))
        if bad := UNDECODABLE.search(more):
            raise not_text(self.path, self.line + more.count("\n", 0, bad.start()), bad[0])
        self.text, self.at = self.text[self.at :] + more, 0
        self.line += more.count("\n")
        return bool(more)


def _as_record(item: Any, place: str) -> dict[str, Any]:
    _check_depth(item, place)
    if isinstance(item, str):
        return {"text": item}
    if not isinstance(item, dict):
        raise UserError(f'{place}: expected an object such as {{"text": …}}, or a string')
    return item


def _check_depth(value: Any, place: str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (nested := [each for each in level if isinstance(each, list | dict)]):
            return
        level = [x for each in nested for x in (each.values() if isinstance(each, dict) else each)]
    raise _too_deep(place)


def _invalid(place: str, cause: object) -> UserError:
    return UserError(f"{place}: not valid JSON ({cause}); mend it, or fetch it again")


def _too_deep(place: str) -> UserError:
    return UserError(f"{place}: nested too deeply, over {MAX_DEPTH} levels; flatten it")


def _parse(text: str, place: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except RecursionError:
        raise _too_deep(place) from None
    except ValueError as error:
        raise _invalid(place, error) from None
