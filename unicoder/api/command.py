"""What makes a function one of the commands."""

import inspect
import json
import re
from collections.abc import Callable, Sequence
from functools import wraps
from io import IOBase
from os import PathLike
from typing import Annotated, Any, ParamSpec, TypeVar

from pydantic import AfterValidator, Field, ValidationError, validate_call

from unicoder.api import process
from unicoder.errors import UserError, suggest
from unicoder.trainer.base.files import explain, from_home, kind_of
from unicoder.trainer.base.languages import named_language, standard
from unicoder.trainer.base.launch import Process
from unicoder.trainer.settings.run import RunSettings, flag

Keywords = ParamSpec("Keywords")
Returned = TypeVar("Returned")
Function = TypeVar("Function", bound=Callable[..., Any])

StrPath = Annotated[str | PathLike[str], AfterValidator(from_home)]
Names = str | Sequence[str]  # a list, or "a,b" as on the command line
Count = Annotated[int, Field(ge=1, lt=2**31)]
Result = dict[str, Any]  # what `--json` prints
HARMLESS = "load", "inspect", "init", "download"  # which change nothing in their process


def command(function: Callable[Keywords, Returned]) -> Callable[Keywords, Returned]:
    """Checks the arguments, and makes every fault of the user's a `UserError`.

    Called from a user's program, it runs in a child process, unless it is to write to an open file.
    """
    signature = inspect.signature(function)

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Callable[[], Returned]:
        name = function.__name__
        if Process.is_ours or name in HARMLESS or isinstance(keywords.get("out"), IOBase):
            return lambda: function(*arguments, **keywords)
        return lambda: process.in_child(name, arguments, keywords)

    check = validate_call(checked)

    @wraps(function)
    def call(*arguments: Keywords.args, **keywords: Keywords.kwargs) -> Returned:
        try:
            work = check(*arguments, **keywords)
        except ValidationError as error:
            first, names = error.errors()[0], list(signature.parameters)
            name = (
                names[at] if isinstance(at := first["loc"][0], int) and at < len(names) else str(at)
            )
            cause = first["msg"] if name in names else f"unknown; {suggest(name, names)}"
            if first["type"] == "unexpected_positional_argument":
                raise UserError(
                    f"{function.__name__} takes {first['input']!r} by name only"
                ) from None
            cause = "must be given" if first["type"].startswith("missing") else cause
            raise UserError(f"{flag(name)}: {cause.replace('Input should', 'must')}") from None
        try:
            return work()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise kind_of(error)(explain(error)) from None

    return call


def taking(kind: type[RunSettings]) -> Callable[[Function], Function]:
    """Spells out a function's `**settings` in its signature and docstring, for `help`."""

    def spell_out(function: Function) -> Function:
        signature, fields = inspect.signature(function), kind.by_section()
        *own, _ = signature.parameters.values()
        more = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=field.annotation
            )
            for name, field in fields
        ]
        vars(function)["__signature__"] = signature.replace(parameters=[*own, *more])
        lines = (f"    {name}: {field.description}" for name, field in fields)
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Settings:", *lines])
        return function

    return spell_out


def names_in(names: Names) -> list[str]:
    parts = re.split("[,;]", names) if isinstance(names, str) else names
    return [name.strip() for name in parts if name.strip()]


def languages_in(names: Names) -> list[str]:
    """The standard tags of a list of codes or names. Codes may also be parted by spaces."""
    parts = ([name] if named_language(name) else name.split() for name in names_in(names))
    return [standard(tag) for some in parts for tag in some]


def as_json(result: Result) -> Result:
    """Makes tuples lists, and keys strings, as printing and parsing it would."""
    parsed: Result = json.loads(json.dumps(result))
    return parsed


def two_languages(names: Names) -> list[str]:
    """As `languages_in`, for a flag that gives the languages of a pair, if it is given at all."""
    languages = languages_in(names)
    if languages and not len(languages) == len(set(languages)) == 2:
        raise UserError(f"--langs {','.join(languages)}: give two different languages, as en,sw")
    return languages
