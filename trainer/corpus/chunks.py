"""The first stage: a source is read once, cleaned, and put aside in chunks of a shard's size."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unicoder.trainer.base.files import dump_record, parse_record
from unicoder.trainer.corpus import misalignment
from unicoder.trainer.corpus.cleaning import Cleaning, Passage, passages
from unicoder.trainer.corpus.negatives import Keys
from unicoder.trainer.formats.readers import Row, Source
from unicoder.trainer.formats.text import open_bytes, zstd

FORMAT, _RECORD = 1, "spooled.json"


@dataclass(frozen=True)
class Chunk:
    """Some cleaned rows on disk, one on each line with a tab between its sides."""

    stem: Path
    split: str = "train"

    def hashes(self) -> Keys:
        """Each text's hash, as [rows, sides]."""
        hashes: Keys = np.load(f"{self.stem}.hashes.npy")
        return hashes

    def opens(self) -> NDArray[np.bool]:
        """Whether each row is the first of a passage."""
        opens: NDArray[np.bool] = np.load(f"{self.stem}.opens.npy")
        return opens

    def rows(self, wanted: NDArray[np.bool]) -> Iterator[Row]:
        if wanted.any():
            with open_bytes(Path(f"{self.stem}.zst")) as file:
                for line, is_wanted in zip(file, wanted.tolist(), strict=True):
                    if is_wanted:
                        yield tuple(line[:-1].decode().split("\t"))

    def write(self, some: Iterable[Passage], sides: int, most_bytes: float = np.inf) -> None:
        hashes, opens, size = array("Q"), bytearray(), 0
        with zstd.open(f"{self.stem}.zst", "wb", level=1) as file:
            for passage in some:
                size += file.write("".join("\t".join(row) + "\n" for row, _ in passage).encode())
                hashes.extend(chain.from_iterable(keys for _, keys in passage))
                opens += b"\1".ljust(len(passage), b"\0")
                if size >= most_bytes:
                    break
        np.save(f"{self.stem}.hashes.npy", np.array(hashes, np.uint64).reshape(-1, sides))
        np.save(f"{self.stem}.opens.npy", np.array(opens, bool))


@dataclass(frozen=True)
class ChunkedSource:
    """The record of what reading one source gave."""

    chunks: int
    dropped: dict[str, int]

    @classmethod
    def read(cls, folder: Path) -> "ChunkedSource":
        return parse_record((folder / _RECORD).read_bytes(), cls, FORMAT, folder / _RECORD)


def chunks_in(folder: Path, split: str) -> list[Chunk]:
    return [Chunk(folder / str(n), split) for n in range(ChunkedSource.read(folder).chunks)]


def write_chunks(source: Source, folder: Path, cleaning: Cleaning, chunk_bytes: int) -> None:
    dropped, chunks = Counter[str](), 0
    rows = source.rows(dropped)
    is_filtered = cleaning.filter and source.kind == "parallel"
    if len(source.languages) == 2 and not is_filtered and "doubtful" not in cleaning.keep:
        rows = misalignment.without_slips(source, rows, dropped)
    remaining = passages(source, rows, cleaning, dropped)
    for chunks, first in zip(count(1), remaining):
        chunk = Chunk(folder / str(chunks - 1))
        chunk.write(chain([first], remaining), len(source.languages), chunk_bytes)
    record = dump_record(ChunkedSource(chunks, dict(+dropped)), FORMAT)
    (folder / _RECORD).write_text(record, encoding="utf-8")
