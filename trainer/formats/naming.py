"""What a file's path, or a column's name, says of language and split.

Every command asks here, so that a name means the same to all of them.
"""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path, PurePath
from typing import NamedTuple

from unicoder.trainer.base.language_names import code_named
from unicoder.trainer.base.languages import (
    base_language,
    canonical,
    is_language,
    is_spoken_there,
    is_tag,
    is_well_known,
    named_language,
    standard,
)
from unicoder.trainer.formats.text import File, plain_name

SPLITS = {"train": "train", "training": "train", "dev": "dev", "valid": "dev", "val": "dev",
          "validation": "dev", "test": "test", "testing": "test", "devtest": "test"}  # fmt: skip
# Each of these is some language's code or name, and in a path or a header it never means that.
NEVER = frozenset(
    """all and bpe col csv dat data dev doc for ids idx key label log mono new num old org
    out pos raw ref row sgm set src sub tag text tgt the tmp tmx tok trg tsv txt uid url val xlf
    xml zip jan feb apr jun jul aug sep oct nov dec""".split()  # noqa: SIM905
)
# These may mean it, and are as likely to be words or abbreviations.
_WORDS = frozenset(
    """ab am an as be ie in io is ml mt my no or sa so to ts arg arm bak ben cat dan div est fin
    geo hat her ice lat lin lit mac mar may mon nav nor pan per pol run san sin sun tel ton vol""".split()  # noqa: SIM905, E501
)
_FILLERS = {"text", "texts", "sentence", "sentences", "translation", "source", "target", "src",
            "tgt", "original", "term"}  # fmt: skip
_NOT_DATA = {
    r"(eh)?thumbs\.db|desktop\.ini|icon\r|~\$.*|.*~|.*:zone\.identifier": "a program left it there",
    r".*\.(xlsb?|ods|numbers)": "it is a workbook of another kind (save it as .xlsx or CSV)",
    r".*\.(tar|tgz)": "it is a tar archive (unpack it)",
    r".*\.(srt|vtt|po)": "subtitles and gettext's catalogues are not read (convert it to TMX)",
    r"(readme|licen[cs]e).*|.*\.(docx?|pdf|ya?ml|md|png|jpe?g|gif|ico|lnk|pyc?|ipynb)": (
        "by its name it is not data that can be read"
    ),
}
_VARIETY = re.compile(r"[a-z]{2}[-_](rom|zaw|classical)")  # as CC-100 and Wikipedia name some
EXTRACTED = re.compile(r"(.*/)?[A-Z]{2}/wiki_\d+[.\w]*")  # WikiExtractor's AA is not Afar


class Named(NamedTuple):
    """What a file's path says of it."""

    split: str | None = None
    language: str | None = None
    translated_from: str | None = None
    pair: tuple[str, str] | None = None
    doubts: tuple[str, ...] = ()  # languages that its words might mean, `language` if it is unsure
    around: tuple[str, str] | None = None  # the path before and after the word for `language`


class _Mention(NamedTuple):
    """A run of words in a name that spells a language."""

    tag: str
    word: str
    start: int
    end: int
    is_sure: bool  # whether it means the language even within a longer name


def why_not_data(file: File) -> str | None:
    """Returns the reason to pass over a file by its name alone, if there is one."""
    if re.search("/(__MACOSX|@eaDir)/", str(file)):
        return "a file manager left it"
    name = plain_name(file).lower()
    return next((why for pattern, why in _NOT_DATA.items() if re.fullmatch(pattern, name)), None)


def read_name(file: File, root: Path | None = None, known: Collection[str] = ()) -> Named:
    """Returns what the path of `file` below `root` says; with no root, its name and its folder's.

    A word that stands alone, or beside the split, outranks one within a longer name. Between
    equals, the file's name outranks its folders'. The `known` tags need not be registered.
    """
    path = PurePath(str(file))
    folders = path.relative_to(root).parts[:-1] if root else path.parts[-2:-1]
    if EXTRACTED.fullmatch(str(path)):
        folders = folders[:-1]
    parts, named, is_settled = [*folders, plain_name(file)], Named(), False
    for depth, part in enumerate(parts):
        is_outside = not root and depth < len(folders)  # its name may be about anything
        words = [] if is_outside else re.split(r"[\W_]+", part.lower())
        split = next((SPLITS[word] for word in reversed(words) if word in SPLITS), named.split)
        found, is_firm = _read_part(part, known, whole_only=is_outside)
        doubts = tuple(dict.fromkeys([*named.doubts, *found.doubts]))
        named = named._replace(split=split, pair=found.pair or named.pair, doubts=doubts)
        if found.around and (is_firm or not is_settled):
            before, after = found.around
            around = "/".join([*parts[:depth], before]), "/".join([after, *parts[depth + 1 :]])
            named = found._replace(split=split, pair=named.pair, doubts=doubts, around=around)
            is_settled = is_firm
    return named


