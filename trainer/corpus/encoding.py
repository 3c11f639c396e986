"""The second pass over the text: passages become blocks of token ids."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from unicoder.model.dan import DAN
from unicoder.trainer.corpus.negatives import Keys, mine
from unicoder.trainer.corpus.passages import Passage, text_hash
from unicoder.trainer.data.block import Block
from unicoder.trainer.tokenizer import Tokenizer

BLOCK_TOKENS = 1 << 16  # 256 kB: a read large enough for Lustre
_PASSAGES_A_CALL = 256


def without(
    passages: Iterable[Passage], held_out: set[int], dropped: Counter[str]
) -> Iterator[Passage]:
    """Less every row that has a sentence whose hash is in `held_out`."""
    for passage in passages:
        kept = tuple(row for row in passage if held_out.isdisjoint(map(text_hash, row)))
        dropped["held out, or shares a sentence with what is"] += len(passage) - len(kept)
        if kept:
            yield kept


@dataclass
class BlockMaker:
    """Makes blocks, and tallies what went into them. With a `dan`, it mines their negatives."""

    tokenizer: Tokenizer
    languages: tuple[str, ...]
    dan: DAN | None
    listed: Keys
    block_tokens: int = BLOCK_TOKENS
    rows: int = 0
    scores: NDArray[np.float64] = field(default_factory=lambda: np.zeros(3))

    def __post_init__(self) -> None:
        self.token_counts = np.zeros(len(self.tokenizer), np.int64)

    def blocks(self, passages: Iterable[Passage]) -> Iterator[Block]:
        remaining, size = iter(passages), 0
        members: list[Passage] = []
        sentences: list[list[int]] = []
        while some := list(islice(remaining, _PASSAGES_A_CALL)):
            sides = zip(*chain.from_iterable(some), strict=True)
            rows = zip(*map(self.tokenizer.encode, sides, self.languages), strict=True)
            encoded = chain.from_iterable(rows)
            for passage in some:
                members.append(passage)
                for ids in islice(encoded, len(passage) * len(passage[0])):
                    # A line of invisible characters has no tokens; its partner still needs a side.
                    sentences.append(ids or [self.tokenizer.specials.unknown])
                    size += len(ids) + 1
                if size >= self.block_tokens:
                    yield self._block(members, sentences)
                    members, sentences, size = [], [], 0
        if members:
            yield self._block(members, sentences)

    def _block(self, passages: list[Passage], sentences: list[list[int]]) -> Block:
        negatives = np.zeros((0, 2), np.int32)
        if self.dan is not None:
            hashes = np.array([[text_hash(s) for s in row] for (row,) in passages], np.uint64)
            mined = mine(self.dan, sentences[::2], sentences[1::2], hashes, self.listed)
            negatives = mined.negatives
            self.scores += mined.scores
        end = [self.tokenizer.specials.end]
        block = Block(
            tokens=np.fromiter(chain.from_iterable(ids + end for ids in sentences), np.int32),
            sentences=np.cumsum([0, *(len(ids) + 1 for ids in sentences)], dtype=np.int32),
            passages=np.cumsum([0, *map(len, passages)], dtype=np.int32),
            negatives=negatives,
        )
        self.rows += int(block.passages[-1])
        self.token_counts += np.bincount(block.tokens, minlength=len(self.token_counts))
        return block
