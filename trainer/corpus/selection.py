"""The second stage of `prepare`, which chooses by hashes alone the rows to train on and hold out.

A family is all the text in one language, or in one pair: a pair held out of `parallel` must not be
trained on in `documents`. Text that an earlier run wrote stays as it is, and new text yields to it.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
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


@dataclass(frozen=True)
class Selection:
    """The files in which `select` records its choices for one family."""

    folder: Path

    def kept(self, kind: Kind, number: int) -> NDArray[np.bool]:
        """Returns a mask of the rows to train on, in that kind's chunk of that number."""
        kept: NDArray[np.bool] = np.load(self.folder / f"{kind}.{number}.npy")
        return kept

    def held_out(self, kind: Kind) -> Chunk:
        """Returns the chunk that holds this kind's held-out text."""
        return Chunk(self.folder / f"{kind}.held_out")

    def listed(self) -> Listed:
        """Returns the true pairs that must never be used as negatives."""
        return Listed(*(np.load(self.folder / f"{name}.npy", "r") for name in ("firsts", "pairs")))

    def dropped(self, kind: Kind) -> Counter[str]:
        """Counts the rows that are left out of training, by reason."""
        counts = np.load(self.folder / f"{kind}.dropped.npy").tolist()
        return Counter(dict(zip((DUPLICATE, HELD_OUT), counts, strict=True)))


def select(
    chunks: Mapping[Kind, Sequence[Chunk]],
    earlier: Path | None,
    held_out: int,
    deduplicate: bool,
    folder: Path,
) -> None:
    """Chooses a family's held-out and training rows, and writes the `Selection` to `folder`.

    When adding to prepared data, `earlier` is the family's `SEEN` file there, which holds the
    hashes of its rows by kind.
    """
    seen: dict[str, Keys] = dict(np.load(earlier)) if earlier else {}
    selection, banned = Selection(folder), [seen.get("held_out", np.zeros(0, np.uint64))]
    trained = np.unique(np.concatenate([banned[0], *(seen[k].ravel() for k in KINDS if k in seen)]))
    hashes = {kind: np.concatenate([chunk.hashes() for chunk in chunks[kind]]) for kind in chunks}
    for kind, rows in hashes.items():
        chosen = _hold_out(chunks[kind], rows, 0 if kind in seen else held_out, trained)
        selection.held_out(kind).write(chosen, rows.shape[1])
        banned.append(np.array([key for p in chosen for _, keys in p for key in keys], np.uint64))
    seen["held_out"] = np.unique(np.concatenate(banned))

    for kind, rows in hashes.items():
        first = np.ones(len(rows), bool)
        known = np.concatenate([seen.get(kind, rows[:0]), rows])
        if kind == "parallel" and deduplicate:
            places = np.unique(pair_keys(*known.T), return_index=True)[1] - (len(known) - len(rows))
            first[:] = False
            first[places[places >= 0]] = True
        if kind == "parallel":
            for name, keys in vars(Listed.among(known)).items():
                np.save(folder / f"{name}.npy", keys)
        kept = first & ~is_in(rows, seen["held_out"]).any(1)
        np.save(folder / f"{kind}.dropped.npy", [(~first).sum(), (first & ~kept).sum()])
        ends = np.cumsum([len(chunk.opens()) for chunk in chunks[kind]])
        for number, part in enumerate(np.split(kept, ends[:-1])):
            np.save(folder / f"{kind}.{number}.npy", part)
        seen[kind] = rows[:0] if kind == "mono" else known  # no other kind shares its family
    np.savez(folder / SEEN, allow_pickle=False, **seen)


def _hold_out(chunks: Sequence[Chunk], hashes: Keys, most: int, trained: Keys) -> list[Passage]:
    """Chooses the passages to hold out: those of lowest hash, up to `most` rows in all.

    No two of them open with the same sentence.
    """
    budget = min(most, max(1, int(len(hashes) * HELD_OUT_SHARE)))
    opens = [chunk.opens() for chunk in chunks]
    starts = np.flatnonzero(np.concatenate(opens))
    ends = np.append(starts[1:], len(hashes))
    keys = np.add.reduceat(hashes.sum(1), starts)
    fresh = ~np.logical_or.reduceat(is_in(hashes, trained).any(1), starts)
    candidates = np.unique(keys, return_index=True)[1][:-1]  # one at least is left to train on
    wanted, seen, taken = np.zeros(len(hashes), bool), set[int](), 0
    for passage in candidates[fresh[candidates]][: 2 * budget]:
        start = starts[passage]
        end = ends[passage] = min(ends[passage], start + budget - taken)
        opening = set(hashes[start].tolist())
        if taken < budget and not opening & seen:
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
