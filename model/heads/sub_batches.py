"""Further losses on the contrastive pairs: word alignment, and two that follow a teacher. Ours.

Picking out a translation teaches a few bits a pair, and less once it is easy. These losses teach
something for each word, and for each other sentence. They are computed on sub-batches of up to
`SIZE` pairs of a set, so that their cost does not grow with the square of the set's size.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from unicoder.model.batch import Packing

SIZE = 32
ALIGNMENT_INVERSE_TEMPERATURE, SIMILARITY_INVERSE_TEMPERATURE = 15, 10
SIMILARITY_WEIGHT = 2
MASKED = -1e4  # the logit of what may not be chosen; it is finite, as a whole row may be masked


class TokenStates(NamedTuple):
    """The tokens of some pairs, end to end, with a pair's two sentences together."""

    states: Tensor  # [T, h]
    tokens: Tensor  # [T]
    packing: Packing

    def rows(self, pairs: slice) -> slice:
        lengths = self.packing.lengths
        return slice(sum(lengths[: 2 * pairs.start]), sum(lengths[: 2 * pairs.stop]))

    def part(self, pairs: slice) -> "TokenStates":
        first, stop, rows = 2 * pairs.start, 2 * pairs.stop, self.rows(pairs)
        lengths, bounds = self.packing.lengths[first:stop], self.packing.bounds[first : stop + 1]
        packing = Packing(lengths, bounds - rows.start)
        return TokenStates(self.states[rows], self.tokens[rows], packing)


class SubBatch(NamedTuple):
    """P consecutive pairs, after the encoder has read them."""

    vectors: Tensor  # [P, 2, width]
    teacher_vectors: Tensor | None  # [P, width]
    tokens: TokenStates | None  # if the word-alignment loss is on

    def part(self, pairs: slice) -> "SubBatch":
        teacher = None if self.teacher_vectors is None else self.teacher_vectors[pairs]
        return SubBatch(self.vectors[pairs], teacher, self.tokens and self.tokens.part(pairs))

    def losses(self, alignment_weight: float, anchor_weight: float) -> Tensor:
        """Returns the sum of whichever losses apply, for each sentence, [2P]."""
        vectors, teacher, tokens = self
        losses = vectors.new_zeros(2 * len(vectors))
        if teacher is not None and anchor_weight:
            losses = losses + anchor_weight * anchor_losses(vectors, teacher)
        elif teacher is not None:
            losses = losses + SIMILARITY_WEIGHT * similarity_losses(vectors, teacher)
        return losses + alignment_weight * alignment_losses(tokens) if tokens else losses


def sub_batches(sets: int, size: int) -> Iterator[slice]:
    """Yields the pairs of each sub-batch, numbered through all the sets. None spans two sets."""
    for stop in range(size, (sets + 1) * size, size):
        for first in range(stop - size, stop, SIZE):
            yield slice(first, min(first + SIZE, stop))


def alignment_losses(words: TokenStates) -> Tensor:
    """Makes each aligned token pick out its partner among the other language's tokens, [2P].

    Two tokens of a pair are aligned if each is the other's nearest. Other occurrences of the
    partner are not negatives. Every link weighs the same, and the result's mean is the links' mean.
    """
    sizes, firsts = words.packing.bounds.diff().long(), sum(words.packing.lengths[::2])
    sentence = torch.repeat_interleave(sizes, output_size=len(words.tokens))
    inner = (sentence == sentence.roll(1)) & (sentence == sentence.roll(-1))  # not <s> or </s>
    x, y = (sentence % 2).argsort(stable=True).tensor_split([firsts])  # each language's rows

    def units(rows: Tensor) -> Tensor:
        states, counts = words.states[rows].float(), inner[rows].float()
        mean = counts @ states / counts.sum().clamp(min=1)  # which mostly tells the language
        return F.normalize(states - mean, dim=1)

    candidates = inner[x, None] & inner[y]
    logits = ALIGNMENT_INVERSE_TEMPERATURE * units(x) @ units(y).T  # [X, Y]
    logits = logits.masked_fill(~candidates, MASKED)
    possible = candidates & (sentence[x, None] + 1 == sentence[y])
    own = logits.detach().masked_fill(~possible, MASKED)
    forward, backward = own.argmax(1), own.argmax(0)

    sums, links = logits.new_zeros(len(sizes)), logits.new_zeros(())
    for rows, others, scores, allowed, partner, reverse in (
        (x, y, logits, possible, forward, backward),
        (y, x, logits.T, possible.T, backward, forward),
    ):
        linked = allowed.any(1) & (reverse[partner] == torch.arange(len(rows), device=rows.device))
        tokens = words.tokens[others]
        repeats = (tokens[partner, None] == tokens).scatter(1, partner[:, None], False)
        losses = F.cross_entropy(scores.masked_fill(repeats, MASKED), partner, reduction="none")
        sums, links = sums.index_add(0, sentence[rows], losses * linked), links + linked.sum()
    return sums * len(sizes) / links.clamp(min=1)


def anchor_losses(vectors: Tensor, teacher_vectors: Tensor) -> Tensor:
    """Returns the distance of both of a pair's vectors from the teacher's, [2P].

    It is not squared, so it holds a known language as firmly as it draws a new one.
    """
    distances: Tensor = (F.normalize(vectors, dim=2) - teacher_vectors[:, None]).norm(dim=2)
    return distances.flatten()


def similarity_losses(vectors: Tensor, teacher_vectors: Tensor) -> Tensor:
    """Distils the teacher's similarities between each sentence and the other pairs', [2P].

    Only cosines are compared, so the student need not rotate its space to match the teacher's.
    """
    pair = torch.arange(len(vectors), device=vectors.device).repeat_interleave(2)

    def log_probabilities(rows: Tensor) -> Tensor:
        units = F.normalize(rows, dim=1)
        centred = F.normalize(units - units.mean(0), dim=1)
        logits = SIMILARITY_INVERSE_TEMPERATURE * centred @ centred.T
        return logits.masked_fill(pair[:, None] == pair, MASKED).log_softmax(1)

    ours, theirs = (
        log_probabilities(vectors.flatten(0, 1)),
        log_probabilities(teacher_vectors[pair]),
    )
    return F.kl_div(ours, theirs, reduction="none", log_target=True).sum(1)
