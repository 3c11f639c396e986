"""Outputs that appear whole or not at all, and stored records that carry a format version."""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from unicoder.errors import TransientError, UserError
from unicoder.trainer.base.retries import retried

Record = TypeVar("Record")
DRAFT = ".unicoder-partial"  # ends the name of whatever is being written, or being removed
PAUSES = (0.5, 1, 2, 4)  # seconds before each new attempt at a read


def from_home(path: Any) -> Any:
    """Expands a leading `~`, as no shell has done that for a recipe or a Python call."""
    is_home = isinstance(path, str | os.PathLike) and os.fspath(path).startswith("~")
    return os.path.expanduser(path) if is_home else path  # noqa: PTH111  Path's raises


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(path: Path) -> tuple[int, ...]:
    """Returns what changes whenever a file is written to, or replaced."""
    found = path.stat() if path.exists() else None
    return (found.st_ino, found.st_size, found.st_mtime_ns) if found else ()


def flush(path: Path) -> None:
    """Pushes a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}{DRAFT}")


def publish(draft: Path, path: Path) -> None:
    """Flushes a finished file or folder, and gives it its name."""
    for part in [*draft.rglob("*"), draft]:
        flush(part)
    former = path.with_name(f".{path.name}.former{DRAFT}")
    remove(former)
    if path.is_dir() and draft.is_dir():  # a folder cannot be renamed over another
        path.rename(former)
    draft.replace(path)
    flush(path.parent)
    remove(former)


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yields a name to write a file or a folder under. It becomes `path` only if all goes well."""
    path = path.resolve()
    draft = draft_of(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(draft)
    try:
        yield draft
        publish(draft, path)
    except OSError as error:
        raise kind_of(error)(f"cannot write {path}: {explain(error)}") from None
    finally:
        remove(draft)


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yields the files that are not hidden. Unlike `rglob` it follows links, but no loop."""
    above = *above, folder.resolve()
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and path.resolve() not in above:
            yield from files_under(path, above) if path.is_dir() else [path]


def check_output(out: Path | None, source: Path) -> None:
    """Refuses to write over the input, which must be a file that can be read twice."""
    if out and (out.is_dir() or out.resolve() == source.resolve()):
        raise UserError(f"--out {out} is a folder, or the input; name a new file")
    if source.exists() and not source.is_file():
        raise UserError(f"{source} must be an ordinary file, as it is read twice")


def explain(error: OSError) -> str:
    cause = error.strerror or str(error)
    return f"{cause} ({error.filename})" if error.filename else cause


def kind_of(error: OSError) -> type[UserError]:
    """Returns `TransientError` for the temporary faults of shared file systems and networks."""
    passing = error.errno in (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ESHUTDOWN)
    return (
        TransientError
        if passing or isinstance(error, ConnectionError | ChildProcessError)
        else UserError
    )


def reading_patiently(read: Callable[[], Record]) -> Record:
    """Tries `read` again after an error that may pass."""
    return retried(read, lambda e: isinstance(e, OSError) and kind_of(e) is TransientError, PAUSES)


def dump_record(record: Any, version: int) -> str:
    fields = TypeAdapter(type(record)).dump_python(record, mode="json")
    return json.dumps({"format": version, **fields}, indent=1, ensure_ascii=False) + "\n"


class NewerFormatError(UserError):
    """The file is sound, but this release is too old to read it."""


def check_format(found: int, version: int, name: object) -> None:
    if found > version:
        raise NewerFormatError(
            f"{name} has format {found}, and this release reads up to {version}; "
            "upgrade unicoder-trainer"
        )


def parse_record(
    text: bytes,
    kind: type[Record],
    version: int,
    name: object,
    migrate: Callable[[dict[str, Any], int], dict[str, Any]] = lambda fields, _: fields,
) -> Record:
    """`migrate` is given the stored fields and their format, and returns today's fields."""
    try:
        fields = json.loads(text)
        check_format(found := fields.pop("format"), version, name)
        return TypeAdapter(kind).validate_python(migrate(fields, found))
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (KeyError, AttributeError, TypeError):
        cause = "it has no format version"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise UserError(f"{name} is damaged, or was not written by unicoder ({cause})")
