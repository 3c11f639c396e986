"""Language tags."""

import re
from collections.abc import Collection
from contextlib import suppress

import langcodes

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


def is_language(text: str, known: Collection[str] = (), letters: int = 2) -> bool:
    """For part of a file's name, which may be any word: a registered code, or one of `known`."""
    if not is_tag(text):
        return False
    usual = re.fullmatch(
        rf"[a-z]{{2,{letters}}}([-_]([A-Z]{{2}}|[A-Z][a-z]{{3}}))?", canonical(text)
    )
    return canonical(text) in known or bool(usual and langcodes.tag_is_valid(text))


def pair_in(text: str) -> tuple[str, str] | None:
    """The two languages of `en-fr`, `en_fr` or `ar-pt-BR`. But `pt-BR` is one."""
    if re.fullmatch("[a-z]{2,3}[-_][A-Z]{2}", text):
        return None
    for mark in re.finditer("[-_]", text[:40]):
        first, second = text[: mark.start()], text[mark.end() :]
        if all(is_language(side, letters=2 + (mark[0] == "-")) for side in (first, second)):
            return canonical(first), canonical(second)
    return None


def named_language(name: str) -> str | None:
    """From a code, as `sw` or `swa`; or from the language's name, in English or in itself."""
    if is_language(name):
        return canonical(name)
    if not name.isalpha() or len(name) > 20:
        return None
    if len(name) == 3 and langcodes.tag_is_valid(name):  # as most words of three letters are
        short = langcodes.standardize_tag(name, macro=True)
        return short if len(short) == 2 else None
    with suppress(LookupError):
        found = langcodes.find(name)
        if name.casefold() in (found.display_name().casefold(), found.autonym().casefold()):
            return str(found)
    return None
