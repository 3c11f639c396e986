"""Cleaning a source's rows, and grouping them into passages: runs of lines that stay together."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, compress, islice
from statistics import median

from unicoder.errors import UserError, suggest
from unicoder.trainer.base.console import say
from unicoder.trainer.corpus.misalignment import without_slips
from unicoder.trainer.evaluation.pair_scores import Scored, score_pairs, windows
from unicoder.trainer.evaluation.thresholds import FEWEST, for_pairs, separates
from unicoder.trainer.formats.kinds import Kind
from unicoder.trainer.formats.readers import Row, Source
from unicoder.trainer.formats.sentences import sentences
from unicoder.trainer.inference.lazy_model import LazyModel

Passage = list[tuple[Row, tuple[int, ...]]]  # each row with its sentences' hashes
# Longer documents are cut, which bounds both memory and what one held-out passage takes.
MAX_ROWS: dict[Kind, int] = {"mono": 16, "parallel": 1, "documents": 128}
SHORTEST_EXCLUDED = 20  # bytes, of a sentence that excludes the whole line in which it stands
CHECKS = "doubtful", "tokenizer"  # these rules stop the command, where the others drop lines
RULES = "empty", "duplicates", "identical", "ratio", "paragraphs", "splits", *CHECKS
RATIO_PAIRS = 1000  # from which a source's usual ratio of lengths is taken
SMOOTHING = 10  # characters added to each side of a pair


@dataclass(frozen=True)
class Filter:
    """Drops the pairs that a model scores under a threshold."""

    model: LazyModel
    min_score: float | None  # or else one is fitted to the first pairs of each source

    def kept(self, source: Source, rows: Iterable[Row], dropped: Counter[str]) -> Iterator[Row]:
        threshold = self.min_score
        for window in windows(rows):
            scored = score_pairs(self.model, window, source.languages)
            threshold = _fitted(source, scored) if threshold is None else threshold
            passed = scored.scores.round(4) >= threshold
            passed |= [not all(row) for row in window]  # the rule `empty` decides on those
            dropped[f"scored under {threshold:g}"] += int((~passed).sum())
            yield from compress(window, passed)


def _fitted(source: Source, scored: Scored) -> float:
    if not (evidence := scored.evidence()):
        raise UserError(
            f"{source} has under {FEWEST} pairs to fit a threshold to; join it to another file, "
            "or give one with --min-score"
        )
    threshold = for_pairs(*evidence)
    if not separates(*evidence, threshold.score):
        raise UserError(
            f"the model of --filter-with cannot tell the pairs of {source} from false ones, and "
            "would drop true ones. Take one that knows both languages, or make one with "
            "`unicoder adapt`; or look at `unicoder score`, and give --min-score"
        )
    say(f"{source}: {threshold}")
    return threshold.score


@dataclass(frozen=True)
class Cleaning:
    """The choices that decide which rows are dropped."""

    keep: tuple[str, ...] = ()  # the rules that are off
    max_ratio: float = 3
    excluded: frozenset[int] = frozenset()  # hashes
    filter: Filter | None = None


def checked_rules(names: Iterable[str]) -> tuple[str, ...]:
    for name in names:
        if name not in RULES:
            raise UserError(f"--keep {name}: no such rule; {suggest(name, RULES)}")
    return tuple(names)


def text_hash(text: str) -> int:
    """A 64-bit hash that is the same for texts that differ only in case, spaces or Unicode form."""
    folded = unicodedata.normalize("NFKC", text).casefold().replace(" ", "").encode()
    return int.from_bytes(hashlib.blake2b(folded, digest_size=8).digest())


def passages(
    source: Source, rows: Iterable[Row], cleaning: Cleaning, dropped: Counter[str]
) -> Iterator[Passage]:
    """Yields the passages of the rows that are kept, and counts the others in `dropped`."""
    is_filtered = cleaning.filter and source.kind == "parallel"
    if len(source.languages) == 2 and not is_filtered and "doubtful" not in cleaning.keep:
        rows = without_slips(source, rows, dropped)
    if source.kind == "parallel":
        rows = _plausible_pairs(iter(rows), cleaning, dropped)
        rows = cleaning.filter.kept(source, rows, dropped) if cleaning.filter else rows
    elif source.kind == "mono" and "paragraphs" not in cleaning.keep:
        rows = ((text,) for (line,) in rows for text in sentences(line, *source.languages) or [""])
    passage: Passage = []
    for row in rows:
        hashes = tuple(map(text_hash, row))
        if not any(row):
            pass
        elif not all(row) and "empty" not in cleaning.keep:
            dropped["one side empty"] += 1
        elif cleaning.excluded and not cleaning.excluded.isdisjoint(
            chain(hashes, _parts(row, source))
        ):
            dropped["in an excluded set"] += 1
        else:
            passage.append((row, hashes))
        if passage and (len(passage) == MAX_ROWS[source.kind] or not any(row)):
            yield passage
            passage = []
    if passage:
        yield passage


def _parts(row: Row, source: Source) -> Iterator[int]:
    """Yields the hashes of the sentences within a row's lines, but for those as short as "Yes."."""
    for text, language in zip(row, source.languages, strict=True):
        parts = sentences(text, language)
        yield from (text_hash(part) for part in parts if len(part.encode()) >= SHORTEST_EXCLUDED)


def _plausible_pairs(
    rows: Iterator[Row], cleaning: Cleaning, dropped: Counter[str]
) -> Iterator[Row]:
    """Yields the pairs that pass the rules.

    Lengths are judged by the source's own usual ratio, as English is thrice as long as Chinese.
    """
    head = list(islice(rows, RATIO_PAIRS))
    scale = median([len(x) / len(y) for x, y in head if x and y] or [1]) ** 0.5
    for row in chain(head, rows):
        x, y = len(row[0]) / scale + SMOOTHING, len(row[1]) * scale + SMOOTHING
        if not any(row):
            dropped["both sides empty"] += 1
        elif "identical" not in cleaning.keep and row[0].casefold() == row[1].casefold():
            dropped["both sides the same"] += 1
        elif "ratio" not in cleaning.keep and all(row) and max(x / y, y / x) > cleaning.max_ratio:
            dropped["one side far longer"] += 1
        else:
            yield row
