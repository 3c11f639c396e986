"""The fourth stage of `prepare`, which tokenises a chunk and writes it as a WebDataset tar."""

import tarfile
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import webdataset
from numpy.typing import NDArray

from unicoder.trainer.base.files import dump_record, parse_record, sha256
from unicoder.trainer.base.workers import in_chunks
from unicoder.trainer.corpus.chunks import DUPLICATE, HELD_OUT, KEPT, Chunk, save_array
from unicoder.trainer.corpus.negatives import Miner
from unicoder.trainer.data.block import INDEX, Block
from unicoder.trainer.data.example import LONGEST_SIDE
from unicoder.trainer.data.manifest import FORMAT, DanScores, File, Group, Shard
from unicoder.trainer.objectives import count_examples
from unicoder.trainer.tokenizer import Tokenizer
from unicoder.trainer.tokenizer.coverage import Tally

GROUP, COUNTS = "group.json", "counts.npy"
ROWS_A_CALL = 256  # of the tokenizer
REASONS = {
    DUPLICATE: "a duplicate pair",
    HELD_OUT: "held out, or shares a sentence with a held-out line",
}


def describe(root: Path, name: str) -> File:
    """Returns the manifest's entry for a file: its name, size and checksum."""
    return File(name, (root / name).stat().st_size, sha256(root / name))


def read_group(folder: Path) -> Group:
    return parse_record((folder / GROUP).read_bytes(), Group, FORMAT, folder / GROUP)


def write_shard(
    chunk: Chunk, tokenizer: Tokenizer, miner: Miner | None, block_tokens: int, folder: Path
) -> None:
    """Writes a tar, its index and its token counts, and describes them as a group of one shard."""
    hashes, sides = chunk.hashes()[chunk.has_status(KEPT)], len(chunk.languages)
    words, tokens, unknown = np.zeros((3, sides), np.int64)
    token_counts, cosines = np.zeros(len(tokenizer), np.int64), np.zeros(3)
    entries, rows, long_rows = list[tuple[int, ...]](), 0, 0
    # A fixed time, so that the same text gives the same bytes.
    with (folder / "shard.tar").open("wb") as file, webdataset.TarWriter(file, mtime=0) as tar:
        for sentences, passages in _in_blocks(
            chunk, _encoded(chunk, tokenizer, words), block_tokens
        ):
            lengths = np.array(list(map(len, sentences)))
            text = np.fromiter(chain.from_iterable(sentences), np.int32, lengths.sum())
            negatives = np.zeros((0, 2), np.int32)
            if miner:
                negatives, sums = miner.mine(text, lengths, hashes[rows : rows + passages[-1]])
                cosines += sums
            block = Block(
                tokens=np.insert(text, lengths.cumsum(), tokenizer.specials.end),
                sentences=np.append(0, (lengths + 1).cumsum()).astype(np.int32),
                passages=np.array(passages, np.int32),
                negatives=negatives,
            )
            entries.append(
                (
                    *_append(tar, len(entries), block),
                    count_examples(chunk.kind, block),
                    len(negatives),
                )
            )

            side_of_token = (np.arange(len(lengths)) % sides).repeat(lengths)
            tokens += np.bincount(side_of_token)
            unknown += np.bincount(side_of_token[text == tokenizer.specials.unknown], None, sides)
            token_counts += np.bincount(block.tokens, minlength=len(tokenizer))
            rows += passages[-1]
            long_rows += int((lengths.reshape(-1, sides) > LONGEST_SIDE).any(1).sum())
    index = np.array(entries, INDEX)
    save_array(folder / "shard.index.npy", index)
    save_array(folder / COUNTS, [np.flatnonzero(token_counts), token_counts[token_counts > 0]])
    files = describe(folder, "shard.tar"), describe(folder, "shard.index.npy")
    shard = Shard(*files, int(index["examples"].sum()), int(index["negatives"].sum()))
    group = Group(
        chunk.kind,
        chunk.languages,
        sentences=rows,
        tokens=int(token_counts.sum()),
        unknown_tokens=int(unknown.sum()),
        held_out_sentences=0,
        dropped={why: int(chunk.has_status(status).sum()) for status, why in REASONS.items()},
        dan=DanScores(*(cosines / shard.negatives).tolist()) if shard.negatives else None,
        train=(shard,) if rows else (),
        held_out=(),
        sides=tuple(map(Tally, words.tolist(), tokens.tolist(), unknown.tolist())),
        long_pairs=long_rows if chunk.kind == "parallel" else 0,  # other text is cut into streams
    )
    (folder / GROUP).write_text(dump_record(group, FORMAT), encoding="utf-8")


def _append(tar: webdataset.TarWriter, number: int, block: Block) -> tuple[int, int, int]:
    """Adds a block to the tar, and returns the offset, size and checksum of its bytes."""
    content = block.to_bytes()
    checksum = zlib.crc32(content)
    tar.write({"__key__": f"{number:05}-{checksum:08x}", "npz": content})
    padded = -(-len(content) // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE
    return tar.tarstream.offset - padded, len(content), checksum


def _encoded(
    chunk: Chunk, tokenizer: Tokenizer, words: NDArray[np.int64]
) -> Iterator[tuple[list[int], ...]]:
    """Yields the ids of each kept row's sides, and counts each side's `words`."""
    unknown = tokenizer.specials.unknown
    for rows in in_chunks(chunk.rows(chunk.has_status(KEPT)), ROWS_A_CALL):
        texts = list(zip(*rows, strict=True))
        words += [" ".join(side).count(" ") + 1 for side in texts]
        sides = map(tokenizer.encode, texts, chunk.languages)
        # A line of invisible characters has no tokens; its partner still needs a side.
        yield from zip(*([ids or [unknown] for ids in side] for side in sides), strict=True)


def _in_blocks(
    chunk: Chunk, encoded: Iterator[tuple[list[int], ...]], block_tokens: int
) -> Iterator[tuple[list[list[int]], list[int]]]:
    """Yields each block's sentences, and the bounds of its passages, which are never divided."""
    passage_numbers = chunk.starts().cumsum()[chunk.has_status(KEPT)]
    is_start = (np.diff(passage_numbers, prepend=0) > 0).tolist()
    sentences, starts, rows, size = list[list[int]](), list[int](), 0, 0
    for row, is_first in zip(encoded, is_start, strict=True):
        if is_first and size >= block_tokens:
            yield sentences, [*starts, rows]
            sentences, starts, rows, size = [], [], 0, 0
        if is_first:
            starts.append(rows)
        sentences += row
        rows += 1
        size += sum(map(len, row)) + len(row)
    if sentences:
        yield sentences, [*starts, rows]
