"""What a head is given, what it returns, and the parts that several heads use."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.batch import Batch
from unicoder.model.config import ModelConfig
from unicoder.model.parallel import new_parameter


class Encoded(NamedTuple):
    """A batch after the encoder has read it."""

    model: Any  # the `Unicoder`, which holds the head's module
    batch: Batch
    last: Tensor  # [T, h] the states after the last block
    sentence: Tensor  # [T, h] those after the sentence layer
    weights: Tensor  # [groups] the loss weight of one target of each group


class Scored(NamedTuple):
    """A head's loss over its N targets."""

    loss: Tensor  # the weighted sum
    groups: Tensor  # [N]
    scores: Tensor  # [N, 2] each target's loss, and whether it was predicted correctly

    @classmethod
    def unreported(cls, loss: Tensor) -> "Scored":
        """A loss that is trained on, but left out of the logged losses."""
        return cls(loss, loss.new_zeros(0, dtype=torch.int64), loss.new_zeros(0, 2))


class Head(NamedTuple):
    """A head's entry in `HEADS`: how it computes its loss, and how its module is built."""

    score: Callable[[Encoded], Scored]
    attribute: str = ""  # the model's attribute that holds the module, and so names its weights
    build: Callable[[ModelConfig], nn.Module | None] | None = None
    optional: bool = False  # whether a saved model may lack it, and then gets an untrained one
    of_a_task: bool = False  # whether fine-tuning makes it afresh
    targets: str = ""  # `words` or `pairs`, if it scores all of the batch's targets of that kind
    reads_last: bool = True  # whether it needs the blocks above the sentence layer


class Linear(nn.Module):
    """A linear layer, which every rank holds whole."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = new_parameter(outputs, inputs)
        self.bias = new_parameter(outputs) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


def classify(logits: Tensor, labels: Tensor, groups: Tensor, weights: Tensor) -> Scored:
    """Scores `logits` [N, classes] by cross-entropy."""
    losses = F.cross_entropy(logits, labels, reduction="none")
    scores = torch.stack([losses.detach(), logits.argmax(1) == labels], dim=1)
    return Scored((losses * weights[groups]).sum(), groups, scores)
