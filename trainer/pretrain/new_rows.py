"""Starts a new piece's row as the mean of its translations' rows, which are found by counting.

IBM model 1 aligns the pairs in both directions, with fast_align's prior for the diagonal, and a
link counts by the product of its two posteriors. Remy and others (2024) do much the same.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from unicoder.trainer.base.console import progress
from unicoder.trainer.data.block import Ints
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.example import LONGEST_SIDE
from unicoder.trainer.data.manifest import Group
from unicoder.trainer.tokenizer.tokenizer_json import WITHIN_A_WORD

SAMPLE_BLOCKS, MOST_CELLS = 64, 12_000_000  # of a group; a cell is two tokens of one pair
ROUNDS, DIAGONAL = 6, 4
OWN_WEIGHT, RELATED_WEIGHT = 0.1, 2  # in links: of the old row, and of an overlapping piece
FEW_NEW = 0.01  # of the tokens of a language that the source knows


def sampled_sides(dataset: Dataset, group: Group, blocks: int = SAMPLE_BLOCKS) -> list[list[Ints]]:
    """Returns the first sentences of some of a group's pairs, and their second sentences."""
    some = list(dataset.sample(group, blocks))
    rows = [(block, row) for block in some for row in range(len(block.sentences) // 2)]
    return [[block.sentence(row, side) for block, row in rows] for side in (0, 1)]


def known_sides(dataset: Dataset, new_pieces: int) -> dict[str, str]:
    """Returns, by group of pairs, the language that has hardly any of the last `new_pieces`."""
    if not new_pieces:
        return {}
    known, first_new = {}, dataset.manifest.vocab_size - new_pieces
    for group in dataset.manifest.pair_groups():
        sides = sampled_sides(dataset, group, 4)
        shares = [float((np.concatenate(side) >= first_new).mean()) for side in sides]
        if min(shares) < FEW_NEW and min(shares) < max(shares):
            known[group.name] = group.languages[shares.index(min(shares))]
    return known


def translation_weights(
    dataset: Dataset, rows: Sequence[int], known: Mapping[str, str]
) -> sparse.csr_array:
    """Returns the share of each token in the start of each of the `rows`, [rows, tokens]."""
    size, wanted = dataset.manifest.vocab_size, np.array(rows)
    groups = [group for group in dataset.manifest.pair_groups() if group.name in known]
    links = sparse.csr_array((len(rows), size))
    for group in progress(groups, len(groups), "finding translations"):
        sides, theirs = sampled_sides(dataset, group), group.languages.index(known[group.name])
        if np.isin(np.concatenate(sides[1 - theirs]), wanted).mean() > FEW_NEW:
            links = links + count_links(sides[1 - theirs], sides[theirs], size)[wanted]
    links = links @ sparse.diags_array(1.0 - np.isin(np.arange(size), wanted))
    # A piece that is rare, or only a part of others, takes after the pieces that it overlaps.
    overlaps = _overlaps([dataset.tokenizer.pieces[row] for row in rows])
    links = links + RELATED_WEIGHT * overlaps @ sparse.diags_array(1 / (links.sum(1) + 1)) @ links
    own = np.full(len(rows), OWN_WEIGHT), (np.arange(len(rows)), wanted)
    links = links + sparse.csr_array(own, links.shape)
    return sparse.csr_array(sparse.diags_array(1 / links.sum(1)) @ links)


def with_initialised_rows(table: Tensor, rows: Sequence[int], weights: sparse.csr_array) -> Tensor:
    """Replaces each of the `rows` by a weighted mean of rows, scaled to their mean length."""
    weights = weights.astype(np.float32)
    means, lengths = (torch.from_numpy(weights @ x.numpy()) for x in (table, table.norm(dim=1)))
    return table.index_copy(0, torch.tensor(rows), F.normalize(means, dim=1) * lengths[:, None])


def count_links(first: Sequence[Ints], second: Sequence[Ints], size: int) -> sparse.csr_array:
    """Counts the links between the tokens of two sides, [size, size], in the shortest pairs."""
    lengths = np.array([[len(sentence) for sentence in side] for side in (first, second)])
    order = np.argsort(lengths.prod(0), kind="stable")
    fits = lengths[:, order].prod(0).cumsum() <= MOST_CELLS
    if not len(order := order[fits & (lengths[:, order].max(0) <= 2 * LONGEST_SIDE)]):
        return sparse.csr_array((size, size))
    x, y = (np.concatenate([side[row] for row in order]) for side in (first, second))
    x_lengths, y_lengths = lengths[:, order]
    # Cell c joins place i[c] of x with place j[c] of y.
    across = y_lengths.repeat(x_lengths)
    i = np.arange(len(x)).repeat(across)
    j = (y_lengths.cumsum() - y_lengths).repeat(x_lengths)[i] + _places(across)
    x_way, y_way = ((_places(n) + 0.5) / n.repeat(n) for n in (x_lengths, y_lengths))
    prior = np.exp(-DIAGONAL * np.abs(x_way[i] - y_way[j]))
    entries, entry = np.unique(x[i].astype(np.int64) * size + y[j], return_inverse=True)
    of_x, of_y = np.divmod(entries, size)
    both = _posteriors(x, i, entry, of_y, prior) * _posteriors(y, j, entry, of_x, prior)
    return sparse.csr_array((np.bincount(entry, both), (of_x, of_y)), (size, size))


def _places(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns each element's index within its run, for runs of these lengths laid end to end."""
    starts: NDArray[np.int64] = (lengths.cumsum() - lengths).repeat(lengths)
    return np.arange(len(starts)) - starts


def _posteriors(
    tokens: Ints,
    place: NDArray[np.int64],
    entry: NDArray[np.int64],
    given: NDArray[np.int64],
    prior: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Returns the chance, for each cell, that its other token gave rise to `tokens[place]`.

    `entry` is a cell's place in the translation table, and `given` is each entry's other token.
    """
    prior = prior * (np.bincount(place) / np.bincount(place, prior))[place]
    table, from_nothing = np.ones(len(given)), np.ones(len(tokens))
    for _ in range(ROUNDS):
        cells: NDArray[np.float64] = table[entry] * prior
        totals = np.bincount(place, cells) + from_nothing
        cells /= totals[place]
        counts, unlinked = np.bincount(entry, cells), np.bincount(tokens, from_nothing / totals)
        table = counts / np.bincount(given, counts)[given]
        from_nothing = unlinked[tokens] / unlinked.sum()
    return cells


def _overlaps(pieces: Sequence[str]) -> sparse.csr_array:
    """Weighs each two pieces of which one contains the other, by the ratio of their lengths."""
    if any(piece.startswith(WITHIN_A_WORD) for piece in pieces):
        pieces = [f"▁{piece}".removeprefix(f"▁{WITHIN_A_WORD}") for piece in pieces]
    places, found = {piece: at for at, piece in enumerate(pieces)}, dict[tuple[int, int], float]()
    for at, piece in enumerate(pieces):
        parts = {piece[start:stop] for stop in range(len(piece) + 1) for start in range(stop)}
        for part in places.keys() & parts - {piece}:
            found[at, places[part]] = found[places[part], at] = (len(part) / len(piece)) ** 3
    cells = np.array(sorted(found), int).reshape(-1, 2)
    weights = [found[row, column] for row, column in cells.tolist()]
    return sparse.csr_array((weights, (cells[:, 0], cells[:, 1])), (len(pieces), len(pieces)))
