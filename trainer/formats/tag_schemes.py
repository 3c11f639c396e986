"""The schemes by which tags mark entities. All are read as `seqeval` does, and kept as IOB2."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

Entity = tuple[str, int, int]  # its type, its first word and its end
_PREFIXED = re.compile(r"(?P<letter>[BIESLUM])[-_](?P<type>\S.*)", re.IGNORECASE)
_SUFFIXED = re.compile(r"((?P<type>.+)-)?(?P<letter>[BIES])")  # as in PER-B, or a bare B
_AS_BIOES = str.maketrans("LUM", "ESI")  # BILOU and BMES are BIOES by other letters


def tag_label(tags: Sequence[str]) -> str:
    """Joins a sentence's tags by spaces. If a tag holds a space, a tab ends each one instead."""
    return "\t".join([*tags, ""]) if any(" " in tag for tag in tags) else " ".join(tags)


def tags_in(label: str) -> list[str]:
    return label.split("\t")[:-1] or label.split()


def marks_entities(tags: Iterable[str]) -> bool:
    """Whether tags are like `B-PER`, as opposed to one class for each word, like `NOUN`."""
    return all(tag.upper() == "O" or _PREFIXED.fullmatch(tag) for tag in tags)


@cache
def as_bioes(tag: str) -> str | None:
    """Returns a tag as `seqeval` spells it, or None if it has no letter of any scheme."""
    tag = tag.upper() if tag.islower() else tag
    if found := _PREFIXED.fullmatch(tag) or _SUFFIXED.fullmatch(tag):
        return f"{found['letter'].upper().translate(_AS_BIOES)}-{found['type'] or 'ENTITY'}"
    return "O" if tag == "O" else None


def entities(tags: Sequence[str]) -> list[Entity]:
    from seqeval.metrics.sequence_labeling import get_entities  # slow: it imports scikit-learn

    found = get_entities([as_bioes(tag) or "O" for tag in tags])
    return [(kind, first, last + 1) for kind, first, last in found]


def as_iob2(found: Iterable[Entity], words: int) -> list[str]:
    tags = ["O"] * words
    for kind, first, end in found:
        tags[first:end] = [f"B-{kind}", *[f"I-{kind}"] * (end - first - 1)]
    return tags


def scheme_of(sentences: Sequence[Sequence[str]]) -> str:
    """IOB1 has B- only to part two entities of one type, and IOB2 opens every entity with it."""
    pairs = {pair for tags in sentences for pair in zip(["O", *tags], tags, strict=False)}
    if any(tag[0] in "ES" for _, tag in pairs):
        return "BIOES"
    opens_with_b = any(tag[0] == "B" and tag[2:] != before[2:] for before, tag in pairs)
    return "IOB2" if opens_with_b else "IOB1"


def breaks(scheme: str, tags: Sequence[str]) -> bool:
    """Whether the tags of one entity open or close it otherwise than the scheme does."""
    is_unclosed = scheme == "BIOES" and tags[-1][0] not in "ES"
    return is_unclosed or (scheme != "IOB1" and tags[0][0] not in "BS")
