"""Finding the files that translate one another line by line."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import islice
from pathlib import PurePath

from unicoder.errors import UserError
from unicoder.trainer.base.languages import is_tag, standard
from unicoder.trainer.formats.forms import form_of, pivot_among
from unicoder.trainer.formats.language_check import FEWEST_LINES, lengths_agree
from unicoder.trainer.formats.naming import SPLITS, read_name
from unicoder.trainer.formats.tables import GLANCE
from unicoder.trainer.formats.text import File, aligned_lines, lines, plain_name

Sides = dict[str, File]  # by language
_ROLE = re.compile(r"[-_.](src|ref)(?=[-_.])")  # as in WMT's newstest2014-src.en.sgm


def stem_and_side(file: File) -> tuple[str, str]:
    """A file's path up to its last dot, and what follows, which may be a language or `ids`."""
    stem, _, side = plain_name(file).lower().removesuffix(".txt").rpartition(".")
    return f"{str(file).rpartition('/')[0]}/{stem}", side


def pair_up(
    files: Iterable[File], unused: list[File], all_paired: bool = False, pivot: str | None = None
) -> list[Sides]:
    """The pairs among the files. Those that are in none are added to `unused`.

    `<name>.<a>-<b>.<a>` and `.<b>` are a pair by their names. So are files whose names differ
    only in a language, if they are known to be `all_paired` or their lines show it. Of more than
    two such, each is paired with the `pivot`.
    """
    named: dict[str, Sides] = defaultdict(dict)
    alike: dict[tuple[str, ...], Sides] = defaultdict(dict)
    split = {file: stem_and_side(file) for file in files}
    claims = Counter(stem for stem, side in split.values() if _names(stem, side))
    for file, (stem, side) in split.items():
        # In wiki-en-train.en, `en-train` only looks like a pair.
        if _names(stem, side) and (claims[stem] == 2 or not _has_split(stem)):
            if (twin := named[stem].setdefault(standard(side), file)) != file:
                raise UserError(f"{twin} and {file} are the same side of one source; remove one")
        elif not _join(alike, file):
            unused.append(file)
    found = [_in_order(stem, sides) for stem, sides in named.items()]
    for sides in alike.values():
        hub = pivot_among(list(sides), pivot)
        pairs = [{tag: file, hub: sides[hub]} for tag, file in sides.items() if tag != hub]
        found += (pairs := [pair for pair in pairs if all_paired or _are_aligned(pair)])
        unused += [file for tag, file in sides.items() if not any(tag in pair for pair in pairs)]
    return found


def _names(stem: str, side: str) -> bool:
    """Whether `stem` ends in a pair of languages, of which `side` is one."""
    ending = re.split("[./]", stem)[-1]
    return is_tag(side) and bool(re.search(rf"(^|[-_]){side}-\w|\w-{side}$", ending))


def _has_split(stem: str) -> bool:
    return not SPLITS.keys().isdisjoint(re.split("[-_]", re.split("[./]", stem)[-1]))


def _in_order(stem: str, sides: Sides) -> Sides:
    """The two sides, in the order that their name has them."""
    if len(sides) != 2:
        raise UserError(
            f"{', '.join(map(str, sides.values()))} must be one of exactly two files, "
            f"{stem.rpartition('/')[2]}.<language>, one for each side"
        )
    return dict(sorted(sides.items(), key=lambda side: stem.endswith(stem_and_side(side[1])[1])))


def _join(alike: dict[tuple[str, ...], Sides], file: File) -> bool:
    """Puts a file with those whose paths differ only in the language. False if it has no place."""
    named = read_name(file)
    if not (named.language and named.around) or named.translated_from:
        return False
    if (form := form_of(file)) not in ("plain", "sgml"):
        return False
    around = (_ROLE.sub("", part.lower()) for part in named.around)
    key = str(PurePath(str(file)).parent.parent), form, *around
    return alike[key].setdefault(named.language, file) == file


def _are_aligned(sides: Sides) -> bool:
    """Whether two files translate each other: a long line has a long translation."""
    first, second = sides.values()
    named = read_name(first)
    if form_of(first) == "sgml" or set(named.pair or ()) == set(sides):
        return True
    try:
        count = sum(1 for _ in aligned_lines(first, second))
    except UserError:  # they differ in length, or reading one alone will say what is wrong
        return False
    is_related = lengths_agree(
        *(islice(lines(file), min(count, GLANCE)) for file in (first, second))
    )
    is_telling = count >= FEWEST_LINES
    if (is_related and is_telling) or (named.split and not is_telling) or not count:
        return bool(count)
    a, b = sides
    raise UserError(
        f"{first} and {second} both have {count:,} lines, and may be a pair or two texts of their "
        f"own; move them to parallel/, or to mono/{a}/ and mono/{b}/"
    )
