"""The model's input: the sequences of every objective, laid end to end with no padding."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Packing:
    """Where each sequence lies among a batch's T rows."""

    lengths: tuple[int, ...]  # on the host, so that no kernel has to ask the device
    bounds: Tensor  # [S + 1] int32: 0, then the running sum of `lengths`
    window: int = 0  # if not 0, a token attends only to this many tokens on each side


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
    recovery: Recovery
    words: Targets  # labels are token ids
    pairs: Targets  # one label a sequence: 1 for a translation and 0 otherwise, or a class
    # [N] The first N sequences are scored by their sentence vectors. These are their groups.
    sentence_groups: Tensor
    values: Tensor | None = None  # [pairs, labels] targets that are no class: scores, or 0 and 1
    owners: Tensor | None = None  # [sequences] the labelled text that each window belongs to
    types: Tensor | None = None  # as `tokens`: 1 in the second text of a pair, for BERT
    lower_packing: Packing | None = (
        None  # replaces `packing` in the blocks up to the sentence layer
    )
    extras: Mapping[str, Any] = field(default_factory=dict)  # each head's own inputs, by its name

    @property
    def groups(self) -> list[Tensor]:
        """The group of every target, in several parts."""
        return [self.words.groups, self.pairs.groups, self.sentence_groups]

    def with_extra(self, head: str, inputs: object) -> "Batch":
        return replace(self, extras={**self.extras, head: inputs})
