"""Finding the files that translate one another line by line."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import PurePath

from unicoder.errors import UserError
from unicoder.trainer.base.languages import is_tag, standard
from unicoder.trainer.formats.forms import Pivot, form_of
from unicoder.trainer.formats.language_check import FEWEST_LINES, lengths_agree
from unicoder.trainer.formats.naming import SPLITS, read_name
from unicoder.trainer.formats.tables import FIRST_ROWS
from unicoder.trainer.formats.text import File, aligned_lines, lines, plain_name

Sides = dict[str, File]  # by language
_ROLE = re.compile(r"[-_.](src|ref)(?=[-_.])")  # as in WMT's newstest2014-src.en.sgm


def stem_and_side(file: File) -> tuple[str, str]:
    """Returns a file's path up to its last dot, and what follows: maybe a language, or `ids`."""
    stem, _, side = plain_name(file).lower().removesuffix(".txt").rpartition(".")
    return f"{str(file).rpartition('/')[0]}/{stem}", side


def pair_up(files: Sequence[File], all_paired: bool, pivot: Pivot) -> Iterator[Sides]:
    """Yields the pairs among the files.

    `<name>.<a>-<b>.<a>` and `.<b>` are a pair by their names. So are files whose names differ
    only in a language, if they are known to be `all_paired` or their lines show it.
    """
    by_stem: dict[str, Sides] = defaultdict(dict)
    alike: dict[tuple[str, ...], Sides] = defaultdict(dict)
    names = {file: stem_and_side(file) for file in files}
    claims = Counter(stem for stem, side in names.values() if _is_side(stem, side))
    for file, (stem, side) in names.items():
        # In wiki-en-train.en, `en-train` only looks like a pair.
        has_split = SPLITS.keys() & re.split("[-_]", re.split("[./]", stem)[-1])
        if _is_side(stem, side) and (claims[stem] == 2 or not has_split):
            if (twin := by_stem[stem].setdefault(standard(side), file)) != file:
                raise UserError(f"{twin} and {file} are the same side of one source; remove one")
            continue
        named = read_name(file)
        is_original = named.language and not named.translated_from
        if named.around and is_original and (form := form_of(file)) in ("plain", "sgml"):
            around = (_ROLE.sub("", part.lower()) for part in named.around)
            key = str(PurePath(str(file)).parent.parent), form, *around
            alike[key].setdefault(str(named.language), file)
    for stem, sides in by_stem.items():
        if len(sides) != 2:
            raise UserError(
                f"{', '.join(map(str, sides.values()))} must be one of exactly two files, "
                f"{stem.rpartition('/')[2]}.<language>, one for each side"
            )
        yield sides
    for sides in alike.values():
        hub = pivot(list(sides))
        pairs = ({tag: file, hub: sides[hub]} for tag, file in sides.items() if tag != hub)
        yield from (pair for pair in pairs if all_paired or _are_aligned(pair))


def _is_side(stem: str, side: str) -> bool:
    """Whether `stem` ends in a pair of languages, of which `side` is one."""
    ending = re.split("[./]", stem)[-1]
    return is_tag(side) and bool(re.search(rf"(^|[-_]){side}-\w|\w-{side}$", ending))


def _are_aligned(sides: Sides) -> bool:
    """Whether two files translate each other: a long line has a long translation."""
    (a, first), (b, second) = sides.items()
    named = read_name(first)
    if form_of(first) == "sgml" or set(named.pair or ()) == set(sides):
        return True
    try:
        count = sum(1 for _ in aligned_lines(first, second))
    except UserError:  # they differ in length, or reading one alone will say what is wrong
        return False
    starts = (islice(lines(file), min(count, FIRST_ROWS)) for file in (first, second))
    if not count or (lengths_agree(*starts) if count >= FEWEST_LINES else named.split):
        return bool(count)
    raise UserError(
        f"{first} and {second} both have {count:,} lines, and may be a pair or two texts of their "
        f"own; move them to parallel/, or to mono/{a}/ and mono/{b}/"
    )
