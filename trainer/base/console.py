"""What the user reads while a command works. All on stderr, which leaves stdout to results."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from tabulate import tabulate
from tqdm import tqdm

Item = TypeVar("Item")
SECONDS_BETWEEN_LINES = 30


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
    sys.stderr.flush()


def progress(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    """Shows a bar on a terminal, or in a log a plain line now and then."""
    last = time.monotonic()
    for done, item in enumerate(tqdm(items, what, total, leave=False, disable=None), 1):
        if not sys.stderr.isatty() and time.monotonic() - last > SECONDS_BETWEEN_LINES:
            say(f"{what}: {done:,} of {total:,}")
            last = time.monotonic()
        yield item


def table(header: Sequence[str], rows: Iterable[Sequence[object]], style: str = "plain") -> str:
    """Lays out names to the left and figures to the right."""
    cells = [list(map(str, row)) for row in rows]
    return tabulate(
        cells, header, style, disable_numparse=True, colglobalalign="right", colalign=["left"]
    )


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return table(header, rows, "pipe")


def shortened(text: str, length: int) -> str:
    """Returns the start of a text, without the control characters that a terminal would obey."""
    shown = "".join(" " if c < " " or "\x7f" <= c <= "\x9f" else c for c in text[:length])
    return f"{shown}…" if len(text) > length else shown


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


@contextmanager
def muted_stdout(muted: bool = True) -> Iterator[None]:
    """Discards what libraries print, from C++ too. If NCCL's log is asked for, stderr gets it."""
    if not muted:
        yield
        return
    sys.stdout.flush()
    saved = os.dup(1)
    with open(os.devnull, "w") as null:  # noqa: PTH123
        os.dup2(2 if os.environ.get("NCCL_DEBUG") else null.fileno(), 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
