"""Long work towards one file, in a `WorkQueue`, so that it resumes and processes can share it."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.launch import has_peers
from unicoder.trainer.base.outputs import OutputFile
from unicoder.trainer.base.work_queue import WorkQueue, digest, work_folder

FORMAT = 3  # of the cached pieces; it is part of every key
Chunk = list[Any]  # of rows, which JSON can hold
Arrays = Mapping[str, Any]  # what is computed from a chunk: arrays, numbers or strings, by name
Summary = dict[str, Any]
Writer = Callable[[Path], Summary]  # fills a draft of the output


class Spool:
    """Rows that lie on disk in chunks, so that any process can read any of them."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._sizes = folder, json.loads((folder / "sizes.json").read_bytes())
        self.chunks = range(len(self._sizes))

    def chunk(self, number: int) -> Chunk:
        rows: Chunk = json.loads((self.folder / f"{number}.json").read_bytes())
        return rows

    def __len__(self) -> int:
        return sum(self._sizes)

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(map(self.chunk, self.chunks))

    def take(self, rows: ArrayLike) -> list[Any]:
        """Returns the rows of those numbers, and reads each chunk at most once."""
        rows, starts = np.asarray(rows), np.cumsum([0, *self._sizes])
        numbers = starts.searchsorted(rows, "right") - 1
        found, loaded, chunk = [None] * len(rows), -1, Chunk()
        for place in rows.argsort():
            if numbers[place] != loaded:
                loaded = numbers[place]
                chunk = self.chunk(loaded)
            found[place] = chunk[rows[place] - starts[loaded]]
        return found


class SharedWork:
    """Makes each piece of work once. A piece's `key` is all that its result depends on."""

    def __init__(self, out: OutputFile) -> None:
        self._out, self.queue = out, WorkQueue(work_folder(out.path))

    def once(self, what: str, key: object, fill: Callable[[Path], None]) -> Path:
        """Returns a folder that `fill` has filled."""
        place = self.queue.folder / digest(FORMAT, what, key)
        self.queue.finish({place: fill}, what)
        return place

    def spool(self, key: object, chunks: Iterable[Chunk]) -> Spool:
        def fill(folder: Path) -> None:
            sizes = []
            with self._out.reading():
                for number, chunk in enumerate(chunks):
                    text = json.dumps(chunk, ensure_ascii=False)
                    (folder / f"{number}.json").write_text(text, encoding="utf-8")
                    sizes.append(len(chunk))
            (folder / "sizes.json").write_text(json.dumps(sizes))

        return Spool(self.once("reading", key, fill))

    def map(
        self, what: str, key: object, compute: Callable[[Chunk], Arrays], spool: Spool
    ) -> Iterator[Arrays]:
        """Computes the result of every chunk now. They are read back one at a time."""

        def fill(number: int, folder: Path) -> None:
            np.savez(folder / "result.npz", **compute(spool.chunk(number)))

        stage = self.queue.folder / digest(FORMAT, spool.folder.name, what, key)
        pieces = {stage / str(number): partial(fill, number) for number in spool.chunks}
        self.queue.finish(pieces, what)
        return (dict(np.load(place / "result.npz")) for place in pieces)

    def write(self, key: object, compute: Callable[[], Writer], keep: bool = False) -> Summary:
        """Has every process `compute`, and one of them write the output, unless it is up to date.

        The last process to leave removes the cached pieces, unless it is to `keep` them.
        """
        out, key = self._out, digest(FORMAT, key)
        with self.queue.joined(keep):
            with self.queue.alone():
                before = out.note()
            if before.get("terms") == key:  # the stored name of the key
                say(f"{out.path} is up to date")
                return Summary(before["summary"])
            write = compute()
            with self.queue.alone():
                note = out.note()
                if note.get("terms") != key:
                    if note != before:
                        raise UserError(
                            f"another command has written {out.path} meanwhile; "
                            "choose another --out"
                        )
                    note = {"terms": key}
                    with out.writing(note) as draft:
                        note["summary"] = write(draft)
        return Summary(note["summary"])

    def stream(
        self,
        what: str,
        key: object,
        chunks: Iterable[Chunk],
        compute: Callable[[Iterable[Chunk]], Iterator[Arrays]],
        write: Callable[[Iterable[Arrays], Path], Summary],
    ) -> Summary:
        """Writes the results of the chunks in order. Several ranks share them out.

        A single process caches nothing, as that would double the room that the output takes.
        """
        if not has_peers():
            with self._out.writing() as draft:
                return write(compute(chunks), draft)

        def share() -> Writer:
            spool = self.spool(key, chunks)
            return partial(write, self.map(what, key, lambda chunk: next(compute([chunk])), spool))

        return self.write(key, share)
