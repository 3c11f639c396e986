"""Reading JSON: a record on each line, an array of records, or one whole value."""

import json
import re
from collections.abc import Iterator
from typing import Any

import ijson

from unicoder.errors import UserError
from unicoder.trainer.formats.text import UNDECODABLE, File, not_text, open_text

Objects = Iterator[tuple[int, dict[str, Any]]]  # each with its line, or its place in the array
MAX_RECORD = 1 << 24  # characters in a record, which may hold a whole document
MAX_JSON = 1 << 29  # characters in a file that is read whole; SQuAD has 42 million
MAX_DEPTH = 100  # of lists and objects within a record
_NEST = re.compile(rf'(?:\[\s*+|\{{\s*+"[^"]*+"\s*+:\s*+){{{MAX_DEPTH + 2}}}')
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
    items, number, line, pending = ijson.sendable_list(), 0, 1, 0
    parser = ijson.items_coro(items, "item", use_float=True)
    with open_text(path) as file:
        chunk = file.read(_CHUNK).lstrip("\ufeff")
        try:
            while chunk:
                if bad := UNDECODABLE.search(chunk):
                    raise not_text(path, line + chunk.count("\n", 0, bad.start()), bad[0])
                # ijson's memory grows with the square of the depth, so a nest must not reach it.
                if _NEST.search(chunk):
                    raise _too_deep(f"{path}, near record {number + 1}")
                parser.send(chunk.encode())
                if (pending := 0 if items else pending + len(chunk)) > MAX_RECORD:
                    raise UserError(
                        f"{path}, record {number + 1}: longer than {MAX_RECORD:,} characters; "
                        "divide it"
                    )
                for item in items:
                    number += 1
                    yield number, _as_record(item, f"{path}, record {number}")
                items.clear()
                chunk, line = file.read(_CHUNK), line + chunk.count("\n")
            parser.close()
        except (ijson.JSONError, UnicodeError) as error:
            cause = " ".join(str(error).removesuffix("(right here) ------^\n").split())[:200]
            raise UserError(
                f"{path}, after record {number + len(items)}: not valid JSON ({cause}); mend it, "
                "or fetch it again"
            ) from None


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
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [x for some in inner if _is_nested(some) for x in some if _is_nested(x)]):
            return
    raise _too_deep(place)


def _is_nested(value: Any) -> bool:
    return not isinstance(value, str | int | float | None)


def _too_deep(place: str) -> UserError:
    return UserError(f"{place}: nested too deeply, over {MAX_DEPTH} levels; flatten it")


def _parse(text: str, place: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except RecursionError:
        raise _too_deep(place) from None
    except ValueError as error:
        raise UserError(f"{place}: not valid JSON ({error}); mend it, or fetch it again") from None
