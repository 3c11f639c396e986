"""The settings of `unicoder pretrain`."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal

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

# The step plan and the shape of the weights rest on these, so a run keeps them for life.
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
    """A default of 0 with words in its place is derived from the data, by pretrain/budget.py."""

    data: Annotated[str, AfterValidator(Address), PlainSerializer(str)] = setting(
        "files", "prepared data: a folder or an address", "data/shards"
    )
    out: Path = setting(
        "files", "the run's folder; the same command resumes it", Path("runs/pretrain")
    )
    new_data: bool = setting("files", "let a resumed run go on with other text", False)
    cache_dir: Path | None = setting(
        "files", "for remote shards, on each node (default: in $TMPDIR)", None
    )
    cache_gb: Positive = setting("files", "the size of that cache", 50)

    defaults: Annotated[Literal["fast", "paper"], Word] = setting(
        "files", "for whatever is not given: fast, which is ours, or paper", "fast"
    )

    model: Annotated[str, Word] = setting("model", f"a preset: {', '.join(PRESETS)}", "base")
    init_from: str | None = setting(
        "model",
        "in place of a preset: one of our models, or another encoder by folder or hub name",
        None,
    )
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
    language_embeddings: bool = setting("model", "add a vector for each token's language", False)
    restart_positions: bool = setting(
        "model", "count positions from 0 again in each sentence of a pair or a document", False
    )
    neighbour_start: bool = setting(
        "model", "from scratch, start each rotary head by attending to a neighbour", True
    )
    translation_start: bool = setting(
        "model", "from scratch, start each token's row near its translations'", True
    )
    frequency_start: bool = setting(
        "model", "from scratch, start the output bias from the tokens' counts", True
    )
    dropout: float = setting(
        "model", "on embeddings, attention and residual branches", 0, ge=0, lt=1
    )
    sentence_layer: Count | None = setting(
        "model", "the block whose mean is a sentence's vector (default: two thirds up)", None
    )

    objectives: Annotated[list[str], Words] = setting(
        "objectives",
        "of mlm,tlm,wr,pc,xmlm,contrastive,distill,distill-long "
        "(default: the first six, if they have data)",
        [],
    )
    gist: bool = setting(
        "objectives", "add a bag-of-words loss to tlm, wr and pc, which aligns the languages", True
    )
    shares: ByName = setting(
        "objectives", "of the sequences, as mlm=2,tlm=1 (default: contrastive 2, the others 1)", {}
    )
    loss_weights: ByName = setting(
        "objectives", "as pc=0.5 (default: wr and pc 0.3, contrastive 0.15, the others 1)", {}
    )
    schedule: Annotated[Literal["mixed", "alternate"], Word] = setting(
        "objectives", "mixed in every step, or alternate: a step to each in turn", "mixed"
    )
    alpha: Annotated[Exponent | Annotated[list[Exponent], Several], ByPhase] = setting(
        "objectives",
        "languages are drawn in proportion to size^alpha; 0 is equally. Or several, in turn",
        [0.7, 0.5, 0.3],
    )
    max_epochs: float = setting(
        "objectives",
        "a small language or kind of text is read no more often, unless all is; 0 is no limit",
        64,
        ge=0,
        le=1e9,
    )
    language_shares: ByName = setting(
        "objectives", "as sw=4: draw that language, and its pairs, so many times as often", {}
    )
    shortest_of: int = setting(
        "objectives", "of so many pairs that are drawn, train on the shortest", 1, ge=1, le=64
    )
    mask_rate: Annotated[Share | Annotated[list[Share], Several], ByPhase] = setting(
        "objectives",
        "the share of tokens to predict. Of several, all but the first share the second half",
        [0.4, 0.3],
    )
    mask_rarity: Exponent = setting(
        "objectives", "a token is chosen in proportion to count^-X; 0 is uniformly", 0.0
    )
    sequence_length: int = setting(
        "objectives", "tokens in a sequence of mlm or xmlm", 256, ge=32, le=8192
    )
    contrastive_pairs: int = setting(
        "objectives",
        "in a set, among which a sentence must find its translation (default: all of a step's)",
        0,
        ge=2,
        le=LARGEST_SET,
    )
    contrastive_margin: float = setting(
        "objectives", "of cosine, by which the translation must win", 0.2, ge=0, le=1
    )
    link_weight: float = setting(
        "objectives",
        "of a further loss in contrastive, which aligns words",
        0,
        ge=0,
        le=100,
    )
    hold: bool = setting(
        "objectives",
        "if contrastive alone trains a sentence encoder, keep the known languages' vectors",
        False,
    )

    teacher: str | None = setting(
        "objectives", "for distill and contrastive: a sentence encoder to learn from", None
    )
    teacher_prompt: str | None = setting(
        "objectives", "one of the teacher's prompts, or the text to put first, as 'query: '", None
    )
    teacher_lang: str | None = setting(
        "objectives", "the side of a pair that it reads (default: that with more pairs)", None
    )

    steps: Count = setting(
        "training",
        "optimiser steps; a larger number extends a run (default: by the data's size)",
        0,
    )
    planned_steps: Count = setting(
        "training", "the length that other defaults follow (default: the run's first --steps)", 0
    )
    batch_size: int = setting(
        "training", "sequences in a step, over all ranks", 512, ge=1, le=1 << 20
    )
    optimizer: Annotated[Literal["adam", "muon"], Word] = setting(
        "training",
        "adam; or muon for the blocks' matrices (default: muon, or adam with --init-from)",
        "muon",
    )
    lr: Positive = setting(
        "training", "the peak learning rate (default: by the width and the length)", 0
    )
    embedding_rate: Positive = setting("training", "the token table's, as a multiple of that", 0.4)
    warmup: Natural = setting(
        "training", "steps to reach it (default: 7.5% of them, up to 2,000)", 0
    )
    decay: Annotated[Literal["inverse-sqrt", "linear", "wsd"], Word] = setting(
        "training",
        "inverse-sqrt; linear; or wsd, which holds it until the second half",
        "wsd",
    )
    seed: int = setting(
        "training", "for weights, data order, masking and dropout", 1, ge=0, lt=2**32
    )

    eval_every: Natural = setting(
        "watching", "steps between held-out evaluations; 0 is never (default: 100 to 1,000)", 0
    )
    eval_examples: Count = setting("watching", "held-out sequences of each objective", 512)
    keep_best: bool = setting(
        "watching",
        "if the held-out loss ends 1% above its lowest, deliver the model from there",
        True,
    )

    @property
    def longest(self) -> int:
        return max(self.sequence_length, super().longest)

    @property
    def turning_step(self) -> int:
        falling = isinstance(self.alpha, list) or isinstance(self.mask_rate, list)
        return last_stable_step(self.steps) if falling or self.decay == "wsd" else 0


class AdaptSettings(RunSettings):
    """Those of `pretrain` that `adapt` takes too. It chooses the rest."""

    out: Path = setting("files", "the run's folder; the same command resumes", Path("runs/adapt"))
    steps: Count = setting("training", "optimiser steps (default: as many as --minutes allows)", 0)
    batch_size: int = setting("training", "pairs in a step, over all ranks", 32)
    lr: Positive = setting(
        "training", "the blocks' peak rate (default: 3e-4 for a sentence encoder, or 1e-4)", 0
    )
    seed: int = setting("training", "for the order of the pairs", 1)
    teacher: str | None = setting(
        "training", "for a plain encoder: a sentence encoder to learn from", None
    )
    dropout: float = setting("training", "on embeddings, attention and residual branches", 0)
    freeze_embeddings: ClassVar[bool] = True  # type: ignore[misc]
