"""The settings of `unicoder finetune`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator

from unicoder.trainer.settings.run import (
    READING_HELP,
    Count,
    Natural,
    Positive,
    RunSettings,
    Word,
    Words,
    setting,
)

Transfer = Literal["test", "translate-test", "translate-train", "multilingual"]
TRANSFERS: tuple[Transfer, ...] = get_args(Transfer)
Names = Annotated[list[str], Words]


def _headings(value: Any) -> Any:
    """`Review Text,Stars`, or a list. A heading may hold a space."""
    if not isinstance(value, str):
        return value
    return [name.strip() for name in re.split("[,;]", value) if name.strip()]


def _languages_by_path(value: Any) -> Any:
    """`hr=en,b.csv=fr`, or a mapping. A language by itself is that of every file."""
    if not isinstance(value, str):
        return value
    return dict(entry.rpartition("=")[::2] for entry in _headings(value))


class FinetuneSettings(RunSettings):
    data: Path = setting("files", "a folder of labelled files, or one file")
    out: Path = setting(
        "files", "the run's folder; the same command resumes it", Path("runs/finetune")
    )
    columns: Annotated[list[str], BeforeValidator(_headings)] = setting(
        "files", "the one or two text columns, then the label's (default: found by name)", []
    )
    lang: Annotated[dict[str, str], BeforeValidator(_languages_by_path)] = setting(
        "files", "override the languages of folders or files, as hr=en,b.csv=fr", {}
    )
    encoding: str | None = setting("files", READING_HELP["encoding"], None)
    sheet: str | None = setting("files", READING_HELP["sheet"], None)
    separator: str | None = setting("files", READING_HELP["separator"], None)
    header: int | None = setting("files", READING_HELP["header"], None)

    model: str = setting("model", "a run, a checkpoint, a model folder or a hub name")
    freeze_embeddings: bool = setting("model", "do not train the token embeddings", True)
    dropout: float = setting("model", "the dropout rate", 0, ge=0, lt=1)

    source: Names = setting("data", "languages to train on (default: all but translations)", [])
    target: Names = setting("data", "languages to test on (default: all)", [])
    train_langs: Names = setting(
        "data", "translations that `multilingual` trains on (default: the targets')", []
    )
    language_counts: Annotated[list[Count], Words] = setting(
        "data", "also run `multilingual` on its first N languages, as 1,2,6", []
    )
    plain_classes: bool = setting(
        "data", "treat labels as classes, even if they look like scores or lists", False
    )
    scores: bool = setting("data", "treat labels as numbers, for regression", False)
    tag_names: Annotated[list[str], BeforeValidator(_headings)] = setting(
        "data", "the names of numbered tags, from 0 up", []
    )
    parallel: Path | None = setting(
        "data", "sentence pairs to carry the labels over, and train on", None
    )
    aligner: str | None = setting(
        "data", "the model that aligns their words (default: --model)", None
    )
    max_train: Count | None = setting("data", "the most training examples per language", None)
    max_eval: Count | None = setting("data", "the most dev and test examples per language", None)
    max_length: int = setting("data", "tokens per window of a long text", 256, ge=8)

    epochs: int = setting(
        "training", "passes over the data; the best on dev data is kept", 2, ge=1, le=10_000
    )
    steps: Natural = setting("training", "train for N steps instead, validating --epochs times", 0)
    min_steps: Natural = setting(
        "training", "the fewest steps, unless --epochs or --steps is given", 200
    )
    batch_size: int = setting("training", "examples per step, over all ranks", 32, ge=1, le=1 << 20)
    lr: Positive = setting(
        "training", "the peak learning rate (default: 5e-5; for tag, by the model's width)", 0
    )
    head_rate: Positive = setting(
        "training", "the new head's learning rate, as a multiple of --lr", 20
    )
    decay: Annotated[Literal["linear", "inverse-sqrt"], Word] = setting(
        "training", "the learning rate schedule", "linear"
    )
    helper_head: bool = setting(
        "training", "also train an auxiliary classifier on the mean-pooled states", True
    )
    even_batches: bool = setting("training", "stratify batches by class", True)
    warmup: Natural | None = setting("training", "warm-up steps (default: a tenth of all)", None)
    seed: int = setting("training", "the random seed", 1, ge=0, lt=2**31)
    seeds: int = setting("training", "average over N runs, with consecutive seeds", 1, ge=1, le=100)

    save_every: Natural = setting("safety", "steps between checkpoints; 0 saves by time only", 0)
    keep_checkpoints: Count = setting("safety", "how many checkpoints to keep", 2)

    # Last, as it hides the function of that name.
    setting: Annotated[list[Literal[Transfer, "all"]], Words] = setting(
        "data", "the transfer settings to run", ["test"], min_length=1
    )

    _longest: int = 256
    _began_before_0_3: bool = False

    @property
    def began_before_0_3(self) -> bool:
        """Whether the run keeps its release's ways: it truncates texts, and chooses by accuracy."""
        return self._began_before_0_3

    def as_before_0_3(self) -> Self:
        copy = self.model_copy()
        copy._began_before_0_3 = True
        return copy

    @property
    def longest(self) -> int:
        return self._longest

    def with_longest(self, tokens: int) -> Self:
        """Returns a copy whose micro-batches are chosen for examples of so many tokens."""
        copy = self.model_copy()
        copy._longest = tokens
        return copy

    @property
    def transfers(self) -> list[Transfer]:
        return [name for name in TRANSFERS if name in self.setting or "all" in self.setting]
