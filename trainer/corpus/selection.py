"""The second stage of `prepare`, which chooses by hashes alone the rows to train on and hold out.

A family is all the text in one language, or in one pair. Each family first holds some rows out,
and then leaves out of training every row that shares a sentence with those of any family. Text
that an earlier run wrote stays as it is, and new text yields to it.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unicoder.trainer.corpus.chunks import Chunk
from unicoder.trainer.corpus.cleaning import Passage
from unicoder.trainer.corpus.negatives import Keys, Listed, is_in, pair_keys
from unicoder.trainer.formats.kinds import KINDS, Kind

HELD_OUT_SHARE = 0.05  # at most, so that a small source keeps its text
DUPLICATE, HELD_OUT = "a duplicate pair", "held out, or shares a sentence with a held-out line"
SEEN = "seen.npz"
SPLITS, TRAIN, DEV = ("train", "dev", "test"), 0, 1
_NONE = np.zeros(0, np.uint64)


@dataclass(frozen=True)
class Selection:
    """The files in which `select` records its choices for one family."""

    folder: Path

    def kept(self, kind: Kind, number: int) -> NDArray[np.bool]:
        """Returns a mask of the rows to train on, in that kind's chunk of that number."""
        kept: NDArray[np.bool] = np.load(self.folder / f"{kind}.{number}.npy")
        return kept

    def listed(self) -> Listed:
        """Returns the true pairs that must never be used as negatives."""
        return Listed(*(np.load(self.folder / f"{name}.npy", "r") for name in ("firsts", "pairs")))

    def dropped(self, kind: Kind) -> Counter[str]:
        """Counts the rows that are left out of training, by reason."""
        counts = np.load(self.folder / f"{kind}.dropped.npy").tolist()
        return Counter(dict(zip((DUPLICATE, HELD_OUT), counts, strict=True)))


@dataclass(frozen=True)
class HeldOut:
    """The files in which `hold_out` records its choices for one family."""

    folder: Path

    def chunk(self, kind: Kind) -> Chunk:
        """Returns the chunk that holds this kind's held-out text."""
        return Chunk(self.folder / kind)

    @property
    def record(self) -> Path:
        """The hashes of its sentences, stored as in a `SEEN` file."""
        return self.folder / SEEN


def _hashes(chunks: Mapping[Kind, Sequence[Chunk]]) -> dict[Kind, Keys]:
    return {kind: np.concatenate([chunk.hashes() for chunk in chunks[kind]]) for kind in chunks}


def _held_out_in(records: Iterable[Path]) -> Keys:
    return np.unique(np.concatenate([_NONE, *(np.load(path)["held_out"] for path in records)]))


def hold_out(
    chunks: Mapping[Kind, Sequence[Chunk]],
    earlier: Path | None,
    kept: Sequence[Path],
    leading: Sequence[Path],
    most: int,
    pivot: int,
    folder: Path,
) -> None:
    """Chooses up to `most` rows of each kind, and writes the family's `HeldOut` to `folder`.

    Where one text is translated into many languages, all must hold out the same part of it, or
    little would be left. So it prefers the sentences that the `leading` records hold out, and then
    those of the lowest hash on the `pivot` side, which other families share.

    Dev and test data are never trained on. The rows are chosen from dev data, if there is any, and
    never from test data, which must not decide anything.

    When adding to prepared data, `earlier` is the family's `SEEN` file there, which holds the
    hashes of its rows by kind. `kept` are those of all families that share a language with it.
    """
    before = np.load(earlier) if earlier else {}
    banned, preferred = [before.get("held_out", _NONE)], _held_out_in(leading)
    for kind, rows in _hashes(chunks).items():
        chosen, sizes = [], [len(chunk.opens()) for chunk in chunks[kind]]
        splits = np.repeat([SPLITS.index(chunk.split) for chunk in chunks[kind]], sizes)
        if kind not in before:
            has_dev = DEV in splits
            is_spent = splits != (DEV if has_dev else TRAIN)
            budget = most if has_dev else min(most, max(1, int(len(rows) * HELD_OUT_SHARE)))
            for seen in map(np.load, kept):
                is_spent |= _is_trained_on(rows, seen)
            chosen = _lowest(chunks[kind], rows, budget, is_spent, preferred, pivot)
        HeldOut(folder).chunk(kind).write(chosen, rows.shape[1])
        banned.append(np.array([key for p in chosen for _, keys in p for key in keys], np.uint64))
        banned.append(rows[splits != TRAIN].ravel())
    np.savez(HeldOut(folder).record, held_out=np.unique(np.concatenate(banned)))


