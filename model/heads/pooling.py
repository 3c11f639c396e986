"""Pools the states of a sentence's tokens into one vector."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.batch import Packing
from unicoder.model.config import ModelConfig, SentenceConfig
from unicoder.model.heads.head import Linear


def mean_pool(states: Tensor, packing: Packing, count: int, reduce: str = "mean") -> Tensor:
    """Returns the mean state of each of the first `count` sequences, [count, h], in fp32."""
    rows = states[: sum(packing.lengths[:count])].float()
    if not count:
        return rows
    return torch.segment_reduce(rows, reduce, offsets=packing.bounds[: count + 1], unsafe=True)


class SentenceHead(nn.Module):
    """The pooling, dense layers and normalising of a `sentence-transformers` model."""

    def __init__(self, hidden: int, config: SentenceConfig) -> None:
        super().__init__()
        self.config, self.width, self.dense = config, hidden, nn.Sequential()
        for layer in config.dense:
            self.dense.append(Linear(self.width, layer.width, layer.bias))
            self.dense.append(getattr(nn, layer.activation)())
            self.width = layer.width

    def forward(self, states: Tensor, packing: Packing, count: int) -> Tensor:
        """Returns the vector of each of the first `count` sequences, [count, width], in fp32."""
        if self.config.pooling == "cls":
            vectors = states.index_select(0, packing.bounds[:count])
        else:
            vectors = mean_pool(states, packing, count, self.config.pooling)
        if self.config.dense:
            vectors = self.dense(vectors.to(states.dtype))
        return F.normalize(vectors.float(), dim=1) if self.config.normalize else vectors.float()


def build(config: ModelConfig) -> SentenceHead | None:
    return SentenceHead(config.hidden, config.sentences) if config.sentences else None


def pool_of(model: Any) -> Callable[[Tensor, Packing, int], Tensor]:
    """Returns what makes the model's sentence vectors of its states."""
    return model.sentence or mean_pool
