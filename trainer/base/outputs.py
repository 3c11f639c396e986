"""The one rule for outputs: a command changes or removes only what an earlier run of it wrote.

It knows that by its own record, and never by a name. Anything else in the way is refused before
the work starts. An output has one of three shapes:

    a file                        `OutputFile` keeps its checksum in a hidden file beside it
    a folder, written whole       `replacing_folder` is given the list that the folder holds
    a folder, written in parts    `Outputs` keeps a hidden list in it

While it is written, each is held by `lock.exclusive`, which refuses a second writer.
"""

import json
import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.base import files
from unicoder.trainer.base.lock import exclusive

RECORD, FORMAT = ".unicoder-outputs.json", 1
# A checkpoint is published by a thread. Held from recording a name until the file has it, this
# keeps the other thread from dropping that name as stale.
_RECORDING = threading.RLock()


@dataclass(frozen=True)
class WrittenFile:
    sha256: str
    note: dict[str, Any] = field(default_factory=dict)  # for a later run of the same command
    command: str = ""  # that wrote it; release 0.2.0 did not say
    replaced: str = ""  # the checksum of our file before it, which a crash may have left in place


@dataclass(frozen=True)
class WrittenNames:
    names: list[str]  # of files, relative to the folder


def contents(folder: Path, name: str = "") -> Iterator[str]:
    """Yields the files, links and empty folders at or under `name`, relative to `folder`."""
    path = folder / name
    if not path.is_dir():
        if os.path.lexists(path):
            yield name
        return
    for inner in sorted(path.iterdir()):
        below = inner.relative_to(folder).as_posix()
        if not inner.name.endswith(files.DRAFT):
            within = [] if inner.is_symlink() else list(contents(folder, below))
            yield from within or [below]


def refuse_foreign(folder: Path, own: Collection[str], names: Iterable[str] = ("",)) -> None:
    """Refuses if anything but the files that are `own` lies at or under those names."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise UserError(f"{folder} is not a folder; choose another --out")
    known = {*own, *(parent.as_posix() for name in own for parent in Path(name).parents)}
    for found in (found for name in names for found in contents(folder, name)):
        if found not in known:
            raise UserError(
                f"{folder} holds {found}, which this command did not write; "
                "move that away, or choose another --out"
            )


@contextmanager
def replacing_folder(folder: Path, own: Callable[[Path], Collection[str]]) -> Iterator[Path]:
    """Yields a draft that replaces `folder`, if that holds nothing but what `own` lists."""
    refuse_foreign(folder, own(folder))
    with _claimed(folder), files.atomic_output(folder) as draft:
        yield draft
        refuse_foreign(folder, own(folder))  # again, as the work may have taken hours


@dataclass(frozen=True)
class Outputs:
    """What commands have written in a folder that the user may keep other files in too."""

    folder: Path
    # Lists them from the outputs' own records, in a folder that was written before it had a list.
    earlier: Callable[[Path], Iterable[str]] = lambda _: ()

    def names(self) -> set[str]:
        path = self.folder / RECORD
        if not path.is_file():
            return set(self.earlier(self.folder))
        if not has_fields(path, "format"):
            raise UserError(f"{path} is damaged; delete it, and the run's other records will serve")
        return set(files.parse_record(path.read_bytes(), WrittenNames, FORMAT, path).names)

    def check(self, *names: str) -> None:
        refuse_foreign(self.folder, self.names(), names)

    def owns(self, name: str) -> bool:
        return self.names() >= set(contents(self.folder, name))

    def add(self, *names: str) -> None:
        """Records files before they are written, so that a crash leaves none unrecorded."""
        with _RECORDING, files.atomic_output(self.folder / RECORD) as draft:
            present = {name for name in self.names() if os.path.lexists(self.folder / name)}
            record = WrittenNames(sorted({*present, *names}))
            draft.write_text(files.dump_record(record, FORMAT), encoding="utf-8")

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yields a draft of a file or a folder, which then takes the place of our own `name`."""
        with ExitStack() as until_renamed, files.atomic_output(self.folder / name) as draft:
            yield draft
            until_renamed.enter_context(_RECORDING)
            self._take(name, draft)

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as draft:
            draft.write_text(text, encoding="utf-8")

    def publish(self, source: Path, name: str) -> None:
        """Renames a file or folder of ours."""
        with _RECORDING:
            self._take(name, source)
            files.publish(source, self.folder / name)

    def _take(self, name: str, source: Path) -> None:
        self.check(name)
        self.add(*(Path(name, inner).as_posix() for inner in contents(source)))

    def remove(self, name: str) -> None:
        """Removes a file or a folder, unless the user has put anything in it."""
        path = self.folder / name
        if os.path.lexists(path) and not path.is_symlink() and self.owns(name):
            files.remove(files.draft_of(path))
            files.remove(path.rename(files.draft_of(path)))  # hidden first, so never seen half gone


