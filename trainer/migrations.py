"""Brings what earlier releases stored up to today's formats, so that no other code meets theirs.

The values here describe those releases, and must not follow today's defaults. tests/released holds
the files that they wrote.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from unicoder.trainer.base.address import Address
from unicoder.trainer.base.outputs import contents, has_fields

Stored = Mapping[str, Any]

# Pre-training settings that release 0.1.0 or 0.2.0 lacked, with the values that it had in effect.
_LATER_SETTINGS: Stored = {
    "defaults": "paper", "restart_positions": True, "neighbour_start": False,
    "translation_start": False, "frequency_start": False, "gist": False, "hold": False,
    "max_epochs": 0, "mask_rate": 0.15, "mask_rarity": 0.5, "sequence_length": 256,
    "language_shares": {}, "shortest_of": 1, "optimizer": "adam", "embedding_rate": 1.0,
    "decay": "inverse-sqrt", "keep_best": False,
}  # fmt: skip
_FIRST_FINETUNING: Stored = {
    "head_rate": 1, "helper_head": False, "min_steps": 0, "even_batches": False,
    "plain_classes": True, "lr": 3e-5, "dropout": 0.1, "freeze_embeddings": False,
}  # fmt: skip
_LOG_FILES = (
    r"starts\.jsonl|config\.yaml|metrics\.jsonl|profile\.json|tensorboard/("
    r"events\.out\.tfevents\.\d+\.\d{5}|projector_config\.pbtxt|projector/(vectors|labels)\.tsv)"
)
_MODEL_FILES = (
    r"(config|checkpoint|checksums|choice|scores|tokenizer(\.xlm)?)\.json|tokenizer\.model|step\.txt"
    r"|(model|(model|adam-mean|adam-square)-\d{4})\.safetensors"
)


def pretraining_recipe(settings: Stored, version: int) -> dict[str, Any]:
    """Under format 1, what a recipe or a run's config.yaml left out had the paper's value."""
    return {"defaults": "paper", **settings} if version == 1 else dict(settings)


def checkpoint_settings(settings: Stored) -> dict[str, Any]:
    """Adds the settings that came later, and hides the secrets that 0.2.0 left in an address."""
    later = _LATER_SETTINGS if "objectives" in settings else {}  # which only pre-training has
    return {**later, **settings, "data": str(Address(settings["data"]))}


def kept_over_shipped_recipes(run_settings: Stored) -> dict[str, Any]:
    """Returns a run's own values of the settings that the shipped recipes gained after 0.2.0."""
    if run_settings.get("defaults") != "paper":
        return {}
    return {name: run_settings[name] for name in ("defaults", "max_epochs", "hold")}


def metrics_line(line: Stored) -> dict[str, Any]:
    """Up to 0.2.0, accuracy always chose a fine-tuning run's epoch, and was its only score."""
    return {"eval/score": line["eval/accuracy"], **line} if "eval/accuracy" in line else dict(line)


def source_stamps(
    stamps: Mapping[str, list[str]], sources: Mapping[str, Any]
) -> dict[str, list[str]]:
    """Gives today's stamps to prepared sources. Up to 0.2.0, they went by size and time."""
    from unicoder.trainer.base.work_queue import digest  # which imports torch
    from unicoder.trainer.formats.text import Hints, hints_of

    today = {}
    for stamp, source in sources.items():
        state = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in source.files]
        hints = [each for each in map(hints_of, source.files) if each != Hints()]
        today[f"{stamp.partition('.')[0]}.{digest([*state, *hints])}"] = stamp
    return {key: [today.get(stamp, stamp) for stamp in own] for key, own in stamps.items()}


def files_of_a_run(run: Path) -> Iterator[str]:
    """Lists a run's own files. 0.1.0 kept no list, but each group of them includes a record."""

    def matching(pattern: str, folder: Path, *places: str) -> Iterator[str]:
        found = (name for place in places for name in contents(folder, place))
        for name in filter(re.compile(pattern).fullmatch, found):
            yield (folder / name).relative_to(run).as_posix()

    if has_started := has_fields(run / "starts.jsonl", "time", "step", "job"):
        logs = "starts.jsonl", "config.yaml", "metrics.jsonl", "profile.json", "tensorboard"
        yield from matching(_LOG_FILES, run, *logs)
        yield from matching(_MODEL_FILES, run / "model", "")
    if has_fields(run / "best/scores.json", "format", "basis"):
        yield from matching(_MODEL_FILES, run / "best", "")
    for folder in run.glob("checkpoints/step-*"):
        is_ours = has_started or has_fields(folder / "checkpoint.json", "format", "counters")
        if is_ours and re.fullmatch(r"step-\d{9}", folder.name):
            yield from matching(_MODEL_FILES, folder, "")
    if has_fields(run / "training.json", "format", "terms"):
        yield "training.json"
        yield from matching(_MODEL_FILES, run / "best", "")
        for name in contents(run, "predictions"):
            if has_fields(run / name, "text_pair", "predicted", "probability"):
                yield name
    if has_fields(run / "report.json", "format", "started_from", "trained"):
        yield from ("report.json", "results.json", "results.md", "results.png")


def model_config(fields: Stored, version: int) -> dict[str, Any]:
    """Under format 1, a config.json's `task` alone said which head a model has, and its loss."""
    if version > 1:
        return dict(fields)
    by_task = {
        "tag": {"head": "tagger"},
        "qa": {"head": "span"},
        "scores": {"problem_type": "regression"},
        "multilabel": {"problem_type": "multi_label_classification"},
    }
    return {**fields, **by_task.get(fields.get("task", ""), {})}


def finetuning_defaults(record: Stored) -> dict[str, Any]:
    """Returns 0.1.0's defaults, if that release wrote this record of a run's training.json."""
    return {} if not record or "--head-rate" in record else dict(_FIRST_FINETUNING)


def finetuning_predates_windows(record: Stored) -> bool:
    """Whether a run began under 0.1.0 or 0.2.0, which cut long texts and kept repeated examples."""
    return bool(record and record.get("cutting of long texts", True))
