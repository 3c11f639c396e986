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
from unicoder.trainer.evaluation.margin import NEIGHBOURS, Floats, Matches, best_matches
from unicoder.trainer.evaluation.neighbours import Neighbours, Vectors, is_exact, nearest
from unicoder.trainer.evaluation.pair_scores import Scorer, is_copy, length_deviations
from unicoder.trainer.evaluation.thresholds import FEWEST, Threshold, for_matches
from unicoder.trainer.formats.language_check import mismatch
from unicoder.trainer.formats.sentences import sentences
from unicoder.trainer.formats.tables import cell_text
from unicoder.trainer.formats.text import content_of
from unicoder.trainer.formats.texts import Texts
from unicoder.trainer.inference.shared_work import Output, SharedWork, Summary, read_part
from unicoder.trainer.mining.threshold import around, rounded

FEW_SENTENCES = Threshold(1.22)  # where there are too few to fit one
COSINE_POWER, FREE_DEVIATIONS, COST_A_DEVIATION = 0.8, 1, 0.1
USUAL_SPREAD = 0.15  # of margins. Under it, lengths count for less, or they alone would decide.
TWIN = 0.35  # of the usual distance between two neighbours, within which they are as one
MOST_TYPICAL = 200_000  # pairs, from the best down, that are searched for copies at once
FOUND = "matches.npz"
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
        return content_of(self.texts.table.file), self.language, self.split, self.columns

    def refuse_paragraphs(self) -> None:
        sample = list(islice(self.sentences(), PART))
        if 2 * sum(len(sentences(line, self.language)) > 1 for line in sample) > len(sample):
            raise UserError(
                f"most lines of {self.texts.table.file} have several sentences; add "
                "--split-sentences to match those one by one, or --whole-lines to match the lines"
            )

    def sentences(self) -> Iterator[str]:
        for line in filter(None, map(cell_text, self.texts.paragraphs(self.language))):
            yield from sentences(line, self.language) if self.split else [line]

    def parts(self) -> Iterator[list[str]]:
        """Yields each sentence once. Its repeats would be rivals, and spoil its margin."""
        hashes = array("q", map(hash, islice(self.sentences(), MOST_SENTENCES + 1)))
        if not 0 < len(hashes) <= MOST_SENTENCES:
            problem = f"over {MOST_SENTENCES:,} sentences; divide it" if hashes else "no text"
            raise UserError(f"{self.texts.table.file} has {problem}")
        if others := self.texts.others(self.language):
            say(f"{self.texts.table.file}: {others:,} record(s) in other languages are left out")
        is_first = np.zeros(len(hashes), bool)
        is_first[np.unique(hashes, return_index=True)[1]] = True
        distinct = compress(self.sentences(), is_first)
        yield from in_chunks(distinct, PART)


