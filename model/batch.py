"""What the model reads: sequences of every objective, end to end, with no padding."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Packing:
    """Where each sequence lies among a batch's T rows."""

    lengths: tuple[int, ...]  # on the host, so that no kernel has to ask the device
    bounds: Tensor  # [S + 1] int32: 0, then the running sum of `lengths`


@dataclass(frozen=True)
class Recovery:
    """The R word-recovery sequences, which come last in the packing. Padding points at row 0."""

    queries: Tensor  # [R, n] rows of X
    keys: Tensor  # [R, m] rows of Y, which lie after the T rows and never reach the encoder
    key_mask: Tensor  # [R, m] true where a key is real
    real_queries: Tensor  # places of the real queries among the R × n, in order


@dataclass(frozen=True)
class Contrast:
    """C sets of P translation pairs. Their sentences, [C, P, 2], come first in the packing."""

    groups: Tensor  # [C, P, 2] of each sentence, as in Targets
    rivals: Tensor  # [C, P, P] false where two pairs share a sentence, and so cannot be told apart


@dataclass(frozen=True)
class Targets:
    rows: Tensor  # [N] the rows whose states make a prediction
    labels: Tensor  # [N]
    groups: Tensor  # [N] targets of one group share a loss weight and are reported together


@dataclass(frozen=True)
class Batch:
    tokens: Tensor  # [T + the tokens of word recovery's Y]
    positions: Tensor  # as tokens
    languages: Tensor  # as tokens
    packing: Packing
    contrast: Contrast
    recovery: Recovery
    words: Targets  # labels are token ids
    pairs: Targets  # of whole sequences: 1 for a translation and 0 otherwise, or a class
