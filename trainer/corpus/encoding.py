"""The fourth stage of `prepare`, which turns rows into blocks of token ids with hard negatives."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from unicoder.model.dan import DAN
from unicoder.trainer.base.workers import in_chunks
from unicoder.trainer.corpus.learning import Part
from unicoder.trainer.corpus.negatives import Keys, Listed, mine
from unicoder.trainer.data.block import Block
from unicoder.trainer.data.example import LONGEST_SIDE
from unicoder.trainer.tokenizer import Tokenizer

BLOCK_TOKENS = 1 << 16  # 256 kB: a read large enough for Lustre
_ROWS_A_CALL = 256


@dataclass
class BlockMaker:
    """Makes blocks, and tallies what went into them. With a `dan`, it mines their negatives."""

    tokenizer: Tokenizer
    part: Part
    dan: tuple[DAN, Listed] | None
    block_tokens: int = BLOCK_TOKENS

    def __post_init__(self) -> None:
        self.rows, self.long_rows, self.scores = 0, 0, np.zeros(3)
        self.sides = np.zeros((len(self.part.languages), 3), np.int64)  # words, tokens, unknown
        self.token_counts = np.zeros(len(self.tokenizer), np.int64)

    def blocks(self) -> Iterator[Block]:
        """Yields the kept rows in blocks of about `block_tokens`, never dividing a passage."""
        chunk, kept = self.part.chunk, self.part.kept()
        hashes, passage = chunk.hashes()[kept], chunk.opens().cumsum()[kept]
        opens = (np.diff(passage, prepend=0) > 0).tolist()
        sentences: list[list[int]] = []
        starts, rows, size = list[int](), 0, 0
        for row, is_first in zip(self._encoded(), opens, strict=True):
            if is_first and size >= self.block_tokens:
                yield self._block(sentences, [*starts, rows], hashes[self.rows :][:rows])
                sentences, starts, rows, size = [], [], 0, 0
            if is_first:
                starts.append(rows)
            sentences += row
            rows, size = rows + 1, size + sum(map(len, row)) + len(row)
        if sentences:
            yield self._block(sentences, [*starts, rows], hashes[self.rows :])

    def _encoded(self) -> Iterator[tuple[list[int], ...]]:
        remaining, unknown = self.part.chunk.rows(self.part.kept()), self.tokenizer.specials.unknown
        for rows in in_chunks(remaining, _ROWS_A_CALL):
            texts = list(zip(*rows, strict=True))
            self.sides[:, 0] += [" ".join(side).count(" ") + 1 for side in texts]
            sides = map(self.tokenizer.encode, texts, self.part.languages)
            # A line of invisible characters has no tokens; its partner still needs a side.
            yield from zip(*([ids or [unknown] for ids in side] for side in sides), strict=True)

    def _block(self, sentences: list[list[int]], passages: list[int], hashes: Keys) -> Block:
        specials, lengths = self.tokenizer.specials, np.array(list(map(len, sentences)))
        text = np.fromiter(chain.from_iterable(sentences), np.int32, lengths.sum())
        negatives = np.zeros((0, 2), np.int32)
        if self.dan:
            mined = mine(self.dan[0], text, lengths, hashes, self.dan[1])
            negatives = mined.negatives
            self.scores += mined.scores
        block = Block(
            tokens=np.insert(text, lengths.cumsum(), specials.end),
            sentences=np.append(0, (lengths + 1).cumsum()).astype(np.int32),
            passages=np.array(passages, np.int32),
            negatives=negatives,
        )
        unknown = np.add.reduceat(
            text == specials.unknown, lengths.cumsum() - lengths, dtype=np.int64
        )
        self.sides[:, 1:] += np.stack([lengths, unknown], 1).reshape(-1, len(self.sides), 2).sum(0)
        self.rows += passages[-1]
        self.long_rows += int((lengths.reshape(-1, len(self.sides)) > LONGEST_SIDE).any(1).sum())
        self.token_counts += np.bincount(block.tokens, minlength=len(self.token_counts))
        return block
