"""Further losses on `contrastive`'s pairs. They are ours, and off by default.

Picking out a translation teaches a few bits a pair, and less once it is easy. These teach something
for each word, and for each other sentence. They compare a *circle* of pairs: a run of up to
`PAIRS` within a set, so that their cost does not grow with the set's square.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unicoder.model.batch import Packing

PAIRS = 32
LINK_SHARPNESS, LIKENESS_SHARPNESS = 15, 10  # cosines are multiplied by them
LIKENESS_WEIGHT = 2
NEVER = -1e4  # the logit of what may not be chosen; it is finite, as a whole row may have it


class Words(NamedTuple):
    """The tokens of some pairs, end to end, with a pair's two sentences together."""

    states: Tensor  # [T, h]
    tokens: Tensor  # [T]
    packing: Packing

    def rows(self, pairs: slice | range) -> slice:
        lengths = self.packing.lengths
        return slice(sum(lengths[: 2 * pairs.start]), sum(lengths[: 2 * pairs.stop]))

    def of(self, pairs: slice) -> "Words":
        """Returns the tokens of some consecutive pairs."""
        first, stop, rows = 2 * pairs.start, 2 * pairs.stop, self.rows(pairs)
        lengths, bounds = self.packing.lengths[first:stop], self.packing.bounds[first : stop + 1]
        return Words(self.states[rows], self.tokens[rows], Packing(lengths, bounds - rows.start))


class Circle(NamedTuple):
    """What the losses read of P pairs."""

    vectors: Tensor  # [P, 2, width]
    teachers: Tensor | None  # [P, width]
    words: Words | None

    @classmethod
    def among(
        cls, pairs: slice, vectors: Tensor, teachers: Tensor | None, words: Words | None
    ) -> "Circle":
        own = None if teachers is None else teachers[pairs]
        return cls(vectors[pairs], own, words.of(pairs) if words else None)

    def losses(self, link_weight: float, anchor_weight: float = 0) -> Tensor:
        """Returns the sum of whichever losses apply, for each sentence, [2P]."""
        losses = self.vectors.new_zeros(2 * len(self.vectors))
        if self.teachers is not None and anchor_weight:
            losses = losses + anchor_weight * anchor_losses(self.vectors, self.teachers)
        elif self.teachers is not None:
            losses = losses + LIKENESS_WEIGHT * likeness_losses(self.vectors, self.teachers)
        return losses + link_weight * link_losses(self.words) if self.words else losses


def circles(sets: int, size: int) -> Iterator[slice]:
    """Yields the pairs of each circle, counted over all the sets."""
    for stop in range(size, (sets + 1) * size, size):
        for first in range(stop - size, stop, PAIRS):
            yield slice(first, min(first + PAIRS, stop))


def link_losses(words: Words) -> Tensor:
    """Makes each linked token pick out its partner among the other language's tokens, [2P].

    Two tokens of a pair are linked if each is the other's nearest. Other occurrences of the
    partner are no rivals. Every link weighs the same, and the sentences' mean is the links' mean.
    """
    sizes, firsts = words.packing.bounds.diff().long(), sum(words.packing.lengths[::2])
    sentence = torch.repeat_interleave(sizes, output_size=len(words.tokens))
    inner = (sentence == sentence.roll(1)) & (sentence == sentence.roll(-1))  # not <s> or </s>
    x, y = (sentence % 2).argsort(stable=True).tensor_split([firsts])  # each language's rows

    def units(rows: Tensor) -> Tensor:
        states, counts = words.states[rows].float(), inner[rows].float()
        mean = counts @ states / counts.sum().clamp(min=1)  # which mostly tells the language
        return F.normalize(states - mean, dim=1)

    rivals = inner[x, None] & inner[y]
    logits = (LINK_SHARPNESS * units(x) @ units(y).T).masked_fill(~rivals, NEVER)  # [X, Y]
    possible = rivals & (sentence[x, None] + 1 == sentence[y])
    own = logits.detach().masked_fill(~possible, NEVER)
    forth, back = own.argmax(1), own.argmax(0)

    sums, links = logits.new_zeros(len(sizes)), logits.new_zeros(())
    for rows, others, scores, able, partner, returned in (
        (x, y, logits, possible, forth, back),
        (y, x, logits.T, possible.T, back, forth),
    ):
        linked = able.any(1) & (returned[partner] == torch.arange(len(rows), device=rows.device))
        tokens = words.tokens[others]
        twins = (tokens[partner, None] == tokens).scatter(1, partner[:, None], False)
        losses = F.cross_entropy(scores.masked_fill(twins, NEVER), partner, reduction="none")
        sums, links = sums.index_add(0, sentence[rows], losses * linked), links + linked.sum()
    return sums * len(sizes) / links.clamp(min=1)


def anchor_losses(vectors: Tensor, teachers: Tensor) -> Tensor:
    """Returns the distance of both of a pair's vectors from the teacher's, [2P].

    It is not squared, so it holds a known language as firmly as it draws a new one.
    """
    distances: Tensor = (F.normalize(vectors, dim=2) - teachers[:, None]).norm(dim=2)
    return distances.flatten()


def likeness_losses(vectors: Tensor, teachers: Tensor) -> Tensor:
    """Makes each sentence as like the other pairs' sentences as the teacher finds it, [2P].

    `vectors` are [P, 2, width], and `teachers` [P, width] has one for each pair. Only cosines are
    compared, so the student need not turn its space towards the teacher's.
    """
    pair = torch.arange(len(vectors), device=vectors.device).repeat_interleave(2)

    def log_shares(rows: Tensor) -> Tensor:
        units = F.normalize(rows, dim=1)
        centred = F.normalize(units - units.mean(0), dim=1)
        logits = LIKENESS_SHARPNESS * centred @ centred.T
        return logits.masked_fill(pair[:, None] == pair, NEVER).log_softmax(1)

    ours, theirs = log_shares(vectors.flatten(0, 1)), log_shares(teachers[pair])
    return F.kl_div(ours, theirs, reduction="none", log_target=True).sum(1)
