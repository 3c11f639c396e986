"""Starts each token's row near those of its translations, which are found by counting. Ours.

Two tokens are linked if they stand on opposite sides of the same pairs more often than by chance.
The rows start at random, and each round moves every row towards the mean of those it is linked to.
That alone would merge them all, so each round also whitens them. What is left is a spectral
embedding of the links, in which a sentence's mean row already lies near its translation's.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from unicoder.trainer.base.console import progress
from unicoder.trainer.base.workers import in_chunks
from unicoder.trainer.data.block import Block
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.plan import validation_groups

SAMPLE_BLOCKS, BLOCKS_AT_ONCE = 512, 16  # about 32 million tokens in all, and a million at once
LEAST_CORRELATION, LINKS, ROUNDS = 0.05, 128, 32
PRIOR_COUNT = 2  # so that two tokens which occur once, and together, are not taken for certain


def translation_rows(dataset: Dataset, width: int, seed: int) -> Tensor | None:
    """Returns a unit row for every token, or None if the pairs are too few to fill the width."""
    links = count_links(dataset)
    linked = np.flatnonzero(np.diff(links.indptr))
    if len(linked) < 2 * width:
        return None
    generator = torch.Generator().manual_seed(seed)
    rows = F.normalize(torch.randn(links.shape[0], width, generator=generator), dim=1)
    links = links[linked]
    partners, starts = (torch.from_numpy(a).long() for a in (links.indices, links.indptr[:-1]))
    shares = torch.from_numpy(links.data / links.sum(1).repeat(np.diff(links.indptr))).float()
    for _ in progress(range(ROUNDS), ROUNDS, "placing translations together"):
        means = F.embedding_bag(partners, rows, starts, mode="sum", per_sample_weights=shares)
        rows[linked] = _whitened(rows[linked] + means)
    return rows


def _whitened(rows: Tensor) -> Tensor:
    rows = F.normalize(rows - rows.mean(0), dim=1)
    variances, axes = torch.linalg.eigh(rows.T @ rows)
    scales = variances.clamp(min=1e-3 * float(variances.mean())).rsqrt()
    return F.normalize(rows @ (axes * scales @ axes.T), dim=1)


def count_links(dataset: Dataset) -> sparse.csr_array:
    """Returns the weights of each token's strongest `LINKS`, [tokens, tokens]."""
    size, groups = dataset.manifest.vocab_size, dataset.manifest.pair_groups()
    chosen = validation_groups(groups)
    links: sparse.csr_array = sparse.csr_array((size, size)).astype(np.float32)
    for group in progress((groups[at] for at in chosen), len(chosen), "counting translations"):
        sample = dataset.sample(group, SAMPLE_BLOCKS // len(chosen))
        for blocks in in_chunks(sample, BLOCKS_AT_ONCE):
            found = _links_in(blocks, size)
            links = _strongest(links + found + found.T)
    return links


def _links_in(blocks: Sequence[Block], size: int) -> sparse.csr_array:
    """Weighs two tokens by their correlation, times the pairs that they share beyond chance."""
    counts = (
        sparse.csr_array(
            (np.ones(len(b.tokens), np.float32), b.tokens, b.sentences),
            (len(b.sentences) - 1, size),
        )
        for b in blocks
    )
    present = sparse.vstack(list(counts), "csr")
    present.sum_duplicates()
    present.data[:] = 1
    x, y = present[::2], present[1::2]
    both = (x.T @ y).tocoo()
    in_x, in_y = (np.bincount(side.indices, minlength=size) for side in (x, y))
    in_x, in_y = in_x[both.row].astype(np.float32), in_y[both.col].astype(np.float32)
    excess = both.data - in_x * in_y / x.shape[0]
    correlation = excess / np.sqrt((in_x + PRIOR_COUNT) * (in_y + PRIOR_COUNT))
    kept = (correlation > LEAST_CORRELATION) & (both.row != both.col)
    weights = (excess * correlation)[kept]
    return sparse.csr_array((weights, (both.row[kept], both.col[kept])), (size, size))


def _strongest(links: sparse.csr_array) -> sparse.csr_array:
    for row in np.flatnonzero(np.diff(links.indptr) > LINKS):
        weights = links.data[links.indptr[row] : links.indptr[row + 1]]
        weights[weights.argpartition(-LINKS)[:-LINKS]] = 0
    links.eliminate_zeros()
    return links
