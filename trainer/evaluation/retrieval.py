"""Sentence retrieval, as in XTREME: is a sentence's nearest neighbour its translation?"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import langcodes
import numpy as np
from numpy.typing import NDArray

from unicoder.errors import UserError
from unicoder.trainer.base.console import progress
from unicoder.trainer.base.files import files_under
from unicoder.trainer.data.dataset import Dataset, is_remote
from unicoder.trainer.data.manifest import FILE_NAME
from unicoder.trainer.formats.pairing import pair_up
from unicoder.trainer.formats.text import aligned_lines
from unicoder.trainer.inference.embedder import Embedder, Ids
from unicoder.trainer.objectives import OBJECTIVES

Pairs = dict[tuple[str, str], list[tuple[Ids, Ids]]]  # by the two languages
_QUERIES_AT_ONCE = 1024


def unit_rows(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    scaled: NDArray[np.float32] = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return scaled


def accuracy(first: NDArray[np.float32], second: NDArray[np.float32]) -> float:
    """At 1, by cosine, in percent: the mean of both directions. Row i translates row i."""
    first, second = unit_rows(first), unit_rows(second)
    hits = 0
    for queries, candidates in ((first, second), (second, first)):
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            nearest = (queries[start : start + _QUERIES_AT_ONCE] @ candidates.T).argmax(1)
            hits += int((nearest == start + np.arange(len(nearest))).sum())
    return 100 * hits / (2 * len(first))


def evaluate_retrieval(
    embedder: Embedder, data: str, layers: Sequence[int], most_pairs: int | None = None
) -> list[dict[str, float]]:
    """Each layer's accuracy by language, on Tatoeba-style files or on held-out pairs."""
    if prepared := is_remote(data) or Path(data, FILE_NAME).is_file():
        dataset = Dataset(data)
        if dataset.tokenizer.vocabulary != embedder.tokenizer.vocabulary:
            raise UserError(f"{data} was prepared with another tokenizer than the model's")
    pairs = held_out_pairs(dataset, most_pairs) if prepared else _file_pairs(Path(data), embedder)
    # Results are named for the side that varies. Tatoeba puts that one first.
    shared = set.intersection(*map(set, pairs)) if pairs else set()
    if len(shared) == 2:
        shared = set() if prepared else {next(iter(pairs))[1]}
    results = {}
    for languages, rows in progress(sorted(pairs.items()), len(pairs), "retrieval"):
        if embedder.skips(languages):
            continue
        sides = zip(zip(*rows[:most_pairs], strict=True), languages, strict=True)
        vectors = [embedder.embed_ids(side, language, layers) for side, language in sides]
        name = "-".join(side for side in languages if side not in shared)
        results[name] = list(map(accuracy, *vectors))
    if not results:
        raise UserError(
            f"{data} has no pairs in the model's languages; expected files such as "
            "tatoeba.fra-eng.fra and tatoeba.fra-eng.eng, or prepared data"
        )
    return [{name: results[name][at] for name in sorted(results)} for at in range(len(layers))]


def _file_pairs(folder: Path, embedder: Embedder) -> Pairs:
    """Sets of the same two languages are pooled, whichever way round their names have them."""
    pairs: Pairs = defaultdict(list)
    encode = embedder.tokenizer.encode
    for files in pair_up(files_under(folder), unused=[]):
        first, second = (model_tag(tag, embedder.model.config.languages) for tag in files)
        paths = list(files.values())
        if first == "en" or (second, first) in pairs:
            first, second, paths = second, first, paths[::-1]
        for x, y in filter(all, aligned_lines(*paths)):
            pairs[first, second].append((encode([x], first)[0], encode([y], second)[0]))
    return pairs


def model_tag(tag: str, known: tuple[str, ...]) -> str:
    """Tatoeba has ISO 639-3 codes: `deu` is de, and `cmn` is zh."""
    if tag in known or not langcodes.tag_is_valid(tag):
        return tag
    short, macro = (langcodes.standardize_tag(tag, macro=macro) for macro in (False, True))
    return short if short in known else macro


def held_out_pairs(dataset: Dataset, most: int | None = None) -> Pairs:
    pairs: Pairs = {}
    for group in OBJECTIVES["tlm"].groups(dataset.manifest, "held_out"):
        first, second = group.languages
        blocks = (
            (dataset.block(shard, entry), entry["examples"])
            for shard in group.held_out
            for entry in dataset.index(shard)
        )
        rows = (
            (block.sentence(row, 0).tolist(), block.sentence(row, 1).tolist())
            for block, count in blocks
            for row in range(count)
        )
        pairs[first, second] = list(islice(rows, most))
    return pairs
