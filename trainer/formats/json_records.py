"""Reading JSON: a record on each line, an array of records, or a table as pandas writes it."""

import json
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import ijson

from unicoder.errors import UserError
from unicoder.trainer.formats.text import (
    MAX_DEPTH,
    MAX_RECORD,
    File,
    decoded,
    open_text,
    raw_lines,
    suffix_of,
    too_long,
)

Values = Iterator[tuple[int, Any]]  # each with its line, or its place in the array
MAX_JSON = 1 << 29  # characters in a file that is read whole; SQuAD has 42 million


def read_json(file: File) -> Any:
    """Returns the one value that a whole file holds."""
    with open_text(file) as stream:
        text = decoded(stream.read(MAX_JSON + 1), file)
    if len(text) > MAX_JSON:
        raise too_long(str(file), MAX_JSON)
    return _parse(text, str(file))


def has_value_per_line(file: File, start: str) -> bool:
    if start.startswith("{") and suffix_of(file) != ".json":
        return True
    with open_text(file) as stream:
        lines = filter(None, map(str.strip, iter(lambda: stream.readline(MAX_RECORD), "")))
        # Within one value, a comma would stand between the two.
        return next(lines, "").endswith(("}", "]")) and next(lines, "").startswith(("{", "["))


def json_lines(file: File) -> Values:
    for number, line in enumerate(raw_lines(file, MAX_RECORD), 1):
        yield number, _parse(line, f"{file}, line {number}") if line.strip() else []


def json_items(file: File) -> Values:
    """Yields the records of a file that is one JSON value. A large array is not held whole."""
    with open_text(file) as stream:
        text = decoded(stream.read(MAX_RECORD + 1), file)
    if len(text) <= MAX_RECORD:
        yield from enumerate(_records_in(_parse(text, str(file))), 1)
    elif text.lstrip().startswith("["):
        yield from _streamed(file)
    else:
        raise too_long(f"{file}, record 1", MAX_RECORD)


def _records_in(value: Any) -> list[Any]:
    """Returns the records of an array, or of an object in any orientation that pandas writes."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if isinstance(rows := value.get("data"), list):
        return [value["columns"], *rows] if "columns" in value else rows
    if value and all(key.isdecimal() and not isinstance(value[key], dict | list) for key in value):
        return [{"text": cell} for cell in value.values()]  # a Series
    if "translation" in value or not all(isinstance(each, dict | list) for each in value.values()):
        return [value]
    if all(key.isdecimal() for key in value) and not any("0" in each for each in value.values()):
        return list(value.values())
    records: dict[object, dict[str, Any]] = {}
    for name, column in value.items():
        for index, cell in column.items() if isinstance(column, dict) else enumerate(column):
            records.setdefault(index, {})[name] = cell
    return list(records.values())


def _streamed(file: File) -> Values:
    number, pending, line = 0, 0, 1  # `pending` counts the characters since the last record

    def read(size: int) -> bytes:
        nonlocal pending, line
        text = decoded(stream.read(size), file, line)
        pending, line = pending + len(text), line + text.count("\n")
        if pending > MAX_RECORD:
            raise too_long(f"{file}, record {number + 1}", MAX_RECORD)
        return text.encode()

    with open_text(file) as stream:
        try:
            for item in ijson.items(SimpleNamespace(read=read), "item", use_float=True):
                number, pending = number + 1, 0
                yield number, item
        except ijson.JSONError as error:
            raise _invalid(f"{file}, record {number + 1}", str(error).split("\n")[0]) from None


def _parse(text: str, place: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except RecursionError:
        raise UserError(f"{place}: nested too deeply, over {MAX_DEPTH} levels") from None
    except ValueError as error:
        raise _invalid(place, error) from None


def _invalid(place: str, cause: object) -> UserError:
    return UserError(f"{place}: not valid JSON ({cause}); mend it, or fetch it again")
