"""The settings of `unicoder pretrain`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PlainSerializer

from unicoder.model.families import FAMILIES
from unicoder.trainer.base.address import Address
from unicoder.trainer.settings.phases import last_stable_step
from unicoder.trainer.settings.presets import PRESETS
from unicoder.trainer.settings.run import (
    ByName,
    ByPhase,
    Count,
    Natural,
    Positive,
    RunSettings,
    Word,
    Words,
    setting,
)

# The step plan and the shape of the weights rest on these, so they cannot change in a run.
FIXED_FOR_A_RUN = (
    "architecture", "layers", "hidden", "heads", "language_embeddings", "sentence_layer",
    "init_from", "freeze_embeddings", "contrastive_pairs",
    "objectives", "shares", "schedule", "alpha", "batch_size", "seed",
    "optimizer", "mask_rate", "sequence_length", "teacher_lang", "language_shares", "gist",
    "shortest_of", "defaults", "restart_positions", "mask_rarity", "max_epochs",
    "planned_steps", "hold", "teacher_prompt",
)  # fmt: skip
LARGEST_SET = 8192
Exponent = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, le=0.9)]
Several = Field(min_length=2, max_length=16)


class PretrainSettings(RunSettings):
    """Where the help describes a default in words, 0 stands for it until budget.py derives it."""

    data: Annotated[str, AfterValidator(Address), PlainSerializer(str)] = setting(
        "files", "prepared data: a folder, a URL or a pipe: command", "data/shards"
    )
    out: Path = setting(
        "files", "the run's folder; the same command resumes it", Path("runs/pretrain")
    )
    new_data: bool = setting("files", "let a resumed run continue on different data", False)
    cache_dir: Path | None = setting(
        "files", "each node's cache of remote shards (default: in $TMPDIR)", None
    )
    cache_gb: Positive = setting("files", "that cache's size", 50)

    defaults: Annotated[Literal["fast", "paper"], Word] = setting(
        "files", "whose defaults to use: ours, or the paper's", "fast"
    )

    model: Annotated[str, Word] = setting("model", f"a size preset: {', '.join(PRESETS)}", "base")
    init_from: str | None = setting("model", "start from this model folder, run or hub name", None)
    architecture: Annotated[str, Word] = setting(
        "model", f"{', '.join(FAMILIES)} (default: the preset's)"
    )
    layers: int = setting(
        "model",
        "Transformer layers; --init-from keeps its first N (default: the preset's)",
        ge=1,
        le=1024,
    )
    hidden: int = setting("model", "the hidden size (default: the preset's)", ge=2, le=65536)
    heads: Count = setting("model", "attention heads (default: the preset's)")
    language_embeddings: bool = setting("model", "add a language embedding to each token", False)
    restart_positions: bool = setting(
        "model", "restart positions at 0 in each sentence of a sequence", False
    )
    neighbour_start: bool = setting(
        "model", "initialise rotary attention heads to attend to neighbouring tokens", True
    )
    translation_start: bool = setting(
        "model", "initialise each token's embedding near its translations'", True
    )
    frequency_start: bool = setting(
        "model", "initialise the output bias from unigram frequencies", True
    )
    freeze_embeddings: bool = setting("model", "do not train the token embeddings", False)
    dropout: float = setting("model", "the dropout rate", 0, ge=0, lt=1)
    sentence_layer: Count | None = setting(
        "model",
        "the layer that is mean-pooled into sentence vectors (default: two thirds up)",
        None,
    )

    objectives: Annotated[list[str], Words] = setting(
        "objectives",
        "any of mlm, tlm, wr, pc, xmlm, contrastive, distill, distill-long (default: the "
        "first six, given their data)",
        [],
    )
    gist: bool = setting("objectives", "add a bag-of-words loss to tlm, wr and pc", True)
    shares: ByName = setting(
        "objectives",
        "each objective's share of sequences, as mlm=2,tlm=1 (default: contrastive 2, others 1)",
        {},
    )
    loss_weights: ByName = setting(
        "objectives", "as pc=0.5 (default: wr and pc 0.3, contrastive 0.15, others 1)", {}
    )
    schedule: Annotated[Literal["mixed", "alternate"], Word] = setting(
        "objectives", "mix the objectives in every step, or give each a step in turn", "mixed"
    )
    alpha: Annotated[Exponent | Annotated[list[Exponent], Several], ByPhase] = setting(
        "objectives",
        "sample languages in proportion to size^alpha; several values apply in stages",
        [0.7, 0.5, 0.3],
    )
    max_epochs: float = setting(
        "objectives",
        "the most passes over a small language, while others have text left; 0 is no limit",
        64,
        ge=0,
        le=1e9,
    )
    language_shares: ByName = setting(
        "objectives", "upsample languages; sw=4 draws Swahili four times as often", {}
    )
    shortest_of: int = setting(
        "objectives", "draw N pairs for each example, and train on the shortest", 1, ge=1, le=64
    )
    mask_rate: Annotated[Share | Annotated[list[Share], Several], ByPhase] = setting(
        "objectives",
        "the share of tokens to mask; several values lower it in stages during the run's "
        "second half",
        [0.4, 0.3],
    )
    mask_rarity: Exponent = setting(
        "objectives", "mask tokens in proportion to frequency^-X; 0 is uniform", 0.0
    )
    sequence_length: int = setting(
        "objectives", "tokens per mlm or xmlm sequence", 256, ge=32, le=8192
    )
    contrastive_pairs: int = setting(
        "objectives",
        "pairs that serve as each other's in-batch negatives (default: all in a step)",
        0,
        ge=2,
        le=LARGEST_SET,
    )
    contrastive_margin: float = setting(
        "objectives", "the contrastive loss's additive cosine margin", 0.2, ge=0, le=1
    )
    link_weight: float = setting(
        "objectives", "the weight of a word-alignment loss added to contrastive", 0, ge=0, le=100
    )
    hold: bool = setting(
        "objectives",
        "when only contrastive trains a sentence encoder, preserve its known languages' vectors",
        False,
    )

    teacher: str | None = setting("objectives", "a sentence encoder to distil from", None)
    teacher_prompt: str | None = setting(
        "objectives", "a prefix for its input, or the name of one of its prompts", None
    )
    teacher_lang: str | None = setting(
        "objectives", "the language that it reads (default: the one with more pairs)", None
    )

    steps: Count = setting(
        "training", "optimiser steps; raise it to extend a run (default: by the data's size)", 0
    )
    planned_steps: Count = setting(
        "training", "the run length that other defaults assume (default: the first --steps)", 0
    )
    batch_size: int = setting(
        "training", "sequences per step, over all ranks", 512, ge=1, le=1 << 20
    )
    optimizer: Annotated[Literal["adam", "muon"], Word] = setting(
        "training",
        "muon applies to the layers' matrices (default: muon, or adam with --init-from)",
        "muon",
    )
    lr: Positive = setting(
        "training", "the peak learning rate (default: by hidden size and steps)", 0
    )
    embedding_rate: Positive = setting(
        "training", "the token embeddings' learning rate, as a multiple of --lr", 0.4
    )
    warmup: Natural = setting("training", "warm-up steps (default: 7.5% of all, up to 2,000)", 0)
    decay: Annotated[Literal["inverse-sqrt", "linear", "wsd"], Word] = setting(
        "training",
        "the learning rate schedule; wsd is constant, then falls in the second half",
        "wsd",
    )
    seed: int = setting("training", "the random seed", 1, ge=0, lt=2**32)

    eval_every: Natural = setting(
        "monitoring", "steps between validations; 0 is never (default: 100 to 1,000)", 0
    )
    eval_examples: Count = setting("monitoring", "validation sequences per objective", 512)
    keep_best: bool = setting(
        "monitoring", "deliver the best model if validation loss ends 1% above its lowest", True
    )

    @property
    def longest(self) -> int:
        return max(self.sequence_length, super().longest)

    @property
    def turning_step(self) -> int:
        falling = isinstance(self.alpha, list) or isinstance(self.mask_rate, list)
        return last_stable_step(self.steps) if falling or self.decay == "wsd" else 0


class AdaptSettings(RunSettings):
    """The settings of `pretrain` that are also flags of `adapt`, which chooses the rest itself."""

    out: Path = setting(
        "files", "the run's folder; the same command resumes it", Path("runs/adapt")
    )
    steps: Count = setting("training", "optimiser steps (default: as many as --minutes allows)", 0)
    batch_size: int = setting("training", "pairs per step, over all ranks", 32)
    lr: Positive = setting(
        "training",
        "the peak learning rate (default: 3e-4 for a sentence encoder, otherwise 1e-4)",
        0,
    )
    seed: int = setting("training", "the random seed", 1)
    teacher: str | None = setting(
        "training", "a sentence encoder to distil from, if --model is not one", None
    )
    dropout: float = setting("training", "the dropout rate", 0)
