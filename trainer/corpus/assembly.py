"""The last stage of `prepare` links the written shards into DATA, and adds up their counts."""

import os
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np

from unicoder.trainer.corpus.shards import read_group
from unicoder.trainer.data.manifest import DanScores, Group, Shard
from unicoder.trainer.tokenizer.coverage import Tally


def link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links
        shutil.copy2(source, target)


def joined_group(
    earlier: Group | None, train: Sequence[Path], held_out: Path, dropped: Counter[str], root: Path
) -> Group:
    """Adds the shards in those folders to the `earlier` group, and links them into `root`."""
    parts = [*filter(None, [earlier]), *map(read_group, train)]
    sides = zip(*(part.sides for part in parts), strict=True)
    scores = [astuple(part.dan) for part in parts if part.dan]
    negatives = [sum(shard.negatives for shard in part.train) for part in parts if part.dan]
    return replace(
        parts[0],
        sentences=sum(part.sentences for part in parts),
        tokens=sum(part.tokens for part in parts),
        unknown_tokens=sum(part.unknown_tokens for part in parts),
        held_out_sentences=parts[0].held_out_sentences + read_group(held_out).sentences,
        dropped=dict(sorted(sum((Counter(part.dropped) for part in parts), dropped).items())),
        dan=DanScores(*np.average(scores, 0, negatives).round(4).tolist()) if scores else None,
        train=_linked(earlier.train if earlier else (), train, "train", root),
        held_out=_linked(earlier.held_out if earlier else (), [held_out], "held_out", root),
        sides=tuple(sum(side, Tally(0, 0, 0)) for side in sides),
        long_pairs=sum(part.long_pairs for part in parts),
    )


def _linked(
    shards: tuple[Shard, ...], folders: Sequence[Path], split: str, root: Path
) -> tuple[Shard, ...]:
    """Returns `shards` and then those in the folders, which it numbers and links into `root`."""
    for folder in folders:
        group = read_group(folder)
        for shard in group.train:
            stem = f"{split}/{group.kind}/{'.'.join(group.languages)}-{len(shards):05}"
            tar = replace(shard.tar, name=f"{stem}.tar")
            index = replace(shard.index, name=f"{stem}.index.npy")
            link(folder / shard.tar.name, root / tar.name)
            link(folder / shard.index.name, root / index.name)
            shards += (replace(shard, tar=tar, index=index),)
    return shards
