"""The one HTTP client, for `download` and for remote shards.

It is urllib, as the libraries for downloads lack what `download` promises: `pooch` cannot resume,
and `huggingface_hub` drops a partial file between calls, and refuses a mirror when offline.
"""

import base64
import re
from collections.abc import Callable, Sequence
from http.client import HTTPException, HTTPResponse, InvalidURL
from typing import TypeVar
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

from unicoder.errors import TransientError, UserError
from unicoder.trainer.base.retries import retried
from unicoder.version import __version__

Result = TypeVar("Result")


class NotFoundError(UserError):
    """The server answered 404."""


def open_url(url: str, timeout: float, method: str = "GET", **headers: str) -> HTTPResponse:
    """A user name and password in `url` go to its own host only, and follow no redirect."""
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    headers["User-Agent"] = f"unicoder-trainer/{__version__}"
    request = Request(parts._replace(netloc=host).geturl(), headers=headers, method=method)
    if login:
        encoded = base64.b64encode(unquote(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {encoded}")
    reply: HTTPResponse = urlopen(request, timeout=timeout)
    return reply


def fetched(
    name: str, attempt: Callable[[], Result], pauses: Sequence[float], done: Callable[[], int] = int
) -> Result:
    """Retries `attempt`, and turns its last failure into an error about `name`.

    `done` measures progress. An attempt that gets further than any before it is not a failure.
    """
    before = done()
    while True:
        try:
            return retried(attempt, lambda error: _may_pass(error) and done() <= before, pauses)  # noqa: B023
        except (OSError, HTTPException, ValueError) as error:
            failure = f"cannot fetch {name}: {_cause(error)}"
            if isinstance(error, HTTPError) and error.code == 404:
                raise NotFoundError(f"{failure}; check the name") from None
            if not _may_pass(error):
                raise UserError(failure) from None
            if done() <= before:
                raise TransientError(f"{failure}. The same command carries on") from None
            before = done()


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, HTTPError):
        return error.code >= 500 or error.code in (408, 429)
    return isinstance(error, OSError | HTTPException) and not isinstance(error, InvalidURL)


def _cause(error: Exception) -> str:
    """Describes an error without the address that some of them quote, which may hold a secret."""
    if isinstance(error, HTTPError):
        return f"the server answered {error.code} {error.reason}"
    if isinstance(error, InvalidURL | ValueError) and not isinstance(error, OSError):
        return "it is no valid URL; write any of / ? # and space in a password with %"
    if status := re.findall(r": exit (-?\d+) \(read\)", str(error)):  # of webdataset's `pipe:`
        return f"its command ended with status {status[-1]}"
    return str(getattr(error, "reason", error))