class OutputFile:
    """The one file that a command makes of its `inputs`. It refuses at once what is in the way."""

    def __init__(
        self, path: Path, command: str, overwrite: bool = False, inputs: Iterable[Path] = ()
    ) -> None:
        self.path, self._command, self._overwrite = path, command, overwrite
        self._inputs = {source: files.stamp(source) for source in inputs}
        self._checksums: dict[tuple[int, ...], str] = {}  # by the file's stamp
        for source in self._inputs:
            files.check_output(path, source)
        self.note()

    def note(self) -> dict[str, Any]:
        """Returns the note that this command has left on the file, if it is there."""
        return self._own()[1]

    def _own(self) -> tuple[str, dict[str, Any]]:
        """Returns the file's checksum and its note, if this command wrote it."""
        path, cause = self.path, "was not written by this command, or has changed since"
        if path.exists() and not path.is_file():
            raise UserError(f"--out {path} is a folder, a pipe or a device; name an ordinary file")
        with suppress(FileNotFoundError, UserError):
            record = _beside(path, "unicoder")
            written = files.parse_record(record.read_bytes(), WrittenFile, FORMAT, record)
            if written.command not in ("", self._command):
                cause = f"was written by `{written.command}`"
            elif (found := self._checksum()) in (written.sha256, written.replaced):
                return found, written.note if found == written.sha256 else {}
        if path.exists() and path.stat().st_size and not self._overwrite:
            raise UserError(f"{path} {cause}; choose another --out, or add --overwrite")
        return "", {}

    def _checksum(self) -> str:
        if (stamp := files.stamp(self.path)) not in self._checksums:
            self._checksums[stamp] = files.sha256(self.path)
        return self._checksums[stamp]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Refuses, however the block ends, if an input is no longer as it was at the start."""
        try:
            yield
        finally:
            for source, stamp in self._inputs.items():
                if files.stamp(source) != stamp:
                    raise UserError(f"{source} has changed while it was read; run this again")

    @contextmanager
    def writing(self, note: dict[str, Any] | None = None) -> Iterator[Path]:
        """Yields a draft. It is recorded before it takes the name, so a crash never disowns it.

        The record includes `note`, as that is when the block ends.
        """
        with _claimed(self.path):
            self.note()
            with files.atomic_output(self.path) as draft:
                with self.reading():
                    yield draft
                former, _ = self._own()  # again, as the work may have taken hours
                written = WrittenFile(files.sha256(draft), note or {}, self._command, former)
                with files.atomic_output(_beside(self.path, "unicoder")) as record:
                    record.write_text(files.dump_record(written, FORMAT), encoding="utf-8")


@contextmanager
def _claimed(path: Path) -> Iterator[None]:
    """Makes this process the one writer of a file or a folder that is written whole."""
    with exclusive(lock := _beside(path, "unicoder-lock"), path):
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


def _beside(path: Path, suffix: str) -> Path:
    return path.resolve().with_name(f".{path.resolve().name}.{suffix}")


def has_fields(path: Path, *fields: str) -> bool:
    """Whether a file is a JSON object with those fields, or its first line is."""
    for read in (path.read_bytes, lambda: path.read_bytes().partition(b"\n")[0]):
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
            return isinstance(found := json.loads(read()), dict) and found.keys() >= set(fields)
    return False
