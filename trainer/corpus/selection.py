"""The second stage of `prepare`, which chooses by hashes alone the rows to hold out and train on.

Each language, and each pair, first holds some rows out. Then each leaves out of training every row
that shares a sentence with a held-out row of any. Shards that are prepared already do not change.

A file of `SEEN` has, for one language or pair, the hashes of its rows by kind, of the sentences
that it has `held_out`, and of those that were `left_out` of its training.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import cast

import numpy as np

from unicoder.trainer.base.work_queue import WorkQueue
from unicoder.trainer.corpus.chunks import (
    DUPLICATE,
    HELD_OUT,
    KEPT,
    Chunk,
    Hashes,
    Languages,
    Mask,
    is_in,
    save_array,
)
from unicoder.trainer.corpus.cleaning import Passage
from unicoder.trainer.corpus.negatives import pair_hashes, save_true_pairs
from unicoder.trainer.corpus.options import Options
from unicoder.trainer.formats.kinds import KINDS, Kind

HELD_OUT_SHARE = 0.05  # at most, so that a small source keeps its text
SEEN = "seen.npz"
_NONE = np.zeros(0, np.uint64)


@dataclass(frozen=True)
class Selection:
    """Chooses among the new chunks of all languages and pairs, and records that under `work`."""

    chunks: Sequence[Chunk]  # in order of kind
    prepared: Mapping[Languages, Path]  # the `SEEN` files of the shards that stay
    options: Options
    work: Path

    def folder(self, stage: str, languages: Languages) -> Path:
        return self.work / stage / ".".join(languages)

    def run(self, queue: WorkQueue) -> list[Chunk]:
        """Returns the chunks, which now give the status of each row."""
        new = list(dict.fromkeys(chunk.languages for chunk in self.chunks))
        records = {**self.prepared} | {own: self.folder("held_out", own) / SEEN for own in new}
        uses = Counter(chain(*records))

        def related(languages: Languages) -> list[Languages]:
            return [other for other in records if not set(other).isdisjoint(languages)]

        def pivot_of(languages: Languages) -> str:
            return min(languages, key=lambda language: (-uses[language], language))

        def round_of(languages: Languages) -> tuple[int, str]:
            """Pairs with the same pivot hold out at once, after those with a commoner pivot."""
            pivot = pivot_of(languages)
            return (-uses[pivot], pivot) if len(languages) == 2 else (0, "")

        decided = self.prepared.keys() - new
        for _, members in groupby(sorted(new, key=round_of), round_of):
            pieces, this_round = {}, list(members)
            for own in this_round:
                leading = [
                    records[o] for o in related(own) if o in decided and len(o) == len(own) == 2
                ]
                prepared = [self.prepared[o] for o in related(own) if o in self.prepared]
                pieces[records[own].parent] = partial(
                    self._hold_out, own, pivot_of(own), leading, prepared
                )
            queue.finish(pieces, "holding out")
            decided.update(this_round)
        pieces = {
            self.folder("selected", own): partial(
                self._select, own, [records[o] for o in related(own)]
            )
            for own in new
        }
        queue.finish(pieces, "selecting")
        return [
            replace(
                chunk, status_file=self.folder("selected", chunk.languages) / f"{chunk.name}.npy"
            )
            for chunk in self.chunks
        ]

    def _by_kind(self, languages: Languages) -> Iterator[tuple[Kind, list[Chunk], Hashes]]:
        for kind in sorted(KINDS):
            if own := [c for c in self.chunks if (c.kind, c.languages) == (kind, languages)]:
                yield kind, own, np.concatenate([chunk.hashes() for chunk in own])

    def _hold_out(
        self,
        languages: Languages,
        pivot: str,
        leading: list[Path],
        prepared: list[Path],
        folder: Path,
    ) -> None:
        """Writes a chunk of held-out rows for each kind, and the hashes of their sentences.

        Where one text is translated into many languages, all must hold out the same part of it, or
        little would be left. So it prefers the sentences that the `leading` pairs hold out, and
        then those of the lowest hash on the `pivot` side, which other pairs share. It takes none
        that the `prepared` shards train on.

        Dev and test data are never trained on. The rows are chosen from dev data, if there is any,
        and never from test data, which must not decide anything.
        """
        before = np.load(self.prepared[languages]) if languages in self.prepared else {}
        held_out = [before.get("held_out", _NONE)]
        for kind, chunks, hashes in self._by_kind(languages):
            sizes = [len(chunk.starts()) for chunk in chunks]
            chosen, budget = [], self.options.sizes.held_out
            is_train = np.repeat([chunk.split == "train" for chunk in chunks], sizes)
            if kind not in before:
                allowed = np.repeat([chunk.split == "dev" for chunk in chunks], sizes)
                if not allowed.any():
                    allowed = is_train
                    budget = min(budget, max(1, int(len(hashes) * HELD_OUT_SHARE)))
                for seen in map(np.load, prepared):
                    allowed = allowed & ~_is_trained_on(hashes, seen)
                preferred = _held_out_in(leading)
                chosen = _choose(chunks, hashes, allowed, preferred, languages.index(pivot), budget)
            Chunk(folder / kind, kind, languages).write(chosen)
            held_out.append(np.array([keys for _, keys in chain(*chosen)], np.uint64).ravel())
            held_out.append(hashes[~is_train].ravel())
        np.savez(folder / SEEN, held_out=np.unique(np.concatenate(held_out)))

    def _select(self, languages: Languages, related: list[Path], folder: Path) -> None:
        """Writes each row's status. `related` are the records of all that share a language."""
        seen = dict(np.load(self.prepared[languages])) if languages in self.prepared else {}
        seen["held_out"] = _held_out_in([self.folder("held_out", languages) / SEEN])
        seen["left_out"] = _held_out_in(related)
        for kind, chunks, hashes in self._by_kind(languages):
            seen[kind] = np.concatenate([seen.get(kind, hashes[:0]), hashes])
            status = np.full(len(hashes), KEPT, np.int8)
            status[is_in(hashes, seen["left_out"]).any(1)] = HELD_OUT
            if kind == "parallel":
                save_true_pairs(seen[kind], folder)
            if kind == "parallel" and "duplicates" not in self.options.cleaning.keep:
                is_repeat = np.ones(len(seen[kind]), bool)
                is_repeat[np.unique(pair_hashes(*seen[kind].T), return_index=True)[1]] = False
                status[is_repeat[-len(hashes) :]] = DUPLICATE
            ends = np.cumsum([len(chunk.starts()) for chunk in chunks])
            for chunk, own in zip(chunks, np.split(status, ends[:-1]), strict=True):
                save_array(folder / f"{chunk.name}.npy", own)
        np.savez(folder / SEEN, **seen)


