"""What the user reads while a command works. All on stderr, which leaves stdout to results."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")
SECONDS_BETWEEN_LINES = 30


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)
    sys.stderr.flush()


def progress(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    """A bar on a terminal; in a log, a plain line now and then."""
    last = time.monotonic()
    for done, item in enumerate(tqdm(items, what, total, leave=False, disable=None), 1):
        if not sys.stderr.isatty() and time.monotonic() - last > SECONDS_BETWEEN_LINES:
            say(f"{what}: {done:,} of {total:,}")
            last = time.monotonic()
        yield item


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Names to the left, figures to the right."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    )


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


@contextmanager
def muted_stdout() -> Iterator[None]:
    """Discard what libraries print, from C++ too."""
    sys.stdout.flush()
    saved = os.dup(1)
    with open(os.devnull, "w") as null:  # noqa: PTH123
        os.dup2(null.fileno(), 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
