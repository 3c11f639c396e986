"""The first stage of `prepare`: each source is read once, cleaned, and stored in chunks.

A chunk has the text of one shard. The later stages read the chunks, and never the sources.
"""

import io
import json
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unicoder.trainer.corpus.cleaning import Passage, passages
from unicoder.trainer.corpus.options import Options
from unicoder.trainer.formats.kinds import Kind
from unicoder.trainer.formats.readers import Row, Source
from unicoder.trainer.formats.text import open_bytes, zstd

Languages = tuple[str, ...]  # one language, or a pair in alphabetical order
Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool]
KEPT, DUPLICATE, HELD_OUT = range(3)  # the status of a row
MAX_CHARACTERS = 1000  # of a line in a sample


@dataclass(frozen=True)
class Chunk:
    """Some cleaned rows on disk, one on each line with a tab between its sides."""

    stem: Path
    kind: Kind
    languages: Languages
    split: str = "train"
    status_file: Path | None = None  # without one, every row is kept

    @property
    def name(self) -> str:
        return f"{self.stem.parent.name}.{self.stem.name}"

    def hashes(self) -> Hashes:
        """Returns each text's hash, [rows, sides]."""
        return cast(Hashes, np.load(self.stem.with_suffix(".hashes.npy")))

    def starts(self) -> Mask:
        """Tells whether each row is the first of a passage."""
        return cast(Mask, np.load(self.stem.with_suffix(".starts.npy")))

    def has_status(self, status: int) -> Mask:
        found = np.load(self.status_file) if self.status_file else np.full(len(self.starts()), KEPT)
        return cast(Mask, found == status)

    def rows(self, wanted: Mask) -> Iterator[Row]:
        if wanted.any():
            with open_bytes(self.stem.with_suffix(".zst")) as file:
                for line, is_wanted in zip(file, wanted.tolist(), strict=True):
                    if is_wanted:
                        yield tuple(line[:-1].decode().split("\t"))

    def write(self, some: Iterable[Passage], max_bytes: float = np.inf) -> None:
        hashes, starts, size = array("Q"), bytearray(), 0
        with zstd.open(self.stem.with_suffix(".zst"), "wb", level=1) as file:
            for passage in some:
                size += file.write("".join("\t".join(row) + "\n" for row, _ in passage).encode())
                hashes.extend(chain.from_iterable(keys for _, keys in passage))
                starts += b"\1".ljust(len(passage), b"\0")
                if size >= max_bytes:
                    break
        by_side = np.array(hashes, np.uint64).reshape(-1, len(self.languages))
        save_array(self.stem.with_suffix(".hashes.npy"), by_side)
        save_array(self.stem.with_suffix(".starts.npy"), np.array(starts, bool))


def write_chunks(source: Source, options: Options, folder: Path) -> None:
    dropped = Counter[str]()
    remaining = passages(source, source.rows(dropped), options.cleaning, dropped)
    for number, first in enumerate(remaining):
        chunk = Chunk(folder / str(number), source.kind, source.languages)
        chunk.write(chain([first], remaining), options.sizes.shard_bytes)
    (folder / "dropped.json").write_text(json.dumps(+dropped))


def read_chunks(source: Source, folder: Path) -> tuple[list[Chunk], dict[str, int]]:
    """Returns the chunks that `write_chunks` wrote, and the number of lines dropped, by reason."""
    stems = (folder / str(number) for number in range(len(list(folder.glob("*.zst")))))
    chunks = [Chunk(stem, source.kind, source.languages, source.split) for stem in stems]
    return chunks, json.loads((folder / "dropped.json").read_text())


def sample(chunks: Sequence[Chunk], languages: Languages, size: int) -> list[Row]:
    """Draws up to `size` distinct kept rows, with only their sides in those `languages`.

    It takes those of lowest hash, so the sample is uniform, and the same in any order of the text.
    """
    sides = {
        chunk: list(map(chunk.languages.index, languages))
        for chunk in chunks
        if set(languages) <= set(chunk.languages)
    }
    lowest = np.zeros(0, np.uint64)
    for chunk, own in sides.items():
        keys = chunk.hashes()[:, own].sum(1)[chunk.has_status(KEPT)]
        lowest = np.union1d(lowest, keys[keys < lowest[-1]] if len(lowest) == size else keys)[:size]
    rows: dict[int, Row] = {}
    for chunk, own in sides.items():
        keys = chunk.hashes()[:, own].sum(1)
        wanted = chunk.has_status(KEPT) & is_in(keys, lowest)
        for key, row in zip(keys[wanted].tolist(), chunk.rows(wanted), strict=True):
            rows.setdefault(key, tuple(row[side][:MAX_CHARACTERS] for side in own))
    return [rows[key] for key in lowest.tolist()]


def save_array(path: Path, values: ArrayLike) -> None:
    """Given a file, `np.save` may leave it cut short on a full disk, and raise no error."""
    np.save(content := io.BytesIO(), values)
    path.write_bytes(content.getbuffer())


def is_in(keys: Hashes, ordered: Hashes) -> Mask:
    """Tells whether each key is in `ordered`, which is sorted. `np.isin` would sort it again."""
    if not len(ordered):
        return np.zeros(keys.shape, bool)
    return cast(Mask, ordered[ordered.searchsorted(keys).clip(max=len(ordered) - 1)] == keys)
