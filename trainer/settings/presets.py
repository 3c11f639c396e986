"""Model sizes, and the two sets of defaults: ours, which are the settings' own, and the paper's."""

from typing import Any, NamedTuple


class Preset(NamedTuple):
    architecture: str
    layers: int
    hidden: int
    heads: int
    steps: int  # under our defaults, the most


PRESETS = {
    "tiny": Preset("modernbert", 3, 128, 4, 1_000),
    "small": Preset("modernbert", 6, 512, 8, 20_000),
    "base": Preset("modernbert", 12, 768, 12, 100_000),
    "large": Preset("modernbert", 24, 1024, 16, 100_000),
    "paper": Preset("xlm", 12, 1024, 16, 100_000),
}

# Recipes of format 1 rest on these too: see migrations.py.
PAPER: dict[str, Any] = {
    "defaults": "paper",
    "language_embeddings": True,
    "restart_positions": True,
    "neighbour_start": False,
    "translation_start": False,
    "frequency_start": False,
    "dropout": 0.1,
    "gist": False,
    "shares": {},
    "loss_weights": {},
    "alpha": 0.0,
    "max_epochs": 0,
    "mask_rate": 0.15,
    "mask_rarity": 0.5,
    "hold": False,
    "contrastive_margin": 0.0,
    "optimizer": "adam",
    "embedding_rate": 1.0,
    "decay": "inverse-sqrt",
    "eval_every": 1000,
    "keep_best": False,
}
# The peak rate and the warm-up with Adam, and with Muon. The paper's 1e-5 continues from a trained
# XLM, and is too slow for a random start.
_PAPER_RATES = {
    "tiny": ((1e-3, 100), (6e-3, 30)),
    "small": ((1e-3, 1_000), (2e-3, 300)),
    "base": ((5e-4, 4_000), (1e-3, 1_000)),
    "large": ((3e-4, 10_000), (7e-4, 2_000)),
    "paper": ((1e-4, 4_000), (3e-4, 4_000)),
}
_PAPER_CONTINUING = 1e-5, 4_000


def preset_settings(name: str, paper: bool, muon: bool, continuing: bool) -> dict[str, Any]:
    """Returns what a preset decides. Under our defaults, the steps and the rate are derived."""
    shape = PRESETS[name]._asdict()
    if not paper:
        del shape["steps"]
        # Published encoders were trained with Adam, and gain little from Muon's costlier step.
        return shape | {"optimizer": "adam"} if continuing else shape
    lr, warmup = _PAPER_CONTINUING if continuing else _PAPER_RATES[name][muon]
    architecture = "xlm" if name == "paper" else "megatron"
    return shape | PAPER | {"architecture": architecture, "lr": lr, "warmup": warmup}
