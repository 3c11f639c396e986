"""The model's input: the sequences of every objective, laid end to end with no padding."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Packing:
    """Where each sequence lies among a batch's T rows."""

    lengths: tuple[int, ...]  # on the host, so that no kernel has to ask the device
    bounds: Tensor  # [S + 1] int32: 0, then the running sum of `lengths`
    window: int = 0  # if not 0, a token attends only to so many on each side of it


@dataclass(frozen=True)
class Recovery:
    """The inputs of a batch's R word-recovery sequences, which come last in the packing.

    X is the sentence to recover, and Y is its translation. Padding points at row 0.
    """

    queries: Tensor  # [R, n] rows of X
    keys: Tensor  # [R, m] rows of Y, which lie after the T rows and never reach the encoder
    key_mask: Tensor  # [R, m] true where a key is real
    real_queries: Tensor  # places of the real queries among the R × n, in order


@dataclass(frozen=True)
class Contrast:
    """A batch's C sets of P translation pairs, whose sentences come first in the packing."""

    groups: Tensor  # [C, P, 2] each sentence's group, as in `Targets`
    rivals: Tensor  # [C, P, P] false where two pairs share a sentence, and so cannot be told apart


@dataclass(frozen=True)
class Divided:
    """A batch's D pairs from contrastive sets that it does not hold whole. They come first."""

    groups: Tensor  # [D, 2] as in `Contrast`
    texts: Tensor  # [D, 2] a hash of each sentence, to find the pairs that share one
    gradients: Tensor | None = None  # [2D, width] of the loss by their vectors, once it is known
    by_token: Tensor | None = None  # likewise by their tokens' states, if words are linked


@dataclass(frozen=True)
class Taught:
    """A batch's N sentences whose vectors must match a teacher's. They follow contrastive's."""

    first: int  # the number of sequences before them
    groups: Tensor  # [N]
    vectors: Tensor  # [N, width] the teacher's


@dataclass(frozen=True)
class Sides:
    """The sentences of P of a batch's pairs, a pair's two together."""

    rows: Tensor  # of their tokens
    packing: Packing  # of the 2P sentences, among `rows`
    groups: Tensor  # [P] a group of each pair's objective, as in `Targets`
    targets: Tensor  # [P] how many of that objective's targets the pair has

    @property
    def firsts(self) -> Tensor:
        """The row at which each sentence starts, [2P]."""
        return self.rows[self.packing.bounds[:-1]]

    def among(self, labelled: "Targets") -> Tensor:
        """Returns each pair's place among the labelled sequences, [P]."""
        return torch.searchsorted(labelled.rows, self.firsts[::2].contiguous())


@dataclass(frozen=True)
class Targets:
    """The N predictions that one head must make in a batch, with their right answers."""

    rows: Tensor  # [N] the rows whose states make a prediction
    labels: Tensor  # [N]
    groups: Tensor  # [N] targets of one group share a loss weight and are reported together


@dataclass(frozen=True)
class Batch:
    """One micro-batch of T packed tokens, with the targets of every head."""

    tokens: Tensor  # [T + the tokens of word recovery's Y]
    positions: Tensor  # the same shape as `tokens`
    languages: Tensor  # the same shape as `tokens`
    packing: Packing
    contrast: Contrast
    recovery: Recovery
    words: Targets  # labels are token ids
    pairs: Targets  # one label a sequence: 1 for a translation and 0 otherwise, or a class
    values: Tensor | None = None  # [pairs, labels] in place of their classes: scores, or 0 and 1
    owners: Tensor | None = None  # [sequences] if a labelled text has several, which each is of
    types: Tensor | None = None  # as `tokens`: 1 in the second text of a pair, for BERT
    divided: Divided | None = None
    taught: Taught | None = None
    teachers: Tensor | None = None  # [pairs, width] a teacher's vector for each of contrastive's
    # These three are for heads/gist.py.
    translations: Sides | None = None  # the pairs of `tlm` and `wr`
    judged: Sides | None = None  # those of `pc`
    apart: Packing | None = None  # as `packing`, with each side of those a sequence of its own

    @property
    def groups(self) -> list[Tensor]:
        """The group of every target, in several parts."""
        parts = self.words, self.pairs, self.contrast, self.divided, self.taught
        return [part.groups.flatten() for part in parts if part]
