"""The decorator that makes a function a command."""

import inspect
import json
from collections.abc import Callable
from functools import partial, wraps
from io import IOBase
from typing import Any, ParamSpec, TypeVar

from pydantic import ValidationError, validate_call

from unicoder.api import process
from unicoder.api.flags import Flag, parameter_flags, setting_flags
from unicoder.errors import UserError, suggest
from unicoder.trainer.base.files import explain, kind_of
from unicoder.trainer.base.launch import Process
from unicoder.trainer.settings.run import RunSettings, flag

Keywords = ParamSpec("Keywords")
Returned = TypeVar("Returned")

Result = dict[str, Any]  # what `--json` prints
IN_THE_CALLERS_PROCESS = "load", "inspect", "init", "download"  # they change nothing in it


def command(
    function: Callable[Keywords, Returned], settings: type[RunSettings] | None = None
) -> Callable[Keywords, Returned]:
    """Checks a function's arguments, and makes every fault of the user's a `UserError`.

    Called from a user's program, it runs in a child process, unless it is to write to an open file.
    `unicoder --help` imports every command, so a command imports what is slow inside its body.
    """
    name = function.__name__
    flags = parameter_flags(function) + (setting_flags(settings) if settings else [])
    names = [each.name for each in flags]

    @wraps(function)
    def bind(*arguments: Any, **keywords: Any) -> Callable[[], Returned]:
        is_here = name in IN_THE_CALLERS_PROCESS or isinstance(keywords.get("out"), IOBase)
        if Process.is_ours or is_here:
            return partial(function, *arguments, **keywords)
        return partial(process.in_child, name, arguments, keywords)

    @wraps(function)
    def call(*arguments: Keywords.args, **keywords: Keywords.kwargs) -> Returned:
        for unknown in keywords.keys() - names:
            raise UserError(f"{flag(unknown)}: unknown; {suggest(unknown, names)}")
        try:
            work = validate_call(bind)(*arguments, **keywords)
        except ValidationError as error:
            raise UserError(_mistake(error, name, names)) from None
        try:
            return work()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise kind_of(error)(explain(error)) from None

    _document(call, flags)
    return call


def command_with(
    settings: type[RunSettings],
) -> Callable[[Callable[Keywords, Returned]], Callable[Keywords, Returned]]:
    """As `command`, for a function whose `**settings` are the fields of that class."""
    return lambda function: command(function, settings)


def flags_of(function: Callable[..., Any]) -> list[Flag]:
    flags: list[Flag] = vars(function)["flags"]
    return flags


def description_of(function: Callable[..., Any]) -> str:
    """Returns a command's own docstring, whose first line is its summary."""
    return inspect.getdoc(inspect.unwrap(function)) or ""


def _document(function: Callable[..., Any], flags: list[Flag]) -> None:
    """Gives `help` a signature without annotations, and a docstring that lists every keyword."""
    parameters = [
        inspect.Parameter(
            each.name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD
            if each.is_positional
            else inspect.Parameter.KEYWORD_ONLY,
            default=None if each.section else each.default,
        )
        for each in flags
    ]
    vars(function).update(flags=flags, __signature__=inspect.Signature(parameters))
    lines = (f"    {each.name}: {each.help}" for each in flags)
    function.__doc__ = "\n".join([description_of(function), "", "Args:", *lines])


def _mistake(error: ValidationError, command: str, names: list[str]) -> str:
    first = error.errors()[0]
    if first["type"] == "unexpected_positional_argument":
        return f"{command} takes {first['input']!r} by name only"
    place = first["loc"][0]
    name = names[place] if isinstance(place, int) else place
    if first["type"].startswith("missing"):
        return f"{flag(name)}: must be given"
    return f"{flag(name)}: {first['msg'].replace('Input should', 'must')}"


def as_json(result: Result) -> Result:
    """Makes tuples lists, and keys strings, as printing and parsing it would."""
    parsed: Result = json.loads(json.dumps(result))
    return parsed
