"""Asks publishers for lists and sizes, and fetches their files, resuming a broken download."""

import json
import shutil
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from unicoder.errors import UserError
from unicoder.trainer.base.console import progress
from unicoder.trainer.base.http import fetched, open_url

WAITS, TIMEOUT = (1, 2, 5, 15, 30), 60  # seconds
MAX_REPLY, _BLOCK = 1 << 24, 1 << 20  # bytes


@dataclass(frozen=True)
class Web:
    """Makes requests, with retries. With a `mirror`, it asks for MIRROR/HOST/PATH instead."""

    mirror: str | None = None

    def _open(self, url: str, method: str = "GET", **headers: str) -> HTTPResponse:
        for address in filter(None, (url, self.mirror)):
            if urlsplit(address).scheme not in ("http", "https"):
                raise UserError(f"{address} is not an http or https address")
        url = f"{self.mirror.rstrip('/')}/{url.partition('://')[2]}" if self.mirror else url
        return open_url(url, TIMEOUT, method, **headers)

    def json(self, url: str) -> Any:
        """Fetches and parses a reply in JSON."""

        def read() -> bytes:
            with self._open(url) as reply:
                return reply.read(MAX_REPLY)

        try:
            return json.loads(fetched(url, read, WAITS))
        except (ValueError, RecursionError):
            raise UserError(f"{url} did not answer in JSON; try again later") from None

    def size(self, url: str) -> int:
        """Returns a file's size in bytes, or 0 if the server does not say."""

        def ask() -> int:
            with self._open(url, "HEAD") as reply:
                return _length(reply)

        return fetched(url, ask, WAITS)

    def fetch(self, url: str, partial: Path) -> None:
        """Downloads into `partial`, carrying on from what it holds unless the file has changed."""
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        fetched(url, lambda: self._attempt(url, partial), WAITS, lambda: partial.stat().st_size)

    def _attempt(self, url: str, partial: Path) -> None:
        version = version_of(partial)
        # The last byte is fetched again, so that a file that is already whole is no special case.
        start = max(0, partial.stat().st_size - 1) if version.exists() else 0
        resume = {"Range": f"bytes={start}-", "If-Range": version.read_text()} if start else {}
        with self._open(url, "GET", **resume) as reply, partial.open("r+b") as file:
            start = start if reply.status == 206 else 0
            if start and not reply.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                version.unlink()
                raise HTTPException("it sent another part than was asked for")
            file.truncate(file.seek(start))
            tag = reply.headers.get("ETag", "")
            strong = "" if tag.startswith("W/") else tag  # If-Range takes no weak ETag
            if validator := strong or reply.headers.get("Last-Modified"):
                version.write_text(validator)
            else:
                version.unlink(missing_ok=True)
            length = _length(reply)
            if length > (free := shutil.disk_usage(partial).free):
                raise UserError(f"{url} needs {length:,} bytes, and {free:,} are free; make room")
            blocks = iter(lambda: reply.read(_BLOCK), b"")
            file.writelines(progress(blocks, -(-length // _BLOCK), "MB"))
            if length and file.tell() != start + length:
                raise HTTPException("the connection closed early")


def version_of(partial: Path) -> Path:
    """Returns the path that keeps the ETag or the date of a partly downloaded file."""
    return partial.with_name(f"{partial.name}.version")


def _length(reply: HTTPResponse) -> int:
    length = reply.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() else 0
