"""Language tags: one for each language, however it is spelt."""

import re
from collections.abc import Collection
from functools import lru_cache

import langcodes
from langcodes.data_dicts import LIKELY_SUBTAGS, MACROLANGUAGES

from unicoder.errors import UserError
from unicoder.trainer.base.language_names import code_named

_TAG = re.compile(r"[A-Za-z][A-Za-z0-9]{0,15}([-_][A-Za-z0-9]{1,15}){0,3}")
_CODE = re.compile(r"([a-z]{2,3})([-_][A-Z][a-z]{3})?([-_]([A-Z]{2}|\d{3}))?")
# What OPUS, mBART and FLORES write for languages that have a plainer tag.
_ALIASES = {"jp": "ja", "zhs": "zh", "zht": "zh-Hant", "zh-CN": "zh", "zh-Hans-CN": "zh",
           "ko-Hang": "ko", "kor-Hang": "ko", "ar-AR": "ar"}  # fmt: skip
# `langcodes` would turn these into Filipino, Akan and Serbian, which corpora keep apart from them.
_DISTINCT = {"tl": "tl", "tgl": "tl", "tw": "tw", "twi": "tw", "sh": "sh", "hbs": "sh"}
_ALEMANNIC = "als"  # on Wikipedia; in ISO 639, and as FLORES' als_Latn, it is Albanian
_USUAL_MEMBERS = {"no": "nb", "ps": "pbt", "qu": "quy", "ff": "fuv"}  # of those macrolanguages


def is_tag(text: str) -> bool:
    """Whether `text` has the shape of a tag. It need not be a registered one."""
    return _TAG.fullmatch(text) is not None


def canonical(tag: str) -> str:
    """The tag in BCP 47's letter case, and otherwise as it was written: `PT_br` is `pt_BR`."""
    if not is_tag(tag):
        raise UserError(f"{tag!r} is not a language tag; use one such as gu, pt-BR or zh_Hant")
    first, *rest = re.split("([-_])", tag.lower())
    return first + "".join({2: part.upper(), 4: part.title()}.get(len(part), part) for part in rest)


@lru_cache(4096)
def standard(text: str) -> str:
    """The one tag of the language that a code or a name stands for.

    `eng`, `eng_Latn` and `English` are `en`. A region, and a script that is not the language's
    usual one, are kept. A tag that no registry knows is the user's own, and stays.
    """
    if not (is_tag(text) and langcodes.tag_is_valid(text)):
        text = code_named(text) or text
    tag = canonical(text).replace("_", "-").removesuffix("-XX")
    tag = _ALIASES.get(tag, tag)
    if tag == _ALEMANNIC or not langcodes.tag_is_valid(tag):
        return tag
    language = langcodes.get(tag).prefer_macrolanguage()
    code = _DISTINCT.get(tag.partition("-")[0], language.language)
    usual = script_of("-".join(filter(None, [code, language.territory]))) or "Latn"
    script = None if language.script == usual else language.script
    tag = language.update_dict({"language": code, "script": script}).to_tag()
    return _ALIASES.get(tag, tag)


@lru_cache(4096)
def script_of(tag: str) -> str | None:
    """The ISO 15924 code of the script that a language is written in, if that is known."""
    if not langcodes.tag_is_valid(tag):
        return None
    language = langcodes.get(tag)
    for code in (language.language, MACROLANGUAGES.get(language.language or "")):
        if language.script or code in LIKELY_SUBTAGS:
            return language.update_dict({"language": code}).maximize().script
    return None


@lru_cache(4096)
def base_language(tag: str) -> str:
    """The language's code without region or script: `zh` for `cmn_Hant`."""
    return standard(tag).partition("-")[0] if is_tag(tag) else tag


def matching(tag: str, known: Collection[str]) -> str | None:
    """The one of the `known` tags that is the same language, in whatever spelling they have."""
    if tag in known:
        return tag
    if is_tag(tag) and canonical(tag) in known:
        return canonical(tag)
    wanted = standard(tag)
    same = [other for other in known if is_tag(other) and standard(other) == wanted]
    return wanted if wanted in same else next(iter(same), None)


def closest(tag: str, known: Collection[str]) -> str | None:
    """As `matching`; or else a known tag of another region, or of the same macrolanguage."""
    if found := matching(tag, known):
        return found
    wanted = standard(tag)
    code = base_language(wanted)
    alike = [other for other in known if is_tag(other) and _script(other) == _script(wanted)]
    for codes in ([code], [_USUAL_MEMBERS.get(code)], _related_codes(code)):
        if found := min((t for t in alike if base_language(t) in codes), key=len, default=None):
            return found
    return None


def _script(tag: str) -> str | None:
    return script_of(standard(tag))


def _related_codes(code: str) -> list[str | None]:
    """The codes that others use for the language: `fil` for `tl`, and `no` for `nb`."""
    return [{"tl": "fil", "fil": "tl", "tw": "ak"}.get(code)] + [
        macro for macro, member in _USUAL_MEMBERS.items() if member == code
    ]


def is_language(text: str, known: Collection[str] = (), letters: int = 2) -> bool:
    """Whether `text` is one of the `known` tags, or a registered code of up to so many letters."""
    if not is_tag(text):
        return False
    tag = canonical(text)
    code = _CODE.fullmatch(tag)
    is_registered = tag in _ALIASES or langcodes.tag_is_valid(tag)
    return tag in known or bool(code and len(code[1]) <= letters and is_registered)


def is_well_known(tag: str) -> bool:
    """Whether CLDR describes the language. ISO 639-3 also has most words of three letters."""
    code = base_language(tag)
    return code in LIKELY_SUBTAGS or code in MACROLANGUAGES or code in _DISTINCT


def is_spoken_there(tag: str) -> bool:
    """Whether a tag such as `pt-BR` names a region in which its language has speakers."""
    return langcodes.tag_is_valid(tag) and langcodes.get(tag).speaking_population() > 0


def named_language(name: str) -> str | None:
    """The tag of a well-known language from its code or its name, and None for any other word."""
    code = name if is_language(name, letters=3) else code_named(name)
    if code and (is_well_known(code) or re.search("[-_]", code)):
        return standard(code)
    return None


def language_name(tag: str) -> str:
    """A tag as a message shows it: `French (fr)`."""
    if not langcodes.tag_is_valid(tag):
        return tag
    return f"{langcodes.get(tag, normalize=False).language_name()} ({tag})"
