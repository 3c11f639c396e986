"""Long work towards one file, which resumes, and which any number of processes may share."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.lock import holding
from unicoder.trainer.base.outputs import OutputFile
from unicoder.trainer.base.work_queue import WorkQueue, digest, work_folder
from unicoder.trainer.formats.output import write_records

FORMAT = 2  # of the pieces, whose names it is part of
Summary = dict[str, Any]


def read_part(path: Path) -> list[Any]:
    part: list[Any] = json.loads(path.read_bytes())
    return part


@dataclass
class Output:
    """The file to write. `terms` are all that decides its content."""

    file: OutputFile
    terms: str
    _replaces: str | None = None  # the terms of what was there when this process began

    @property
    def path(self) -> Path:
        return self.file.path

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with holding(work_folder(self.path) / "out.lock", wait=True):
            yield

    def finished(self) -> Summary | None:
        """Returns its summary, if it has been written from the same terms."""
        note = self.file.note()
        return note["summary"] if note.get("terms") == self.terms else None

    def make(self, work: Callable[["SharedWork"], Summary], keep: bool = False) -> Summary:
        """Joins the work, unless it is done. The last process to leave removes its pieces."""
        queue = WorkQueue(work_folder(self.path), workers=0)
        with queue.joined(keep):
            with self._alone():
                summary = self.finished()
                self._replaces = self.file.note().get("terms")
            if summary:
                say(f"{self.path} is up to date")
            return summary or work(SharedWork(queue, self.file))

    def write(
        self, languages: Sequence[str], rows: Iterable[Sequence[Any]], summary: Summary
    ) -> Summary:
        """Writes a score and two sentences a row, unless another process has."""
        names = "score", *languages
        records = (dict(zip(names, row, strict=True)) for row in rows)

        def fill(draft: Path) -> None:
            with draft.open("w", encoding="utf-8", newline="") as file:
                write_records(file, self.path.suffix.lower(), {n: n for n in names}, records)

        return self.publish(fill, summary)

    def publish(self, fill: Callable[[Path], object], summary: Summary) -> Summary:
        """Has `fill` write a draft of the file, unless another process has written it."""
        with self._alone():
            if not self.finished():
                if self.file.note().get("terms") != self._replaces:
                    raise UserError(
                        f"another command has written {self.path} meanwhile; choose another --out"
                    )
                with self.file.writing({"terms": self.terms, "summary": summary}) as draft:
                    fill(draft)
        return summary


@dataclass(frozen=True)
class SharedWork:
    """Makes pieces of work, each once, under a name that its `terms` decide."""

    queue: WorkQueue
    file: OutputFile

    def once(self, what: str, terms: object, fill: Callable[[Path], None]) -> Path:
        """Returns a folder that `fill` has filled."""
        place = self.queue.folder / digest(FORMAT, what, terms)
        self.queue.finish({place: fill}, what)
        return place

    def spool(self, terms: object, parts: Iterable[list[Any]]) -> list[Path]:
        """Puts the parts of a text aside, so that any process can read any of them."""

        def fill(folder: Path) -> None:
            with self.file.reading():
                for number, part in enumerate(parts):
                    text = json.dumps(part, ensure_ascii=False)
                    (folder / f"{number}.json").write_text(text, encoding="utf-8")

        folder = self.once("reading", terms, fill)
        return list(takewhile(Path.exists, (folder / f"{number}.json" for number in count())))

    def map(
        self,
        what: str,
        terms: object,
        compute: Callable[[list[Any]], NDArray[Any]],
        parts: Sequence[Path],
    ) -> list[Path]:
        """Returns a .npy file for each spooled part, with what `compute` makes of it."""

        def fill(part: Path, folder: Path) -> None:
            np.save(folder / "array.npy", compute(read_part(part)))

        names = {part: digest(FORMAT, part.parent.name, what, terms) for part in parts}
        pieces = {self.queue.folder / names[p] / p.stem: partial(fill, p) for p in parts}
        self.queue.finish(pieces, what)
        return [place / "array.npy" for place in pieces]
