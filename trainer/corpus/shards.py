"""Writing blocks into WebDataset tars, each with an index beside it."""

import tarfile
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, count
from pathlib import Path

import numpy as np
import webdataset

from unicoder.trainer.data.block import INDEX, Block
from unicoder.trainer.data.manifest import File, Kind, Shard
from unicoder.trainer.files import sha256
from unicoder.trainer.objectives import count_examples

SHARD_BYTES = 32 << 20


def describe(root: Path, name: str) -> File:
    return File(name, (root / name).stat().st_size, sha256(root / name))


def write_shards(
    blocks: Iterable[Block], kind: Kind, root: Path, prefix: str, shard_bytes: int = SHARD_BYTES
) -> Iterator[Shard]:
    (root / prefix).parent.mkdir(parents=True, exist_ok=True)
    remaining = iter(blocks)
    for number, first in zip(count(), remaining):
        stem = f"{prefix}-{number:05}"
        entries: list[tuple[int, ...]] = []
        # A fixed time, so that the same text gives the same bytes.
        with (root / f"{stem}.tar").open("wb") as file, webdataset.TarWriter(file, mtime=0) as tar:
            for block in chain([first], remaining):
                content = block.to_bytes()
                tar.write({"__key__": f"{number:05}-{len(entries):05}", "npz": content})
                end = tar.tarstream.offset
                offset = end - -(-len(content) // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE
                counts = count_examples(kind, block), len(block.negatives)
                entries.append((offset, len(content), zlib.crc32(content), *counts))
                if end >= shard_bytes:
                    break
        index = np.array(entries, INDEX)
        np.save(root / f"{stem}.index.npy", index)
        yield Shard(
            describe(root, f"{stem}.tar"),
            describe(root, f"{stem}.index.npy"),
            examples=int(index["examples"].sum()),
            negatives=int(index["negatives"].sum()),
        )
