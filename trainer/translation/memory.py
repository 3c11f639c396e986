"""Translations kept on disk as they are made, so that none is made twice, or lost to a crash."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from unicoder.errors import UserError

FORMAT = 1


@dataclass(frozen=True)
class Memory:
    """A translator that remembers what it has translated."""

    database: sqlite3.Connection
    terms: str  # whatever else decides a translation
    translator: Callable[[Sequence[str]], list[str]]
    batch_size: int

    def translate(self, sentences: Sequence[str]) -> dict[str, str]:
        keys = {
            s: hashlib.sha256(f"{FORMAT} {self.terms}\n{s}".encode()).digest() for s in sentences
        }
        select = "SELECT text FROM translations WHERE key = ?"
        kept = {s: self.database.execute(select, [key]).fetchone() for s, key in keys.items()}
        found = {sentence: row[0] for sentence, row in kept.items() if row}
        new = sorted((sentence for sentence in keys if sentence not in found), key=len)
        for start in range(0, len(new), self.batch_size):
            batch = new[start : start + self.batch_size]
            found |= dict(zip(batch, self.translator(batch), strict=True))
            with self.database:
                rows = [(keys[sentence], found[sentence]) for sentence in batch]
                self.database.executemany("INSERT OR REPLACE INTO translations VALUES (?, ?)", rows)
        return found


@contextmanager
def database_for(out: Path) -> Iterator[sqlite3.Connection]:
    """Opens the database that lies beside an output until that is whole."""
    path = out.with_name(f".{out.name}.unicoder-translations")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path)) as database:
            database.execute("CREATE TABLE IF NOT EXISTS translations (key BLOB PRIMARY KEY, text)")
            yield database
    except sqlite3.Error as error:
        raise UserError(f"cannot use {path}: {error}; make room, or delete it") from None
    path.unlink()
