"""`unicoder mine`: the translations between two piles of text.

read each pile → embed it, in parts that processes share → search both ways → write the pairs
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, islice
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.workers import in_chunks
from unicoder.trainer.evaluation.margin import NEIGHBOURS, Matches, best_matches
from unicoder.trainer.evaluation.neighbours import is_exact, nearest
from unicoder.trainer.evaluation.pair_scores import Scorer, is_copy
from unicoder.trainer.formats.language_check import mismatch
from unicoder.trainer.formats.sentences import sentences
from unicoder.trainer.formats.tables import cell_text
from unicoder.trainer.formats.texts import Texts
from unicoder.trainer.inference.shared_work import Output, SharedWork, Summary, read_part, state_of
from unicoder.trainer.mining.threshold import around, rounded

MIN_SCORE = 1.22  # the default threshold
PART, MOST_SENTENCES = 2048, 50_000_000


@dataclass(frozen=True)
class Pile:
    """The text of one language."""

    texts: Texts
    language: str
    split: bool = False  # whether its lines are paragraphs
    columns: tuple[str, ...] = ()  # as the user chose them

    @property
    def terms(self) -> object:
        return state_of([self.texts.table.file]), self.language, self.split, self.columns

    def _sentences(self) -> Iterator[str]:
        for line in filter(None, map(cell_text, self.texts.paragraphs(self.language))):
            yield from sentences(line, self.language) if self.split else [line]

    def parts(self) -> Iterator[list[str]]:
        """Yields each sentence once. Its repeats would be rivals, and spoil its margin."""
        hashes = array("q", map(hash, islice(self._sentences(), MOST_SENTENCES + 1)))
        if not 0 < len(hashes) <= MOST_SENTENCES:
            problem = f"over {MOST_SENTENCES:,} sentences; divide it" if hashes else "no text"
            raise UserError(f"{self.texts.table.file} has {problem}")
        if others := self.texts.others(self.language):
            say(f"{self.texts.table.file}: {others:,} record(s) in other languages are left out")
        sample = [] if self.split else list(islice(self._sentences(), PART))
        if 2 * sum(len(sentences(line, self.language)) > 1 for line in sample) > len(sample):
            say(
                f"warning: most lines of {self.texts.table.file} have several sentences; "
                "to match those one by one, add --split-sentences"
            )
        is_first = np.zeros(len(hashes), bool)
        is_first[np.unique(hashes, return_index=True)[1]] = True
        distinct = compress(self._sentences(), is_first)
        yield from in_chunks(distinct, PART)


def mine(
    piles: Sequence[Pile],
    scorer: Callable[[], Scorer],
    model: object,
    min_score: float,
    out: Output,
    work: SharedWork,
) -> Summary:
    """Writes the pairs that reach `min_score`, the best first. `model` identifies the vectors."""

    def embed(language: str, part: list[str]) -> NDArray[np.float16]:
        return scorer().vectors(part, language).astype(np.float16)

    texts = [work.spool(pile.terms, pile.parts()) for pile in piles]
    vectors = [
        work.map(f"embedding {pile.language}", model, partial(embed, pile.language), parts)
        for pile, parts in zip(piles, texts, strict=True)
    ]
    terms = model, [pile.terms for pile in piles]
    found = work.once(
        "matching", terms, lambda folder: _match(vectors, _untranslated(piles, texts), folder)
    )
    scores, rows = (np.load(found / f"{name}.npy") for name in Matches._fields)
    scores, rows = rounded(scores[scores > 0]), rows[scores > 0]

    best = int((scores >= min_score).sum())
    pairs = list(zip(*map(_looked_up, texts, rows[:best].T), strict=True))
    kept = np.array([not is_copy(*pair) for pair in pairs] + [True] * (len(rows) - best), bool)
    if copies := int((~kept).sum()):
        say(f"left out {copies:,} pair(s) whose two sides are much the same text")
    scores, rows = scores[kept], rows[kept]
    summary = around(
        min_score, scores, lambda at: [s for (s,) in map(_looked_up, texts, rows[at, :, None])]
    )
    written = ((float(s), *pair) for s, pair in zip(scores, compress(pairs, kept), strict=False))
    return out.write([pile.language for pile in piles], written, summary)


def _untranslated(piles: Sequence[Pile], texts: Sequence[Sequence[Path]]) -> list[list[int]]:
    """Finds each pile's rows that are the other pile's text, and in another language than its own.

    Such a copy would be its original's best partner, in place of the translation.
    """
    first, second = [
        np.fromiter((hash(text) for part in parts for text in read_part(part)), np.int64)
        for parts in texts
    ]
    _, *shared = np.intersect1d(first, second, return_indices=True)
    both = _looked_up(texts[0], shared[0])
    return [
        list(compress(rows.tolist(), (mismatch(text, pile.language) for text in both)))
        for pile, rows in zip(piles, shared, strict=True)
    ]


def _match(vectors: Sequence[Sequence[Path]], left_out: Sequence[list[int]], folder: Path) -> None:
    paths = [_joined(parts, folder / f"{side}.npy") for side, parts in enumerate(vectors)]
    for path, rows in zip(paths, left_out, strict=True):
        np.load(path, "r+")[rows] = 0  # which is near to nothing
    sizes = [len(np.load(path, "r")) for path in paths]
    how = "exactly" if is_exact(*sizes) else "approximately"
    say(f"searching {sizes[0]:,} distinct sentences against {sizes[1]:,}, {how}")
    for name, values in search(*paths)._asdict().items():
        np.save(folder / f"{name}.npy", values)
    for path in paths:
        path.unlink()


def search(first: Path, second: Path) -> Matches:
    """Matches the unit vectors of two .npy files."""
    return best_matches(
        *(
            nearest(np.load(queries, "r"), np.load(base, "r"), NEIGHBOURS)
            for queries, base in ((first, second), (second, first))
        )
    )


def _joined(parts: Sequence[Path], path: Path) -> Path:
    last = np.load(parts[-1])
    shape = PART * (len(parts) - 1) + len(last), last.shape[1]
    with path.open("wb") as file:
        npy.write_array_header_1_0(file, {"descr": "<f2", "fortran_order": False, "shape": shape})
        file.writelines(np.load(part).tobytes() for part in parts)
    return path


def _looked_up(parts: Sequence[Path], rows: NDArray[np.int64]) -> list[str]:
    """Returns the sentences of those rows, and reads each part at most once."""
    found, number, part = [""] * len(rows), -1, list[str]()
    for place in rows.argsort():
        if number != rows[place] // PART:
            part = read_part(parts[number := rows[place] // PART])
        found[place] = part[rows[place] % PART]
    return found
