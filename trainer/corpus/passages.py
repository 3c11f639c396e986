"""A source as a stream of passages: the runs of lines that stay together."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from unicoder.trainer.data.manifest import Kind
from unicoder.trainer.text import aligned_lines, lines

Row = tuple[str, ...]  # a line in each of the source's languages
Passage = tuple[Row, ...]

# Longer documents are cut, which bounds both memory and what one held-out passage takes.
MOST_ROWS: dict[Kind, int] = {"mono": 16, "parallel": 1, "documents": 128}


def read_passages(kind: Kind, paths: tuple[Path, ...], dropped: Counter[str]) -> Iterator[Passage]:
    rows = zip(lines(paths[0])) if kind == "mono" else aligned_lines(*paths)
    passage: list[Row] = []
    for row in rows:
        if all(row):
            passage.append(row)
        elif any(row):
            dropped["one side empty"] += 1
        elif kind == "parallel":
            dropped["both sides empty"] += 1
        if passage and (len(passage) == MOST_ROWS[kind] or not any(row)):
            yield tuple(passage)
            passage = []
    if passage:
        yield tuple(passage)


def text_hash(text: str) -> int:
    """64 bits, the same for texts that differ only in letter case or Unicode form."""
    folded = unicodedata.normalize("NFKC", text).casefold().encode()
    return int.from_bytes(hashlib.blake2b(folded, digest_size=8).digest())