def _read_part(part: str, known: Collection[str], whole_only: bool) -> tuple[Named, bool]:
    """Returns what one name of a path says, and whether its language is firmly given."""
    if mlqa := re.search(r"context-(\w\w)-question", part):
        language, origin = ("en", mlqa[1]) if "translate-test" in part else (mlqa[1], None)
        return Named(None, language, origin, around=(part, "")), True
    mentions, pair = list(_mentions(part, known)), None
    if both := _pair_among(mentions, part, whole_only):
        first, second = both
        pair, mentions = (first.tag, second.tag), [each for each in mentions if each not in both]
        if "to" in part[first.end : second.start].lower():
            around = part[: second.start], part[second.end :]
            return Named(None, second.tag, first.tag, pair, around=around), True
    alone = [each for each in mentions if _stands_alone(part, each.start, each.end)]
    mentions = alone if whole_only else mentions
    sure = [m for m in mentions if m.is_sure or (m in alone and m.word.lower() in _WORDS)]
    unsure = [m for m in mentions if m not in sure and (m in alone or is_well_known(m.tag))]
    firm = [each for each in sure if each in alone or _is_beside_split(part, each)]
    likely = firm or sure or [each for each in unsure if each in alone and is_well_known(each.tag)]
    doubts = tuple(each.tag for each in unsure)
    if not likely or (likely[-1] not in alone and len({each.tag for each in likely}) > 1):
        return Named(pair=pair, doubts=(*(pair or ()), *doubts, *(m.tag for m in likely))), False
    last, doubts = likely[-1], tuple(tag for tag in doubts if tag not in (pair or ()))
    around = part[: last.start], part[last.end :]
    return Named(None, last.tag, None, pair, doubts, around), last in firm or last in alone


def _mentions(part: str, known: Collection[str]) -> Iterator[_Mention]:
    """Yields each run of up to three words that spells a language, the longest first: `pt-BR`."""
    words, end = list(re.finditer(r"[^\W_]+", part)), 0
    for at, first in enumerate(words):
        for last in reversed(words[at : at + 3] if first.start() >= end else []):
            word = part[first.start() : last.end()]
            in_pair = "-" in part[max(0, first.start() - 1) : last.end() + 1]
            if "." not in word and (tag := _spelt(word, known, in_pair)):
                end = last.end()
                yield _Mention(tag, word, first.start(), end, _is_sure(word, tag, known))
                break


def _spelt(word: str, known: Collection[str], in_pair: bool) -> str | None:
    is_variety = _VARIETY.fullmatch(word) and is_language(word[:2])
    if is_variety or (is_tag(word) and canonical(word) in known):
        return standard(word)
    is_backup = word.lower() == "bak" and not in_pair  # in eng-bak it is Bashkir
    if word.lower() in NEVER or word.lower() in SPLITS or is_backup:
        return None
    if is_language(word, letters=3):
        return standard(word) if _is_one_language(word, in_pair) else None
    code = code_named(word) if len(word) > 3 else None
    return standard(code) if code else None


def _is_one_language(code: str, in_pair: bool) -> bool:
    """Whether a code's last part is its region or script: `pt_br` is one language, `en_fr` two."""
    first, *rest = re.split("[-_]", code)
    if rest[1:]:  # a script, and then a region or the next language: swh_Latn-fr
        return not rest[1].islower() and is_spoken_there(code)
    if not rest or len(rest[0]) != 2:
        return first.lower() not in NEVER
    if first.islower() and rest[0].isupper():
        return is_well_known(first)
    if code.lower().replace("_", "-") in ("pt-br", "zh-tw", f"{first}-{first}".lower()):
        return True
    is_bound = "_" in code and in_pair  # as in en-fr_ca
    return is_spoken_there(canonical(code)) and (is_bound or not is_language(rest[0]))


def _pair_among(
    mentions: list[_Mention], part: str, whole_only: bool
) -> tuple[_Mention, _Mention] | None:
    """Returns the last two joined as in `en-fr`, `en_fr` or `en-to-fr`. Sure ones come first."""
    sure, unsure = None, None
    joiners = [each for each in mentions[1:-1] if each.word.lower() == "to"]
    for first, second in pairwise(each for each in mentions if each not in joiners):
        between = part[first.end : second.start]
        if first.tag == second.tag or not re.fullmatch(r"[-_]|[-_ ]to[-_ ]", between, re.I):
            continue
        is_alone = _stands_alone(part, first.start, second.end)
        are_known = is_well_known(first.tag) and is_well_known(second.tag)
        is_within = are_known and not whole_only
        is_likely = (first.is_sure or second.is_sure) and "_" not in between
        if first.is_sure and second.is_sure and (is_alone or is_within):
            sure = first, second
        elif (is_alone and (between != "_" or are_known)) or (is_within and is_likely):
            unsure = first, second
    return sure or unsure


def _is_sure(word: str, tag: str, known: Collection[str]) -> bool:
    if word.lower() in _WORDS:
        return False
    if len(base_language(tag)) == 2 or (is_tag(word) and canonical(word) in known):
        return True
    # `bbc` and `sms` are codes too, while `bbc_Latn` leaves no doubt.
    return len(word) > 3 if is_language(word, letters=3) else is_well_known(tag) and len(word) > 5


def _stands_alone(part: str, start: int, end: int) -> bool:
    """Whether the words are all that lies between two dots, but for a copy's ` (1)`."""
    return part[:start][-1:] in ("", ".") and bool(re.match(r"( ?\(\d+\))?(\.|$)", part[end:]))


def _is_beside_split(part: str, mention: _Mention) -> bool:
    before = re.split(r"[\W_]", part[: max(0, mention.start - 1)])[-1]
    after = re.split(r"[\W_]", part[mention.end + 1 :])[0]
    return before.lower() in SPLITS or after.lower() in SPLITS


def column_language(name: str) -> str | None:
    """Returns the language that a column is named for, as `fra_latn` or `french_(france)` are."""
    bare = "_".join(word for word in name.split("_") if word.strip("()") not in _FILLERS)
    if bare in NEVER or bare.endswith("_id") or len(bare) > 50:
        return None
    return named_language(bare)


def may_be_word(name: str) -> bool:
    """Whether a column's name is a language's code and an ordinary heading too, as `id` is."""
    is_rare = is_language(name, letters=3) and len(standard(name)) == 3
    return is_rare or name in _WORDS or name == "id"
