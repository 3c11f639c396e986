"""Writes one chunk as a WebDataset tar, with an index beside it."""

import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import webdataset
from numpy.typing import NDArray

from unicoder.trainer.base.files import dump_record, parse_record, sha256
from unicoder.trainer.corpus.encoding import BlockMaker
from unicoder.trainer.data.block import INDEX
from unicoder.trainer.data.manifest import File, Shard
from unicoder.trainer.formats.kinds import Kind
from unicoder.trainer.objectives import count_examples

SHARD_BYTES = 32 << 20  # of text, which makes about as many of tokens
FORMAT, _RECORD, _COUNTS = 1, "written.json", "counts.npy"


@dataclass(frozen=True)
class Written:
    """The record of a finished shard, with the counts that the manifest needs."""

    shard: Shard
    rows: int
    sides: list[list[int]]  # each side's words, tokens and unknown tokens
    scores: list[float]  # the DAN's summed cosines, as in `Mined`
    long_pairs: int

    @classmethod
    def read(cls, folder: Path) -> "Written":
        return parse_record((folder / _RECORD).read_bytes(), cls, FORMAT, folder / _RECORD)


def token_counts_in(folder: Path) -> NDArray[np.int64]:
    """Returns the tokens that occur in a written shard, and how often, as [2, n]."""
    counts: NDArray[np.int64] = np.load(folder / _COUNTS)
    return counts


def describe(root: Path, name: str) -> File:
    """Returns the manifest's entry for a file: its name, size and checksum."""
    return File(name, (root / name).stat().st_size, sha256(root / name))


def write_shard(maker: BlockMaker, kind: Kind, folder: Path) -> None:
    """Writes the maker's blocks to `folder`, with their index, token counts and record."""
    entries: list[tuple[int, ...]] = []
    # A fixed time, so that the same text gives the same bytes.
    with (folder / "shard.tar").open("wb") as file, webdataset.TarWriter(file, mtime=0) as tar:
        for block in maker.blocks():
            content = block.to_bytes()
            checksum = zlib.crc32(content)
            tar.write({"__key__": f"{len(entries):05}-{checksum:08x}", "npz": content})
            padded = -(-len(content) // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE
            counts = count_examples(kind, block), len(block.negatives)
            entries.append((tar.tarstream.offset - padded, len(content), checksum, *counts))
    index = np.array(entries, INDEX)
    np.save(folder / "shard.index.npy", index)
    occurring = np.flatnonzero(maker.token_counts)
    np.save(folder / _COUNTS, np.stack([occurring, maker.token_counts[occurring]]))
    shard = Shard(
        describe(folder, "shard.tar"),
        describe(folder, "shard.index.npy"),
        examples=int(index["examples"].sum()),
        negatives=int(index["negatives"].sum()),
    )
    long_pairs = maker.long_rows if kind == "parallel" else 0  # other text is cut into streams
    written = Written(shard, maker.rows, maker.sides.tolist(), maker.scores.tolist(), long_pairs)
    (folder / _RECORD).write_text(dump_record(written, FORMAT))
