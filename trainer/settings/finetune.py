"""The settings of `unicoder finetune`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator

from unicoder.trainer.settings.run import (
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
        "files",
        "the names of the text column, or two, and then of the label's (default: found by name)",
        [],
    )
    lang: Annotated[dict[str, str], BeforeValidator(_languages_by_path)] = setting(
        "files", "as hr=en,b.csv=fr: the language of a folder or a file, whatever its name says", {}
    )
    encoding: str | None = setting("files", "of files that are not in UTF-8, such as cp1252", None)
    sheet: str | None = setting("files", "of a workbook that has several tables", None)
    separator: str | None = setting("files", "of a table's columns: , ; | ||| or tab", None)
    header: int | None = setting("files", "the line of a table's header; 0 for none", None)

    model: str = setting("model", "one of our models, or another encoder by folder or hub name")
    freeze_embeddings: bool = setting("model", "leave the token embeddings as they are", True)
    dropout: float = setting(
        "model", "on embeddings, attention and residual branches", 0, ge=0, lt=1
    )

    source: Names = setting(
        "data", "languages whose labels are used (default: all but the translations)", []
    )
    target: Names = setting("data", "languages to test on (default: all, and the source too)", [])
    train_langs: Names = setting(
        "data", "translations that `multilingual` trains on (default: the targets')", []
    )
    language_counts: Annotated[list[Count], Words] = setting(
        "data", "as 1,2,6: also run `multilingual` on the first N of its languages", []
    )
    plain_classes: bool = setting(
        "data", "take each label for one class, even if it looks like a score or a list", False
    )
    scores: bool = setting(
        "data", "take the labels for numbers, even if they look like codes", False
    )
    tag_names: Annotated[list[str], BeforeValidator(_headings)] = setting(
        "data", "the names of tags that are written as numbers, from 0 up", []
    )
    max_train: Count | None = setting("data", "examples of each language", None)
    max_eval: Count | None = setting("data", "dev and test examples of each language", None)
    max_length: int = setting("data", "tokens of a window of a long text", 256, ge=8)

    epochs: int = setting("training", "passes; the best on dev data is kept", 2, ge=1, le=10_000)
    steps: Natural = setting(
        "training", "optimiser steps, in place of whole passes; dev is scored --epochs times", 0
    )
    min_steps: Natural = setting("training", "the fewest, unless --epochs or --steps is given", 200)
    batch_size: int = setting(
        "training", "examples in a step, over all ranks", 32, ge=1, le=1 << 20
    )
    lr: Positive = setting("training", "the peak learning rate", 5e-5)
    head_rate: Positive = setting("training", "the new head's rate, as a multiple of that", 20)
    decay: Annotated[Literal["linear", "inverse-sqrt"], Word] = setting(
        "training", "of the rate: linear or inverse-sqrt", "linear"
    )
    helper_head: bool = setting(
        "training", "help a classifier start, by a second one on the mean state", True
    )
    even_batches: bool = setting("training", "give every batch its share of each class", True)
    warmup: Natural | None = setting("training", "steps to reach it (default: a tenth)", None)
    seed: int = setting("training", "for the classifier, data order and dropout", 1, ge=0, lt=2**31)
    seeds: int = setting("training", "how many, from --seed up, to average over", 1, ge=1, le=100)

    save_every: Natural = setting("safety", "steps between checkpoints; 0 is by minutes only", 0)
    keep_checkpoints: Count = setting("safety", "how many of the newest stay while it trains", 2)

    # Last, as it hides the function of that name.
    setting: Annotated[list[Literal[Transfer, "all"]], Words] = setting(
        "data", f"{', '.join(TRANSFERS)}, several of them, or all", ["test"], min_length=1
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
        copy._longest = max(self._longest, tokens)
        return copy

    @property
    def transfers(self) -> list[Transfer]:
        return [name for name in TRANSFERS if name in self.setting or "all" in self.setting]
