"""The schemes by which tags mark entities. IOB1 and BIOES are read as IOB2."""

import re
from collections.abc import Iterable, Iterator, Sequence

ENTITY_TAG = re.compile(r"O|[BIESLU]-\S+")
_AS_BIOES = str.maketrans("LU", "ES")  # BILOU is BIOES by other letters


def marks_entities(tags: Iterable[str]) -> bool:
    """Whether tags are like `B-PER`, as opposed to one class for each word, like `NOUN`."""
    return all(map(ENTITY_TAG.fullmatch, tags))


def entities(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """Lists each entity's type, first word and end. As in CoNLL's scoring, I- may open one."""
    found: list[tuple[str, int, int]] = []
    for at, tag in enumerate(tags):
        if tag[0] == "I" and found and (found[-1][0], found[-1][2]) == (tag[2:], at):
            found[-1] = (*found[-1][:2], at + 1)
        elif tag != "O":
            found.append((tag[2:], at, at + 1))
    return found


def scheme_of(sentences: Sequence[Sequence[str]]) -> str:
    """IOB1 has B- only to part two entities of one type, and IOB2 opens every entity with it."""
    pairs = [pair for tags in sentences for pair in zip(["O", *tags], tags, strict=False)]
    if any(tag[0] in "ESLU" for _, tag in pairs):
        return "BIOES"
    return (
        "IOB2" if any(tag[0] == "B" and tag[2:] != before[2:] for before, tag in pairs) else "IOB1"
    )


def faults(tags: Sequence[str], scheme: str) -> Iterator[tuple[int, str]]:
    """Yields each place at which the tags break their scheme, and how."""
    for at, (before, tag) in enumerate(zip(["O", *tags], [*tags, "O"], strict=True)):
        is_open = before[0] in "BI"
        goes_on = tag[0] in "IEL" and is_open and tag[2:] == before[2:]
        if scheme != "IOB1" and tag[0] in "IEL" and not goes_on:
            yield (
                at,
                f"{tag} follows {before if at else 'nothing'}; open the entity with B-{tag[2:]}",
            )
        elif scheme == "BIOES" and is_open and not goes_on:
            yield at - 1, f"{before} is not closed; end the entity with E- or S-"


def as_iob2(tags: Sequence[str]) -> list[str]:
    letters = (tag[0].translate(_AS_BIOES).replace("S", "B").replace("E", "I") for tag in tags)
    found = ["O"] * len(tags)
    for kind, start, end in entities(
        [new + tag[1:] for new, tag in zip(letters, tags, strict=True)]
    ):
        found[start:end] = [f"B-{kind}", *[f"I-{kind}"] * (end - start - 1)]
    return found
