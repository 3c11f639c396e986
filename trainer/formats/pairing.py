"""Finding the two line-aligned files of a source, by their names."""

import re
from collections import defaultdict
from collections.abc import Iterable

from unicoder.errors import UserError
from unicoder.trainer.base.languages import canonical, is_language, is_tag
from unicoder.trainer.formats.text import File, plain_name


def stem_and_side(file: File) -> tuple[str, str]:
    stem, _, side = plain_name(file).lower().removesuffix(".txt").rpartition(".")
    return f"{str(file).rpartition('/')[0]}/{stem}", side


def pair_up(
    files: Iterable[File], unused: list[File], all_paired: bool = False
) -> list[dict[str, File]]:
    """The files `<name>.<a>-<b>.<a>` and `.<b>` as {a: …, b: …}. The rest go into `unused`.

    Where they are known to be `all_paired`, the two files `<name>.<a>` and `.<b>` will do.
    """
    stems: dict[str, dict[str, File]] = defaultdict(dict)
    for file in files:
        stem, side = stem_and_side(file)
        if not is_tag(side) or not (_names(stem, side) or (all_paired and is_language(side))):
            unused.append(file)
        elif (twin := stems[stem].setdefault(canonical(side), file)) != file:
            raise UserError(f"{twin} and {file} are the same side of one source; remove one")
    found = []
    for stem, sides in stems.items():
        if len(sides) == 2:
            in_order = stem.endswith("-".join(sides).lower())
            found.append(sides if in_order else dict(reversed(sides.items())))
        elif any(_names(stem, side.lower()) for side in sides):
            raise UserError(
                f"{', '.join(map(str, sides.values()))} must be one of exactly two files, "
                f"{stem.rpartition('/')[2]}.<language>, one for each side"
            )
        else:
            unused += sides.values()
    return found


def _names(stem: str, side: str) -> bool:
    """Whether `stem` ends in a pair of languages, of which `side` is one."""
    ending = re.split("[./]", stem)[-1]
    return re.search(rf"(^|[-_]){side}-\w|\w-{side}$", ending) is not None