def mine(
    piles: Sequence[Pile],
    scorer: Callable[[], Scorer],
    model: object,
    min_score: float | None,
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
    found = work.once("matching", terms, partial(_match, piles, texts, vectors))
    with np.load(found / FOUND) as saved:
        scores, rows, runners_up = saved["scores"], saved["rows"], saved["false"]
    scores, rows = rounded(scores[scores > 0]), rows[scores > 0]
    if min(len(scores), len(runners_up)) >= FEWEST:
        threshold = for_matches(scores, runners_up, min_score)
    else:
        threshold = FEW_SENTENCES if min_score is None else Threshold(min_score)

    best = int((scores >= threshold.score).sum())
    pairs = list(zip(*map(_looked_up, texts, rows[:best].T), strict=True))
    kept = np.array([not is_copy(*pair) for pair in pairs] + [True] * (len(rows) - best), bool)
    scores, rows = scores[kept], rows[kept]
    summary = around(
        threshold, scores, lambda at: [s for (s,) in map(_looked_up, texts, rows[at, :, None])]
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


def _match(
    piles: Sequence[Pile],
    texts: Sequence[Sequence[Path]],
    vectors: Sequence[Sequence[Path]],
    folder: Path,
) -> None:
    paths = [_joined(parts, folder / f"{side}.npy") for side, parts in enumerate(vectors)]
    for path, rows in zip(paths, _untranslated(piles, texts), strict=True):
        np.load(path, "r+")[rows] = 0  # which is near to nothing
    sizes = [len(np.load(path, "r")) for path in paths]
    how = "exactly" if is_exact(*sizes) else "approximately"
    say(f"searching {sizes[0]:,} distinct sentences against {sizes[1]:,}, {how}")
    lengths = [
        np.fromiter((len(text.encode()) for part in parts for text in read_part(part)), np.float32)
        for parts in texts
    ]
    found = search(*paths)
    best, runners_up = (_without_copies(each, texts) for each in found)
    if copies := len(found[0].rows) - len(best.rows):
        say(f"left out {copies:,} pair(s) whose two sides are much the same text")
    scores, false = np.split(_refined(best, runners_up, lengths), [len(best.scores)])
    order = np.argsort(-scores, kind="stable")
    np.savez(folder / FOUND, scores=scores[order], rows=best.rows[order], false=false[false > 0])
    for path in paths:
        path.unlink()


def search(first: Path, second: Path) -> tuple[Matches, Matches]:
    """Matches the unit vectors of two .npy files; and again, as if each had lost its nearest."""
    both_ways = [
        nearest(np.load(queries, "r"), np.load(base, "r"), NEIGHBOURS + 1)
        for queries, base in ((first, second), (second, first))
    ]

    def matches(lost: int) -> Matches:
        places = [
            np.s_[:, min(lost, each.rows.shape[1] - 1) : lost + NEIGHBOURS] for each in both_ways
        ]
        pairs = zip(both_ways, places, strict=True)
        return best_matches(*(Neighbours(each.cosines[at], each.rows[at]) for each, at in pairs))

    runners_up = matches(1)
    is_false = np.ones(len(runners_up.rows), bool)
    for side, path in enumerate((second, first)):  # a twin of the lost one may be just as true
        own, partners = runners_up.rows[:, side], runners_up.rows[:, 1 - side]
        lost = both_ways[side].rows[own, 0]
        apart, is_other = 1 - _cosines(np.load(path, "r"), partners, lost), partners != lost
        if is_other.any():
            is_false &= ~is_other | (apart >= TWIN * np.median(apart[is_other]))
    return matches(0), runners_up.only(is_false)


def _cosines(vectors: Vectors, first: NDArray[np.int64], second: NDArray[np.int64]) -> Floats:
    parts = (np.array_split(rows, len(rows) // PART + 1) for rows in (first, second))
    pairs = zip(*parts, strict=True)
    return np.concatenate([(vectors[a].astype("f4") * vectors[b]).sum(1) for a, b in pairs])


def _without_copies(matches: Matches, texts: Sequence[Sequence[Path]]) -> Matches:
    """Addresses and boilerplate match themselves best of all, and would pass for typical pairs."""
    kept = np.ones(len(matches.rows), bool)
    pairs = zip(*map(_looked_up, texts, matches.rows[:MOST_TYPICAL].T), strict=True)
    kept[:MOST_TYPICAL] = [not is_copy(*pair) for pair in pairs]
    return matches.only(kept)


def _refined(best: Matches, runners_up: Matches, lengths: Sequence[Floats]) -> Floats:
    """Lowers each margin where the cosine is low or the lengths differ, against the best tenth."""
    margins, cosines = (
        np.r_[best.scores, runners_up.scores],
        np.r_[best.cosines, runners_up.cosines],
    )
    rows = np.concatenate([best.rows, runners_up.rows])
    if not len(best.scores):
        return np.zeros(len(margins), np.float32)
    usual = min(max(FEWEST, len(best.scores) // 10), len(best.scores), MOST_TYPICAL // 10)
    deviations, _ = length_deviations(lengths[0][rows[:, 0]], lengths[1][rows[:, 1]], usual)
    likeness = (cosines / max(np.median(cosines[:usual]), 1e-6)).clip(0) ** COSINE_POWER
    spread = np.ptp(np.quantile(best.scores, [0.1, 0.9]))
    cost = COST_A_DEVIATION * min(1, float(spread) / USUAL_SPREAD)
    fit = np.exp(-cost * (deviations - FREE_DEVIATIONS).clip(0))
    scores: Floats = margins * likeness * fit
    return scores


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
