"""A prepared corpus, local or remote. Every byte is checked before it is used."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.trainer.base.address import Address, is_remote
from unicoder.trainer.data.block import Block
from unicoder.trainer.data.manifest import FILE_NAME, File, Group, Manifest, Shard
from unicoder.trainer.data.remote import Cache, Remote
from unicoder.trainer.tokenizer import parse_tokenizer

Item = TypeVar("Item")
BLOCKS_A_SHARD = 32  # in a sample: a remote shard is fetched whole, however little of it is read


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    count = min(most, len(items))
    return [items[at * len(items) // count] for at in range(count)]


class Dataset:
    """Reads a prepared corpus. It keeps no file open, so it can have any number of shards."""

    def __init__(self, address: str, cache: Cache | None = None) -> None:
        address = Address(address)
        self.address = address.rstrip("/")
        self._remote = Remote(address, cache or Cache()) if is_remote(address) else None
        if self._remote:
            text = self._remote.read_unlisted(FILE_NAME)
        elif Path(address, FILE_NAME).is_file():
            text = Path(address, FILE_NAME).read_bytes()
        else:
            out = "DATA" if Path(address).exists() else address
            raise UserError(
                f"no prepared data in {address}; name the folder that holds its {FILE_NAME}, "
                f"or make one with: unicoder prepare CORPUS --out {out}"
            )
        self.manifest = Manifest.parse(text, f"{self.address}/{FILE_NAME}")
        file = self.manifest.tokenizer
        self.tokenizer = parse_tokenizer(file.name, self._read(file), f"{self.address}/{file.name}")
        self.tokenizer.edited_from = self.manifest.edited_from

    def token_counts(self) -> NDArray[np.int64]:
        """Returns how often each token occurs in the corpus, by id."""
        return self._array(self.manifest.token_counts)

    def index(self, shard: Shard) -> NDArray[np.void]:
        """Returns a shard's index, which has a row of `INDEX` for each block."""
        return self._array(shard.index)

    def block(self, shard: Shard, entry: np.void) -> Block:
        """Reads and checks the block that a row of the shard's index describes."""
        with self._open(shard.tar) as tar:
            intact = tar.seek(0, io.SEEK_END) == shard.tar.size
            tar.seek(int(entry["offset"]))
            content = tar.read(int(entry["size"]))
        if not intact or crc32(content) != entry["crc32"]:
            raise self._damaged(shard.tar, "truncated or altered")
        return Block.from_bytes(content)

    def sample(self, group: Group, most: int) -> Iterator[Block]:
        """Yields up to `most` of a group's training blocks, evenly spread over a few shards."""
        shards = _spread(group.train, -(-most // BLOCKS_A_SHARD))
        entries = [(shard, entry) for shard in shards for entry in self.index(shard)]
        return (self.block(*each) for each in _spread(entries, most))

    def _array(self, file: File) -> NDArray[Any]:
        array: NDArray[Any] = np.load(io.BytesIO(self._read(file)), allow_pickle=False)
        return array

    def _read(self, file: File) -> bytes:
        with self._open(file) as stream:
            content = stream.read()
        if hashlib.sha256(content).hexdigest() != file.sha256:
            raise self._damaged(file, "truncated or altered")
        return content

    def _open(self, file: File) -> IO[bytes]:
        if self._remote:
            return self._remote.open(file)
        try:
            return Path(self.address, file.name).open("rb")
        except FileNotFoundError:
            raise self._damaged(file, "missing") from None

    def _damaged(self, file: File, how: str) -> UserError:
        remedy = "restore it, or run `unicoder prepare` again"
        if self._remote:
            remedy = f"delete the cached copy, {self._remote.folder / file.sha256}.cached"
        return UserError(f"{self.address}/{file.name} is {how}; {remedy}")
