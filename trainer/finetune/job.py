"""Training one classifier, in a run's folder of its own: from the start, or from where it was."""

import gc
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.model.unicoder import TrainingPlan
from unicoder.trainer.base import files
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.finetune.splits import Sets
from unicoder.trainer.finetune.task import BEST, FinetuneTask
from unicoder.trainer.formats.items import fingerprint
from unicoder.trainer.model_files.model_folder import CONFIG
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.runtime import checkpoint
from unicoder.trainer.runtime.resume import changes
from unicoder.trainer.runtime.run_folder import check_run_folder, outputs_of
from unicoder.trainer.runtime.schedule import Decay
from unicoder.trainer.runtime.session import Session
from unicoder.trainer.runtime.stopping import Stop
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.settings.run import flag

TERMS, PREDICTIONS, FORMAT = "training.json", "predictions", 1
_FIXED = "epochs", "steps", "batch_size", "seed", "max_length", "freeze_embeddings"
_WHILE_UNFINISHED = "lr", "warmup", "dropout"  # may change, to save a run that diverged


@dataclass(frozen=True)
class Terms:
    """What decides the model that a folder holds, so that no other is taken for it."""

    terms: dict[str, Any]


def _read_terms(out: Path) -> dict[str, Any]:
    return files.parse_record((out / TERMS).read_bytes(), Terms, FORMAT, out / TERMS).terms


def held_in(out: Path) -> tuple[int, tuple[str, ...]] | None:
    """Returns the seed and the languages of the training that has begun there, if one has."""
    outputs_of(out).check(TERMS)
    terms = _read_terms(out) if (out / TERMS).exists() else None
    return (terms["--seed"], tuple(terms["training set"])) if terms else None


@dataclass
class FinetuneJob:
    """The training of one classifier, as a `Job` for the session."""

    settings: FinetuneSettings  # with its own seed, folder, steps and warm-up
    train: Sets
    dev: Sets
    source: SavedModel
    labels: tuple[str, ...]
    file: DeepSpeedFile
    decay: Decay = "linear"
    extensible: bool = False
    fingerprints: dict[str, str] = field(default_factory=dict)  # `terms` has them

    def __post_init__(self) -> None:
        self.tokenizer, settings = self.source.tokenizer, self.settings
        self.summary = f"training on {_sizes(self.train)}; choosing by {_sizes(self.dev)}"
        self.plan = TrainingPlan(
            frozenset(), settings.freeze_embeddings, settings.activation_checkpointing
        )

    def run(self, session: Session) -> Stop:
        """Unless it stops early, the best epoch is then in `settings.out`/model."""
        cluster, out = session.cluster, self.settings.out
        if not cluster.by_leader(self.is_finished):
            with ExitStack() as stack:
                if stop := session.set_up(self, stack).train():
                    return stop
            gc.collect()  # the engine is full of cycles, and the next needs its memory
            cluster.by_leader(lambda: outputs_of(out).publish(out / BEST, "model"))
        cluster.by_leader(lambda: _remove_checkpoints(out))
        return Stop.NO

    def is_finished(self) -> bool:
        """Whether its folder has its model already. A folder that holds another run is refused."""
        out = self.settings.out
        outputs_of(out).check(TERMS, BEST, PREDICTIONS)
        if not outputs_of(out).names() & {TERMS, f"model/{CONFIG}"}:
            check_run_folder(out)
        finished = (out / "model" / CONFIG).exists()
        if not (finished or checkpoint.saved_steps(out)):
            return False
        if not (out / TERMS).exists():
            raise UserError(f"{out} holds a model that was not fine-tuned; choose another --out")
        free = [] if finished else map(flag, _WHILE_UNFINISHED)
        changes(out, _read_terms(out), self.terms, self.terms.keys() - free)
        return finished

    @cached_property
    def terms(self) -> dict[str, Any]:
        def described(sets: Sets) -> dict[str, str]:
            return {lang: f"{len(items)}, {fingerprint(items)}" for lang, items in sets.items()}

        return {
            "--model": self.source.version,
            "training set": described(self.train),
            "dev set": described(self.dev),
            "list of labels": list(self.labels),
            "optimizer": self.file.owned.optimizer.params.model_dump(mode="json", exclude={"lr"}),
            "scheduler": self.file.owned.scheduler and self.file.owned.scheduler.model_dump(),
            **{flag(name): getattr(self.settings, name) for name in (*_FIXED, *_WHILE_UNFINISHED)},
        }

    def config(self, saved: ModelConfig | None) -> ModelConfig:
        languages = tuple(dict.fromkeys([*self.source.config.languages, *self.train]))
        paired = any(items[0].second for items in self.train.values())
        return saved or replace(
            self.source.config, languages=languages, labels=self.labels, paired=paired
        )

    def task(self, model: ModelConfig, slicing: Slicing) -> FinetuneTask:
        return FinetuneTask(self.settings, self.train, self.dev, model, self.tokenizer, slicing)

    def warnings(self, afresh: bool) -> list[str]:
        return []

    def begin(self, afresh: bool) -> dict[str, str]:
        outputs = outputs_of(self.settings.out)
        if afresh:  # a first attempt may have come as far as an epoch's end
            outputs.remove(BEST)
            outputs.remove(PREDICTIONS)
        outputs.write_text(TERMS, files.dump_record(Terms(self.terms), FORMAT))
        return {}


def _remove_checkpoints(out: Path) -> None:
    checkpoint.remove_old(out, keep=0)
    outputs_of(out).remove("checkpoints")


def _sizes(sets: Sets) -> str:
    return ", ".join(f"{len(items):,} in {language}" for language, items in sets.items())