def _is_trained_on(rows: Keys, seen: Mapping[str, Keys]) -> NDArray[np.bool]:
    known = np.unique(np.concatenate([seen[kind].ravel() for kind in KINDS if kind in seen]))
    trained = is_in(rows, known) & ~is_in(rows, seen.get("left_out", seen["held_out"]))
    found: NDArray[np.bool] = np.logical_or.reduce(trained, axis=1)
    return found


def select(
    chunks: Mapping[Kind, Sequence[Chunk]],
    earlier: Path | None,
    own: HeldOut,
    others: Sequence[Path],
    deduplicate: bool,
    folder: Path,
) -> None:
    """Chooses a family's training rows, and writes the `Selection` to `folder`.

    `others` record what each family that shares a language with it holds out, itself included.
    """
    seen: dict[str, Keys] = dict(np.load(earlier)) if earlier else {}
    seen["held_out"], seen["left_out"] = _held_out_in([own.record]), _held_out_in(others)
    for kind, rows in _hashes(chunks).items():
        first = np.ones(len(rows), bool)
        known = np.concatenate([seen.get(kind, rows[:0]), rows])
        if kind == "parallel" and deduplicate:
            places = np.unique(pair_keys(*known.T), return_index=True)[1] - (len(known) - len(rows))
            first[:] = False
            first[places[places >= 0]] = True
        if kind == "parallel":
            for name, keys in vars(Listed.among(known)).items():
                np.save(folder / f"{name}.npy", keys)
        kept = first & ~is_in(rows, seen["left_out"]).any(1)
        np.save(folder / f"{kind}.dropped.npy", [(~first).sum(), (first & ~kept).sum()])
        ends = np.cumsum([len(chunk.opens()) for chunk in chunks[kind]])
        for number, part in enumerate(np.split(kept, ends[:-1])):
            np.save(folder / f"{kind}.{number}.npy", part)
        seen[kind] = known
    np.savez(folder / SEEN, allow_pickle=False, **seen)


def _lowest(
    chunks: Sequence[Chunk],
    hashes: Keys,
    budget: int,
    is_spent: NDArray[np.bool],
    preferred: Keys,
    pivot: int,
) -> list[Passage]:
    """Chooses the passages to hold out, up to `budget` rows in all, and none that `is_spent`.

    A passage goes by its first row. No two of them open with the same sentence.
    """
    opens = [chunk.opens() for chunk in chunks]
    starts = np.flatnonzero(np.concatenate(opens))
    ends = np.append(starts[1:], len(hashes))
    keys = hashes[starts, pivot]
    free = np.flatnonzero(~is_spent[starts])
    candidates = free[np.unique(keys[free], return_index=True)[1]]
    is_new = ~is_in(hashes[starts[candidates]], preferred).any(1)
    candidates = candidates[np.argsort(is_new, kind="stable")]
    candidates = candidates[: len(candidates) - (not is_spent.any())]  # one is left to train on
    wanted, seen, taken = np.zeros(len(hashes), bool), set[int](), 0
    for passage in candidates[: 2 * budget]:
        start = starts[passage]
        end = ends[passage] = min(ends[passage], start + budget - taken)
        opening = set(hashes[start].tolist())
        if taken < budget and not (opening & seen or is_spent[start:end].any()):
            wanted[start:end], seen, taken = True, seen | opening, taken + end - start
    parts = np.split(wanted, np.cumsum([len(part) for part in opens])[:-1])
    rows = (row for chunk, part in zip(chunks, parts, strict=True) for row in chunk.rows(part))
    chosen = np.flatnonzero(wanted[starts])
    found = {
        passage: [
            (next(rows), tuple(keys)) for keys in hashes[starts[passage] : ends[passage]].tolist()
        ]
        for passage in chosen
    }
    return [found[passage] for passage in chosen[keys[chosen].argsort()]]  # any prefix is uniform
