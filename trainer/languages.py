"""Language tags."""

import re

from unicoder.errors import UserError

_TAG = re.compile(r"[A-Za-z][A-Za-z0-9]{0,15}([-_][A-Za-z0-9]{1,15}){0,3}")


def is_tag(text: str) -> bool:
    return _TAG.fullmatch(text) is not None


def canonical(tag: str) -> str:
    """`tag` in BCP 47's letter case, so that `PT-br` and `pt-BR` are one language."""
    if not is_tag(tag):
        raise UserError(f"{tag!r} is not a language tag; use one such as gu, pt-BR or zh_Hant")
    first, *rest = re.split("([-_])", tag.lower())
    return first + "".join({2: part.upper(), 4: part.title()}.get(len(part), part) for part in rest)
