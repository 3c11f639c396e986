"""Nearest neighbours by cosine among unit vectors, which may be a memory-mapped file.

A small search is exact. A large one finds candidates in a compressed index, of about 50 bytes a
vector, and takes their true cosines from the vectors themselves.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from unicoder.trainer.base.console import progress

Vectors = NDArray[np.floating[Any]]  # [count, width]
MOST_EXACT = 50_000**2  # comparisons
FEWEST_INDEXED = 20_000  # vectors; against fewer, an index saves nothing
WIDTH, LIST_SIZE, PROBES, CANDIDATES = 256, 500, 48, 16
_ROWS, _QUERIES = 16_384, 2048  # at once


class Neighbours(NamedTuple):
    cosines: NDArray[np.float32]  # [queries, k], the nearest first
    rows: NDArray[np.int64]


def is_exact(queries: int, base: int) -> bool:
    return queries * base <= MOST_EXACT or min(queries, base) < FEWEST_INDEXED


def nearest(queries: Vectors, base: Vectors, k: int) -> Neighbours:
    """Finds each query's `k` nearest rows of `base`, or all of them if there are fewer."""
    search = exactly if is_exact(len(queries), len(base)) else approximately
    return search(queries, base, min(k, len(base)))


def exactly(queries: Vectors, base: Vectors, k: int) -> Neighbours:
    found = []
    for _, some in _parts(queries, _ROWS, "searching"):
        blocks = (base[first : first + _ROWS] for first in range(0, len(base), _ROWS))
        found.append(among_blocks(some, blocks, k))
    return Neighbours(*map(np.concatenate, zip(*found, strict=True)))


def among_blocks(queries: NDArray[np.float32], blocks: Iterable[Vectors], k: int) -> Neighbours:
    """Searches exactly, holding one block of rows at a time. They have at least `k` in all."""
    import faiss

    best, first = faiss.ResultHeap(len(queries), k, keep_max=True), 0
    for block in map(_fp32, blocks):
        cosines, rows = faiss.knn(queries, block, min(k, len(block)), faiss.METRIC_INNER_PRODUCT)
        best.add_result(cosines, rows + first)
        first += len(block)
    best.finalize()
    return Neighbours(best.D, best.I)


def approximately(queries: Vectors, base: Vectors, k: int) -> Neighbours:
    index = _index(base)
    found = Neighbours(np.empty((len(queries), k), np.float32), np.empty((len(queries), k), int))
    for first, some in _parts(queries, _QUERIES, "searching"):
        # Where the probed lists hold too few, faiss gives -1, and any row will do for those.
        rows = index.search(some, max(k, CANDIDATES))[1] % len(base)
        cosines = torch.from_numpy(_fp32(base[rows])) @ torch.from_numpy(some)[:, :, None]
        best = cosines[:, :, 0].topk(k)
        found.cosines[first : first + len(some)] = best.values.numpy()
        found.rows[first : first + len(some)] = np.take_along_axis(rows, best.indices.numpy(), 1)
    return found


def _index(base: Vectors) -> Any:
    """Builds an inverted file of product-quantised vectors, with a bit for each dimension."""
    import faiss

    lists = max(1, len(base) // LIST_SIZE)
    width = min(WIDTH, base.shape[1] // 4 * 4)
    index = faiss.index_factory(base.shape[1], f"PCAR{width},IVF{lists},PQ{width // 4}x4fs")
    inverted = faiss.extract_index_ivf(index)
    inverted.nprobe, inverted.cp.min_points_per_centroid = PROBES, 1
    sample = np.random.default_rng(0).permutation(len(base))[: max(FEWEST_INDEXED, 20 * lists)]
    index.train(_fp32(base[np.sort(sample)]))
    # Each call repacks the lists that it adds to, so there are few.
    for _, some in _parts(base, 4 * _ROWS, "indexing"):
        index.add(some)
    return index


def _parts(vectors: Vectors, size: int, what: str) -> Iterator[tuple[int, NDArray[np.float32]]]:
    firsts = range(0, len(vectors), size)
    for first in progress(firsts, len(firsts), what) if len(firsts) > 1 else firsts:
        yield first, _fp32(vectors[first : first + size])


def _fp32(vectors: Vectors) -> NDArray[np.float32]:
    """Converts in torch, which is several times as fast at it as NumPy."""
    return torch.from_numpy(np.require(vectors, None, ["C", "W"])).float().numpy()
