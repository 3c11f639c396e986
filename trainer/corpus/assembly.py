"""The last stage of `prepare` links new and kept shards into DATA, and writes the manifest."""

import os
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.trainer.base.files import dump_record, parse_record, reading_patiently, sha256
from unicoder.trainer.base.outputs import has_fields
from unicoder.trainer.corpus.shards import Written, token_counts_in
from unicoder.trainer.data.manifest import FILE_NAME, DanScores, File, Group, Manifest, Shard
from unicoder.trainer.formats.kinds import Kind
from unicoder.trainer.tokenizer.coverage import Tally

SOURCES, FORMAT, _RECORD = "sources", 1, "sources.json"
Family = tuple[str, ...]


@dataclass(frozen=True)
class Origins:
    """Records what DATA was made from, so that it can be added to. Training does not read it."""

    tokenizer: str  # a digest of the options that decide it
    options: str  # a digest of all the options
    stamps: dict[str, list[str]]  # of the sources, by family
    corpus: str = field(default="", repr=False, compare=False)  # a digest of its path

    @classmethod
    def read(cls, data: Path) -> "Origins | None":
        path = data / SOURCES / _RECORD
        if path.exists() and not has_fields(path, "format"):
            raise UserError(f"{path} is damaged; restore it, or prepare again with --fresh")
        return parse_record(path.read_bytes(), cls, FORMAT, path) if path.exists() else None

    def write(self, data: Path) -> None:
        (data / SOURCES / _RECORD).write_text(dump_record(self, FORMAT), encoding="utf-8")


def name_of(family: Family) -> str:
    return ".".join(family)


def seen_in(data: Path, family: Family) -> Path:
    return data / SOURCES / f"{name_of(family)}.seen.npz"


def counts_in(data: Path, family: Family) -> Path:
    return data / SOURCES / f"{name_of(family)}.counts.npy"


def link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links
        shutil.copy2(source, target)


def prepared_names(data: Path) -> set[str]:
    """Lists the files that `prepare` wrote in `data`, as its manifest records them."""
    if not has_fields(path := data / FILE_NAME, "format", "token_counts", "groups"):
        if has_fields(data / SOURCES / _RECORD, "format", "stamps"):
            raise UserError(f"{path} is damaged or missing; restore it, or delete {data} yourself")
        return set()
    manifest = Manifest.parse(path.read_bytes(), str(path))
    names = {FILE_NAME, f"{SOURCES}/{_RECORD}", manifest.tokenizer.name, manifest.token_counts.name}
    for group in manifest.groups:
        names |= {file.name for file in _files_of(group)}
        names |= {str(place(Path(), group.languages)) for place in (seen_in, counts_in)}
    return names


def _files_of(group: Group) -> list[File]:
    return [file for shard in (*group.train, *group.held_out) for file in (shard.tar, shard.index)]


def is_intact(data: Path, file: File) -> bool:
    path = data / file.name
    return path.is_file() and reading_patiently(lambda: sha256(path)) == file.sha256


def is_whole(data: Path, manifest: Manifest, family: Family) -> bool:
    """Says whether a family's shards are intact, with the records that adding to it needs."""
    if not (groups := [group for group in manifest.groups if group.languages == family]):
        return True
    try:
        dict(np.load(seen_in(data, family)))
        np.load(counts_in(data, family))
    except (FileNotFoundError, ValueError, EOFError, BadZipFile):
        return False
    return all(is_intact(data, file) for group in groups for file in _files_of(group))


def carry_over(group: Group, data: Path, root: Path) -> None:
    for file in _files_of(group):
        link(data / file.name, root / file.name)


def empty_group(kind: Kind, family: Family) -> Group:
    return Group(kind, family, 0, 0, 0, 0, {}, None, (), (), (Tally(0, 0, 0),) * len(family))


def with_shards(
    group: Group, train: Sequence[Path], held_out: Path, dropped: Counter[str], root: Path
) -> Group:
    """Returns `group` with the shards in those folders added, and links them into `root`."""

    def placed(split: str, folders: Sequence[Path]) -> tuple[tuple[Shard, ...], list[Written]]:
        shards, written = list(getattr(group, split)), list(map(Written.read, folders))
        for folder, new in zip(folders, written, strict=True):
            stem = f"{split}/{group.kind}/{name_of(group.languages)}-{len(shards):05}"
            if new.rows:
                tar = replace(new.shard.tar, name=f"{stem}.tar")
                index = replace(new.shard.index, name=f"{stem}.index.npy")
                link(folder / new.shard.tar.name, root / tar.name)
                link(folder / new.shard.index.name, root / index.name)
                shards.append(replace(new.shard, tar=tar, index=index))
        return tuple(shards), written

    (shards, written), (tests, (tested,)) = placed("train", train), placed("held_out", [held_out])
    sides = np.array(list(map(astuple, group.sides))) + np.sum([new.sides for new in written], 0)
    scores = np.sum([new.scores for new in written], 0)
    if group.dan:
        scores += np.array(astuple(group.dan)) * sum(shard.negatives for shard in group.train)
    negatives = sum(shard.negatives for shard in shards)
    sentences = group.sentences + sum(new.rows for new in written)
    return replace(
        group,
        sentences=sentences,
        tokens=int(sides[:, 1].sum()) + sentences * len(sides),
        unknown_tokens=int(sides[:, 2].sum()),
        held_out_sentences=group.held_out_sentences + tested.rows,
        dropped=dict(sorted((dropped + Counter(group.dropped)).items())),
        dan=DanScores(*(scores / negatives).round(4).tolist()) if negatives else None,
        train=shards,
        held_out=tests,
        sides=tuple(Tally(*side) for side in sides.tolist()),
        long_pairs=group.long_pairs + sum(new.long_pairs for new in written),
    )


def summed_counts(earlier: Path | None, folders: Sequence[Path], size: int) -> NDArray[np.int64]:
    counts: NDArray[np.int64] = np.load(earlier) if earlier else np.zeros(size, np.int64)
    if len(counts) != size:
        raise UserError(f"{earlier} is damaged; prepare again with --fresh")
    for tokens, often in map(token_counts_in, folders):
        counts[tokens] += often
    return counts
