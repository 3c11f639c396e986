"""The first pass over the text: check it, count it, and draw bounded samples of it."""

from array import array
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from unicoder.trainer.corpus.negatives import pair_keys
from unicoder.trainer.corpus.passages import Passage, Row, read_passages, text_hash
from unicoder.trainer.corpus.sources import Collected

Item = TypeVar("Item")
HELD_OUT_SHARE = 0.05  # at most, so that a small source keeps its text
TOKENIZER_LINE = 1000  # characters of a line that the tokenizer's sample keeps


class Sample(Generic[Item]):
    """The distinct items with the lowest hashes: uniform, bounded, and the same in any order."""

    def __init__(self, size: int) -> None:
        self.size, self._limit = size, 1 << 64
        self._items: dict[int, Item] = {}

    def add(self, key: int, item: Item) -> None:
        if key < self._limit:
            self._items.setdefault(key, item)
            if len(self._items) > 2 * self.size:
                keys = sorted(self._items)
                self._limit = keys[self.size]
                self._items = {key: self._items[key] for key in keys[: self.size]}

    def merge(self, other: "Sample[Item]") -> None:
        for key, item in other._items.items():
            self.add(key, item)

    def items(self) -> list[Item]:
        return [self._items[key] for key in sorted(self._items)[: self.size]]


@dataclass(frozen=True)
class Survey:
    rows: int
    lines: dict[str, Sample[str]]  # by language, for the tokenizer
    pairs: list[Row]  # for the DAN
    held_out: list[Passage]


def survey(text: Collected, lines: int, pairs: int, held_out: int, keys_file: Path) -> Survey:
    """`lines`, `pairs` and `held_out` are sample sizes. `keys_file` gets the sorted pair keys."""
    line_samples = {language: Sample[str](lines) for language in text.languages}
    pair_sample, passages = Sample[Row](pairs), Sample[Passage](held_out + 1)
    rows, hashes = 0, array("Q")
    for paths in text.sources:
        for passage in read_passages(text.kind, paths, Counter()):
            rows += len(passage)
            passage_key = 0
            for row in passage:
                keys = [text_hash(line) for line in row]
                for sample, key, line in zip(line_samples.values(), keys, row, strict=True):
                    sample.add(key, line[:TOKENIZER_LINE])
                passage_key = (31 * passage_key + sum(keys)) % (1 << 64)
                if text.kind == "parallel":
                    hashes.extend(keys)
                    pair_sample.add(passage_key, row)
            passages.add(passage_key, passage)
    np.save(keys_file, np.unique(pair_keys(*np.array(hashes, np.uint64).reshape(-1, 2).T)))
    budget = min(held_out, max(1, int(rows * HELD_OUT_SHARE)))
    return Survey(
        rows, line_samples, pair_sample.items(), _hold_out(passages.items(), budget, rows)
    )


def _hold_out(candidates: list[Passage], budget: int, rows: int) -> list[Passage]:
    """Passages of about `budget` rows in all, no two opening with the same sentence."""
    chosen: list[Passage] = []
    seen: set[int] = set()
    taken = 0
    for passage in candidates[:-1]:  # one at least is left to train on
        opening = set(map(text_hash, passage[0]))
        if taken < budget and taken + len(passage) <= rows / 2 and not opening & seen:
            chosen.append(passage)
            seen |= opening
            taken += len(passage)
    return chosen