def _held_out_in(records: Iterable[Path]) -> Hashes:
    return np.unique(np.concatenate([_NONE, *(np.load(path)["held_out"] for path in records)]))


def _is_trained_on(hashes: Hashes, seen: Mapping[str, Hashes]) -> Mask:
    known = np.unique(np.concatenate([seen[kind].ravel() for kind in KINDS if kind in seen]))
    trained = is_in(hashes, known) & ~is_in(hashes, seen.get("left_out", seen["held_out"]))
    return cast(Mask, trained.any(1))


def _choose(
    chunks: list[Chunk], hashes: Hashes, allowed: Mask, preferred: Hashes, pivot: int, budget: int
) -> list[Passage]:
    """Chooses the passages to hold out, up to `budget` rows in all.

    A passage is ranked by its first row. No two of them start with the same sentence.
    """
    is_start = [chunk.starts() for chunk in chunks]
    starts = np.flatnonzero(np.concatenate(is_start))
    ends = np.append(starts[1:], len(hashes))
    keys = hashes[starts, pivot]
    candidates = np.flatnonzero(allowed[starts])
    candidates = candidates[np.unique(keys[candidates], return_index=True)[1]]
    is_preferred = is_in(hashes[starts[candidates]], preferred).any(1)
    candidates = candidates[np.argsort(~is_preferred, kind="stable")]
    if allowed.all():
        candidates = candidates[:-1]  # one is left to train on
    wanted, first_sentences, taken = np.zeros(len(hashes), bool), set[int](), 0
    for passage in candidates[: 2 * budget]:
        start = starts[passage]
        end = ends[passage] = min(ends[passage], start + budget - taken)
        first = hashes[start].tolist()
        if taken < budget and first_sentences.isdisjoint(first) and allowed[start:end].all():
            wanted[start:end] = True
            first_sentences.update(first)
            taken += end - start
    masks = np.split(wanted, np.cumsum(list(map(len, is_start)))[:-1])
    rows = chain.from_iterable(map(Chunk.rows, chunks, masks))
    chosen = np.flatnonzero(wanted[starts])
    found = {
        p: [(next(rows), tuple(row)) for row in hashes[starts[p] : ends[p]].tolist()]
        for p in chosen
    }
    return [found[passage] for passage in chosen[keys[chosen].argsort()]]  # any prefix is uniform
