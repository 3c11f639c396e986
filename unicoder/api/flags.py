"""A command's flags are its function's parameters, each with its help as an `Annotated` string.

The parser, `help(unicoder.COMMAND)` and docs/flags.md are all made from the `Flag`s read here.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, Unpack, get_args, get_origin, get_type_hints

from unicoder.trainer.settings.run import RunSettings

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Flag:
    name: str
    annotation: Any
    description: str
    default: Any
    is_positional: bool = False
    section: str = ""  # only settings have one

    @property
    def help(self) -> str:
        """The description, with the default unless that is off, empty or in it already."""
        text, default = self.description, self.default
        if "(default" in text or default is False or default in (None, "", (), [], {}):
            return text
        if default is REQUIRED:
            return text if self.is_positional else f"{text} (required)"
        if isinstance(default, list):
            default = ",".join(map(str, default))
        return f"{text} (default: {'on' if default is True else default})"

    @property
    def is_switch(self) -> bool:
        return self.annotation is bool

    @property
    def takes_several_paths(self) -> bool:
        return _has(self.annotation, Sequence) and _has(self.annotation, PathLike)

    @property
    def metavar(self) -> str:
        """What stands for the value in the usage."""
        if self.is_positional:
            return self.name.upper()
        for kind, word in ((PathLike, "PATH"), (Path, "PATH"), (int, "N"), (float, "X")):
            if _has(self.annotation, kind) and not _has(self.annotation, dict):
                return word
        literals = (part for part in _parts(self.annotation) if get_origin(part) is Literal)
        if choices := [choice for literal in literals for choice in get_args(literal)]:
            return "{" + ",".join(choices) + "}"
        is_list = any(_has(self.annotation, kind) for kind in (Sequence, list, dict))
        return "A,B" if is_list else "TEXT"


def _parts(annotation: Any) -> Iterator[Any]:
    """Yields a type and all the types inside it."""
    yield annotation
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _parts(inner[0])
    elif origin in (Union, UnionType, Sequence, list):
        for each in inner:
            yield from _parts(each)


def _has(annotation: Any, kind: type) -> bool:
    return any((get_origin(part) or part) is kind for part in _parts(annotation))


def parameter_flags(function: Callable[..., Any]) -> list[Flag]:
    flags = []
    for name, parameter in inspect.signature(function).parameters.items():
        if get_origin(parameter.annotation) is Unpack:
            keys = get_type_hints(get_args(parameter.annotation)[0], include_extras=True)
            flags += [_flag(key, annotation, None, False) for key, annotation in keys.items()]
        elif parameter.kind is not parameter.VAR_KEYWORD:
            is_positional = parameter.kind is not parameter.KEYWORD_ONLY
            flags.append(_flag(name, parameter.annotation, parameter.default, is_positional))
    return flags


def _flag(name: str, annotation: Any, default: Any, is_positional: bool) -> Flag:
    texts = [note for note in get_args(annotation) if isinstance(note, str)]
    assert texts, f"the parameter `{name}` needs its help, as Annotated[TYPE, 'help']"
    return Flag(name, get_args(annotation)[0], texts[-1], default, is_positional)


def setting_flags(kind: type[RunSettings]) -> list[Flag]:
    return [
        Flag(
            name,
            field.annotation,
            field.description or "",
            REQUIRED if field.is_required() else field.default,
            section=field.title or "",
        )
        for name, field in kind.by_section()
    ]
