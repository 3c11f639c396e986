"""Finding a language's code from its name, in the tables that `langcodes` ships."""

import re
import unicodedata
from contextlib import suppress
from functools import cache
from typing import Any

import langcodes
from langcodes.tag_parser import LanguageTagError
from language_data.names import get_trie_value, load_trie, normalize_name
from language_data.util import data_filename

_QUALIFIED = re.compile(r"(.+?)[\s_]*\((.+)\)")  # French (France)
_SHORTEST_FOREIGN = 6  # letters; shorter names in other languages are too often ordinary words


def code_named(name: str) -> str | None:
    """The code for a name such as `toba_batak`, `Français` or `Chinese (Traditional)`."""
    if code := _look_up(name, "language"):
        return code
    if (parts := _QUALIFIED.fullmatch(name)) and (code := _look_up(parts[1], "language")):
        return "-".join(filter(None, [code, _qualifier(parts[2], code)]))
    code = _look_up(name, "language", written_in="und")
    if code and len(code) == 2 and len(name) >= _SHORTEST_FOREIGN:
        return code
    with suppress(LanguageTagError):
        if code and langcodes.get(code).autonym().casefold() == name.casefold():
            return code
    return None


def _qualifier(text: str, code: str) -> str | None:
    """The region or script that the brackets after a language's name give, if they give one."""
    if found := _look_up(text, "territory") or _look_up(text, "script"):
        return found
    is_region = len(text) == 2 and text.lower() != code and langcodes.tag_is_valid(f"und-{text}")
    return text.upper() if is_region else None


def _look_up(name: str, kind: str, written_in: str = "en") -> str | None:
    """An exact match. `langcodes.find` takes prefixes too, and so `english_reviews` for English."""
    key = normalize_name(unicodedata.normalize("NFC", name).replace("_", " "))
    names = _names(kind, written_in)
    return str(get_trie_value(names, key)) if key.isprintable() and key in names else None


@cache
def _names(kind: str, written_in: str) -> Any:
    return load_trie(data_filename(f"trie/{written_in}/name_to_{kind}.marisa"))
