"""Our defaults' initialisation of a new model's weights, where it is not random."""

import torch
from torch import Tensor

from unicoder.model.config import ModelConfig
from unicoder.model.unicoder import INIT_STD
from unicoder.trainer.data.dataset import Dataset

OFFSETS = -1, 1, -2, 2  # of the token that each head starts by looking at, in turn
# For a head of 32 values: the fastest rotary pairs that are used, and the length of their bias.
HEAD_SIZE, FAST_PAIRS, BIAS = 32, 6, 3.0
ROW_LENGTH = 0.9  # several times a random row's, or the first steps would wash the start out
HEAD_WIDTH, HEAD_GAIN = 128, 0.25


def neighbour_biases(config: ModelConfig) -> dict[str, Tensor]:
    """Returns biases of the queries and keys that make each head attend to a neighbour.

    On a rotary pair of frequency ω, the key's is (b, 0), and the query's b · (cos oω, sin oω). Once
    both are rotated, place i scores place j by b² cos (i + o - j)ω, which is highest at j = i + o.
    Attention that starts evenly spread takes very long to find the next word.
    """
    size = config.hidden // config.heads
    pairs = max(1, FAST_PAIRS * size // HEAD_SIZE)  # the same range of frequencies
    length = BIAS * (FAST_PAIRS / pairs * (size / HEAD_SIZE) ** 0.5) ** 0.5  # and the same scores
    offsets = torch.tensor([OFFSETS[head % len(OFFSETS)] for head in range(config.heads)])
    biases = {}
    for layer in range(config.layers):
        base = config.rotary_bases[config.is_local(layer)]
        angles = offsets[:, None] * base ** (-2 * torch.arange(pairs) / size)  # [heads, pairs]
        bias = torch.zeros(config.heads, 3, 2, size // 2)
        bias[:, 0, :, :pairs] = length * torch.stack([angles.cos(), angles.sin()], dim=1)
        bias[:, 1, 0, :pairs] = length
        biases[f"encoder.blocks.{layer}.attention.qkv.bias"] = bias.flatten()
    return biases


def weights_for_rows(config: ModelConfig, rows: Tensor) -> dict[str, Tensor]:
    """Returns the token table for these unit `rows`, and an output transform near the identity."""
    if not config.switches.rotary:  # longer rows would drown the positions that are added to them
        return {"embeddings.tokens.weight": INIT_STD * config.hidden**0.5 * rows}
    gain = min(1, HEAD_WIDTH / config.hidden) ** 0.5  # or a token's own logit would grow with width
    return {
        "embeddings.tokens.weight": ROW_LENGTH * rows,
        "transform.dense.weight": HEAD_GAIN * torch.eye(config.hidden),
        "transform.norm.gain": torch.full([config.hidden], gain),
    }


def unigram_bias(dataset: Dataset, rarity: float) -> Tensor:
    """Returns the output bias that predicts each token as often as it is a target."""
    logs = torch.from_numpy(dataset.token_counts()).clamp(min=1).float().log() * (1 - rarity)
    return logs - logs.mean()
