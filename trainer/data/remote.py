"""Fetches remote shards into a bounded cache that a node's ranks share."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

import webdataset
from filelock import FileLock, Timeout

from unicoder.errors import TransientError, UserError
from unicoder.trainer.base.address import Address
from unicoder.trainer.base.http import fetched, open_url
from unicoder.trainer.data.manifest import File

Result = TypeVar("Result")
PAUSES = (0.5, 1, 2, 4, 8, 16, 32)  # seconds before each new attempt
# Seconds. A dead server is reported well before the watchdog would take it for a hang.
TIMEOUT, LOCK_TIMEOUT = 20, 240
MAX_MANIFEST = 1 << 28


@dataclass(frozen=True)
class Cache:
    """Where fetched files are kept, and how much room they may take."""

    folder: Path | None = None
    gigabytes: float = 50


class Remote:
    """The files of a prepared corpus at a URL or a `pipe:` address."""

    def __init__(self, address: Address, cache: Cache) -> None:
        if address.is_incomplete:
            raise UserError(
                f"a run does not record the secrets that its address may hold, so {address} is "
                "not all of it; give --data again"
            )
        self._address, self.capacity = address, cache.gigabytes * 1e9
        self.folder = cache.folder or Path(tempfile.gettempdir(), f"unicoder-{os.getuid()}")
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        scheme = address.partition(":")[0].lower()
        if scheme not in {*webdataset.gopen_schemes, "file"}:
            raise UserError(
                f"webdataset cannot open {scheme}: addresses; for S3 and the like, "
                "use --data 'pipe:COMMAND PREFIX', where the command prints the file it is given"
            )

    def read_unlisted(self, name: str) -> bytes:
        """Fetches a file that has no known checksum, such as the manifest, without caching it."""
        return self._fetch(name, lambda stream: stream.read(MAX_MANIFEST))

    def open(self, file: File) -> IO[bytes]:
        """Opens the cached copy of `file`, after fetching and checking it if there is none."""
        path = self.folder / f"{file.sha256}.cached"
        with suppress(FileNotFoundError):
            os.utime(path)  # the least recently used goes first
            return path.open("rb")
        # One of 16 locks, so that ranks share a download without waiting for all the others.
        stem = self.folder / file.sha256[0]
        try:
            with FileLock(f"{stem}.lock", timeout=LOCK_TIMEOUT):
                with FileLock(self.folder / "cache.lock"), suppress(FileNotFoundError):
                    return path.open("rb")
                self._fetch(file.name, lambda stream: _download(stream, file, stem))
                with FileLock(self.folder / "cache.lock"):
                    self._make_room(file.size)
                    return stem.replace(path).open("rb")  # readable even if it is now evicted
        except Timeout:
            raise TransientError(
                f"cannot fetch {_within(self._address, file.name)}: the server is too slow"
            ) from None

    def _make_room(self, size: int) -> None:
        cached = sorted(self.folder.glob("*.cached"), key=lambda path: path.stat().st_mtime_ns)
        excess = size + sum(path.stat().st_size for path in cached) - self.capacity
        while cached and excess > 0:
            excess -= cached[0].stat().st_size
            cached.pop(0).unlink()

    def _fetch(self, name: str, consume: Callable[[IO[bytes]], Result]) -> Result:
        url = _within(self._address.whole, name)
        # webdataset would call curl, with no limit on a stalled transfer and no reason on failure.
        is_http = url.lower().startswith(("http:", "https:"))

        def attempt() -> Result:
            with open_url(url, TIMEOUT) if is_http else webdataset.gopen(url) as stream:
                return consume(stream)

        return fetched(_within(self._address, name), attempt, PAUSES)


def _within(address: str, name: str) -> str:
    """Returns the address of a file. A URL's query stays at its end."""
    folder, *query = [address] if address.startswith("pipe:") else address.split("?", 1)
    return "?".join([f"{folder.rstrip('/')}/{name}", *query])


def _download(stream: IO[bytes], file: File, draft: Path) -> None:
    digest = hashlib.sha256()
    with draft.open("wb") as copy:
        while copy.tell() <= file.size and (chunk := stream.read(1 << 20)):
            copy.write(chunk)
            digest.update(chunk)
    if digest.hexdigest() != file.sha256:
        draft.unlink()
        raise OSError("it is truncated or altered: its checksum is not the manifest's")
