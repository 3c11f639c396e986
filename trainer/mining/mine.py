"""`unicoder mine`: finds the translations between two files of monolingual text.

read each side → embed it, in chunks that processes share → search both ways → write the pairs
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, islice, takewhile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.outputs import OutputFile
from unicoder.trainer.base.workers import in_chunks
from unicoder.trainer.evaluation.margin import Floats, Matches, search
from unicoder.trainer.evaluation.neighbours import is_exact
from unicoder.trainer.evaluation.pair_scores import is_copy, length_deviations
from unicoder.trainer.evaluation.thresholds import FEWEST, for_matches
from unicoder.trainer.formats.labelled import IDS, is_table
from unicoder.trainer.formats.language_check import mismatch
from unicoder.trainer.formats.sentences import sentences
from unicoder.trainer.formats.tables import cell_text
from unicoder.trainer.formats.text import File, content_of, hints_of, opening
from unicoder.trainer.formats.texts import Texts
from unicoder.trainer.inference.lazy_model import LazyModel
from unicoder.trainer.inference.shared_work import Arrays, Chunk, SharedWork, Spool, Summary, Writer
from unicoder.trainer.inference.vectors import write_header
from unicoder.trainer.mining.summary import rounded, summarise, write_table

CHUNK, MOST_SENTENCES = 2048, 50_000_000
PAIRS_AT_ONCE = 1_000_000  # whose texts are in memory while copies are looked for
MOST_TYPICAL = 20_000  # of the best pairs, which the others are measured against
COSINE_POWER, FREE_DEVIATIONS, COST_A_DEVIATION = 0.8, 1, 0.1
USUAL_SPREAD = 0.15  # of margins. Under it, lengths count for less, or they alone would decide.


@dataclass(frozen=True)
class Side:
    """The text of one language."""

    texts: Texts
    language: str
    split: bool  # whether its lines are paragraphs, to be split into sentences
    columns: Sequence[str]  # as the user chose them

    def key(self) -> object:
        return content_of(self.texts.table.file), self.language, self.split, self.columns

    def refuse_paragraphs(self) -> None:
        sample = list(islice(self.sentences(), CHUNK))
        if 2 * sum(len(sentences(line, self.language)) > 1 for line in sample) > len(sample):
            raise UserError(
                f"most lines of {self.texts.table.file} have several sentences; add "
                "--split-sentences to match those one by one, or --whole-lines to match the lines"
            )

    def sentences(self) -> Iterator[str]:
        return self._sentences_of(self.texts.paragraphs(self.language))

    def _sentences_of(self, paragraphs: Iterable[str]) -> Iterator[str]:
        for line in filter(None, map(cell_text, paragraphs)):
            yield from sentences(line, self.language) if self.split else [line]

    def ids(self, wanted: Sequence[str]) -> list[object]:
        """Returns the id of the first record that holds each sentence, if the records have ids."""
        table, paragraphs = self.texts.table, self.texts.paragraphs()
        names = [name for name in (*IDS, "1") if name in table.headings]  # "1" if it has no header
        if not names or names[0] in next(iter(self.texts)).columns.texts:
            return []
        found = dict.fromkeys(wanted)
        for text in self.texts:
            for sentence in self._sentences_of(
                takewhile(bool, paragraphs)
            ):  # a blank ends a record
                if sentence in found and found[sentence] is None:
                    found[sentence] = text.record.get(names[0])
        return list(found.values())

    def chunks(self) -> Iterator[Chunk]:
        """Yields each sentence once. Its repeats would be its neighbours, and lower its margin."""
        hashes = array("q", map(hash, islice(self.sentences(), MOST_SENTENCES + 1)))
        if not 0 < len(hashes) <= MOST_SENTENCES:
            problem = f"over {MOST_SENTENCES:,} sentences; divide it" if hashes else "no text"
            raise UserError(f"{self.texts.table.file} has {problem}")
        if others := self.texts.others(self.language):
            say(f"{self.texts.table.file}: {others:,} record(s) in other languages are left out")
        is_first = np.zeros(len(hashes), bool)
        is_first[np.unique(hashes, return_index=True)[1]] = True
        yield from in_chunks(compress(self.sentences(), is_first), CHUNK)


def has_columns(file: File, names: Sequence[str]) -> bool:
    """Whether `--columns` applies to a file, as one of the two may be plain text."""
    is_numbered = any(map(str.isdecimal, names)) and "\t" in opening(file).partition("\n")[0]
    return is_numbered or hints_of(file).separator not in (None, "none") or is_table(file, ())


def mine(
    sides: Sequence[Side], model: LazyModel, min_score: float | None, out: OutputFile, keep: bool
) -> Summary:
    """Writes the pairs that reach `min_score`, the best first. It may `keep` the vectors."""
    for side in sides:
        model.check(side.language, side.sentences(), side.texts.table.file)
    work, languages = SharedWork(out), [side.language for side in sides]
    key = model.key(), [side.key() for side in sides]

    def embed(language: str, chunk: Chunk) -> Arrays:
        return {"vectors": model.unit_vectors(chunk, language).astype(np.float16)}

    def compute() -> Writer:
        texts = [work.spool(side.key(), side.chunks()) for side in sides]
        vectors = [
            work.map(f"embedding {language}", model.key(), partial(embed, language), spool)
            for language, spool in zip(languages, texts, strict=True)
        ]
        folder = work.once("matching", key, partial(_match, languages, texts, vectors))
        return partial(write, texts, dict(np.load(folder / "matches.npz")))

    def write(texts: Sequence[Spool], found: Arrays, draft: Path) -> Summary:
        scores, rows = rounded(found["scores"]), found["rows"]
        threshold = for_matches(scores, found["runners_up"], min_score)
        kept = scores >= threshold.score
        columns: dict[str, Sequence[object]] = {"score": scores[kept].tolist()}
        taken = [spool.take(rows[kept, side]) for side, spool in enumerate(texts)]
        columns |= zip(languages, taken, strict=True)
        for name, side, own in zip(("id1", "id2"), sides, taken, strict=True):
            if ids := side.ids(own):
                columns[name] = ids
        records = (
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        )
        write_table(draft, out.path, columns, records)
        return summarise(threshold, scores, lambda places: _pairs(texts, rows[places]))

    return work.write((key, min_score), compute, keep)


def _pairs(texts: Sequence[Spool], rows: NDArray[np.int64]) -> Iterator[tuple[str, str]]:
    return zip(texts[0].take(rows[:, 0]), texts[1].take(rows[:, 1]), strict=True)


def _match(
    languages: Sequence[str],
    texts: Sequence[Spool],
    vectors: Sequence[Iterable[Arrays]],
    folder: Path,
) -> None:
    """Saves the pairs, the best first, and the scores of the runners-up."""
    paths = [folder / "first.npy", folder / "second.npy"]
    for side, untranslated in enumerate(_untranslated(languages, texts)):
        _join(vectors[side], len(texts[side]), paths[side])
        np.load(paths[side], "r+")[untranslated] = 0  # which is near to nothing
    sizes = list(map(len, texts))
    how = "exactly" if is_exact(*sizes) else "approximately"
    say(f"searching {sizes[0]:,} distinct sentences against {sizes[1]:,}, {how}")
    found = search(*paths)
    best, runners_up = (_without_copies(matches, texts) for matches in found)
    if copies := len(found[0].rows) - len(best.rows):
        say(f"left out {copies:,} pair(s) whose two sides are much the same text")
    scores, false = np.split(_penalised(best, runners_up, texts), [len(best.scores)])
    order = np.argsort(-scores, kind="stable")[: (scores > 0).sum()]
    scores, rows, false = scores[order], best.rows[order], false[false > 0]
    np.savez(folder / "matches.npz", scores=scores, rows=rows, runners_up=false)
    for path in paths:
        path.unlink()


def _join(chunks: Iterable[Arrays], count: int, path: Path) -> None:
    for chunk in chunks:
        if not path.exists():
            write_header(path, (count, chunk["vectors"].shape[1]), np.float16)
        with path.open("ab") as file:
            file.write(chunk["vectors"].tobytes())


def _untranslated(languages: Sequence[str], texts: Sequence[Spool]) -> list[list[int]]:
    """Finds each side's rows that are the other side's text, and in another language than its own.

    Such a copy would be its original's best partner, in place of the translation.
    """
    first, second = (np.fromiter(map(hash, spool), np.int64) for spool in texts)
    _, *shared = np.intersect1d(first, second, return_indices=True)
    both = texts[0].take(shared[0])
    return [
        list(compress(rows.tolist(), (mismatch(text, language) for text in both)))
        for language, rows in zip(languages, shared, strict=True)
    ]


def _without_copies(matches: Matches, texts: Sequence[Spool]) -> Matches:
    """Addresses and boilerplate match themselves best of all, and would pass for typical pairs."""
    parts = np.array_split(matches.rows, len(matches.rows) // PAIRS_AT_ONCE + 1)
    kept = (not is_copy(*pair) for rows in parts for pair in _pairs(texts, rows))
    return matches.only(np.fromiter(kept, bool))


def _penalised(best: Matches, runners_up: Matches, texts: Sequence[Spool]) -> Floats:
    """Lowers each margin where the cosine is low or the lengths differ, against the best tenth.

    It returns the scores of the `best`, and then those of the `runners_up`.
    """
    margins = np.concatenate([best.scores, runners_up.scores])
    rows = np.concatenate([best.rows, runners_up.rows])
    cosines = np.concatenate([best.cosines, runners_up.cosines])
    if not len(best.scores):
        return np.zeros(len(margins), np.float32)
    typical = min(max(FEWEST, len(best.scores) // 10), len(best.scores), MOST_TYPICAL)
    x, y = (np.fromiter((len(text.encode()) for text in spool), np.float32) for spool in texts)
    deviations, _ = length_deviations(x[rows[:, 0]], y[rows[:, 1]], typical)
    similarity = (cosines / max(np.median(cosines[:typical]), 1e-6)).clip(0) ** COSINE_POWER
    spread = np.ptp(np.quantile(best.scores, [0.1, 0.9]))
    cost = COST_A_DEVIATION * min(1, float(spread) / USUAL_SPREAD)
    fit = np.exp(-cost * (deviations - FREE_DEVIATIONS).clip(0))
    scores: Floats = margins * similarity * fit
    return scores
