"""Model sizes, each with a learning rate and warm-up for training it from scratch."""

from typing import NamedTuple


class Preset(NamedTuple):
    architecture: str
    layers: int
    hidden: int
    heads: int
    lr: float
    warmup: int
    steps: int


PRESETS = {
    "tiny": Preset("megatron", 3, 128, 4, lr=1e-3, warmup=100, steps=1_000),
    "small": Preset("megatron", 6, 512, 8, lr=1e-3, warmup=1_000, steps=20_000),
    "base": Preset("megatron", 12, 768, 12, lr=5e-4, warmup=4_000, steps=100_000),
    "large": Preset("megatron", 24, 1024, 16, lr=3e-4, warmup=10_000, steps=100_000),
    # The paper's 1e-5 continues from a trained XLM, and is too slow for a random start.
    "paper": Preset("xlm", 12, 1024, 16, lr=1e-4, warmup=4_000, steps=100_000),
}
# From a trained model, as the paper does.
CONTINUING = {"lr": 1e-5, "warmup": 4_000, "steps": 100_000}
# Muon's rate and warm-up from scratch. Only `tiny`'s are measured; the rates fall with the width.
MUON = {
    "tiny": {"lr": 6e-3, "warmup": 30},
    "small": {"lr": 2e-3, "warmup": 300},
    "base": {"lr": 1e-3, "warmup": 1_000},
    "large": {"lr": 7e-4, "warmup": 2_000},
    "paper": {"lr": 3e-4, "warmup": 4_000},
}
