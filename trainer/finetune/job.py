"""Trains one model in a folder of its own, from the start or from where it stopped."""

import gc
from collections.abc import Iterable
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.model.unicoder import TASK_WEIGHTS, TrainingPlan, Unicoder
from unicoder.trainer import migrations
from unicoder.trainer.base import files
from unicoder.trainer.base.console import say
from unicoder.trainer.base.outputs import has_fields
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.finetune.chance import ChanceWatch
from unicoder.trainer.finetune.splits import Sets
from unicoder.trainer.finetune.training import MOST_WINDOWS, Training
from unicoder.trainer.formats.items import fingerprint
from unicoder.trainer.inference.batching import Inference
from unicoder.trainer.model_files.model_folder import CONFIG
from unicoder.trainer.model_files.saved_model import SavedModel, for_inference
from unicoder.trainer.model_files.warm_start import first_weights
from unicoder.trainer.runtime import checkpoint, hardware
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.runtime.origin import record_origin
from unicoder.trainer.runtime.resume import changes
from unicoder.trainer.runtime.run_folder import BEST, check_run_folder, outputs_of
from unicoder.trainer.runtime.session import Session
from unicoder.trainer.runtime.stopping import Clock, Stop
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.settings.run import flag
from unicoder.trainer.tasks.task import Encoding, Task

RECORD, MINED, PREDICTIONS, FORMAT = "training.json", "mined.json", "predictions", 1
_FIXED = (
    "epochs", "steps", "batch_size", "seed", "max_length", "freeze_embeddings", "helper_head",
    "even_batches",
)  # fmt: skip
# These may change, to save a run that diverged.
_WHILE_UNFINISHED = "lr", "head_rate", "warmup", "decay", "dropout"
RESTARTS = "restarts"  # in the record: how often the run was found at chance, and began again
MOST_RESTARTS = 1
RATE_CUT = 3  # by which each restart divides the rate


@dataclass(frozen=True)
class Record:
    """What decides the model that a folder holds, so that no other is taken for it."""

    terms: dict[str, Any]


@dataclass(frozen=True)
class Mined:
    labels: dict[str, list[str]]  # of each training example, by language


def stored_record(out: Path) -> dict[str, Any]:
    """Returns the record of the training that has begun in a folder, or an empty one."""
    if not has_fields(path := out / RECORD, "format", "terms"):
        return {}
    return files.parse_record(path.read_bytes(), Record, FORMAT, path).terms


def has_weights(out: Path) -> bool:
    return (out / "model" / CONFIG).exists() or bool(checkpoint.saved_steps(out))


def begun_in(out: Path) -> tuple[int, tuple[str, ...]] | None:
    """Returns the seed and the languages of the training that has begun there, if one has."""
    outputs_of(out).check(RECORD)
    record = stored_record(out)
    return (record["--seed"], tuple(record["training set"])) if record else None


@dataclass
class FinetuneJob:
    """The training of one model, as a `Job` for the session."""

    settings: FinetuneSettings  # with its own seed, folder, steps and warm-up
    kind: Task
    train: Sets
    dev: Sets
    source: SavedModel
    file: DeepSpeedFile
    extensible: bool = False
    fingerprints: dict[str, str] = field(default_factory=dict)  # `record` has them

    def __post_init__(self) -> None:
        self.tokenizer, settings = self.source.tokenizer, self.settings
        self.summary = f"training on {_sizes(self.train)}; choosing by {_sizes(self.dev)}"
        self.decay = settings.decay
        self._items = list(chain(*self.train.values()))
        if not settings.began_before_0_3:
            self.settings = settings.with_longest(self._usual_length())
        self._restarts = 0
        self._trained_on = dict(self.train)  # with the labels that `prepare` may mine
        has_auxiliary = settings.helper_head and self.kind.auxiliary_head
        self.plan = TrainingPlan(
            frozenset([self.kind.head, "auxiliary"] if has_auxiliary else [self.kind.head]),
            settings.freeze_embeddings,
            settings.activation_checkpointing,
            head_rate=settings.head_rate,
        )

    def _usual_length(self) -> int:
        """Returns the tokens that nine in ten examples stay within, over all their windows."""
        some = self._items[:: -(-len(self._items) // 200)]
        if self.kind.is_contrastive:  # take the mean, as a divided batch is encoded twice
            encoding = Encoding(
                self.config(None), self.tokenizer, None, 0, self.settings.max_length
            )
            return round(fmean(self.kind.encode(item, encoding)[0].length for item in some))
        lengths = sorted(sum(map(len, self.tokenizer.encode(item[:2]))) for item in some)
        usual = min(lengths[len(lengths) * 9 // 10], MOST_WINDOWS * self.settings.max_length)
        return max(usual, self.settings.longest)

    def run(self, session: Session) -> Stop:
        """Unless it stops early, the best epoch is then in `settings.out`/model."""
        cluster, out = session.cluster, self.settings.out
        if not cluster.by_leader(self.is_finished):
            restarts = cluster.by_leader(self._earlier_restarts)
            while (stop := self._attempt(session, restarts)) is None:
                cluster.by_leader(lambda: checkpoint.remove_old(out, keep=0))
                restarts += 1
                gc.collect()
            gc.collect()  # the engine is full of cycles, and what follows needs its memory
            if stop:
                return stop
            cluster.by_leader(lambda: outputs_of(out).publish(out / BEST, "model"))
        cluster.by_leader(lambda: _remove_checkpoints(out))
        return Stop.NO

    def _earlier_restarts(self) -> int:
        """They count for as long as the data and the rate that is asked for stay the same."""
        stored = stored_record(self.settings.out)
        names = self.record.keys() - map(flag, _WHILE_UNFINISHED) | {"--lr"}
        is_same = all(stored.get(name, self.record[name]) == self.record[name] for name in names)
        return int(stored.get(RESTARTS, 0)) if is_same else 0

    def _attempt(self, session: Session, restarts: int) -> Stop | None:
        """Returns None if the model is at chance, and is to start again at a lower rate."""
        settings, say = self.settings, session.cluster.say
        attempt = copy(self)
        attempt.record, attempt._restarts = self.record, restarts
        attempt.settings = settings.model_copy(update={"lr": settings.lr / RATE_CUT**restarts})
        guessing = self.kind.chance_loss(self._items)
        watch = ChanceWatch(guessing, settings.steps, settings.batch_size)
        with ExitStack() as stack:
            loop = replace(session.set_up(attempt, stack), gives_up=watch.gives_up)
            if self.kind.is_contrastive and not loop.run.step:  # the untrained model competes
                loop.task.evaluate(loop.run)
            stop = loop.train()
            if watch.finding and restarts < MOST_RESTARTS:
                say(f"warning: {watch.finding}; starting again at 1/{RATE_CUT} of the rate")
                return None
            if watch.finding:
                say(
                    f"warning: {watch.finding}, so the model is not learning, and training ends "
                    "here. Check the columns and the labels listed above; then try more --steps, "
                    f"or --lr {settings.lr / 10:.0e} or {settings.lr * 5:.0e}"
                )
                loop.task.evaluate(loop.run)
        return stop

    def is_finished(self) -> bool:
        """Whether its folder has its model already. A folder that holds another run is refused."""
        out = self.settings.out
        outputs_of(out).check(RECORD, MINED, BEST, PREDICTIONS)
        if not outputs_of(out).names() & {RECORD, f"model/{CONFIG}"}:
            check_run_folder(out)
        if not has_weights(out):
            return False
        if not (stored := stored_record(out)):
            raise UserError(f"{out} holds a model that was not fine-tuned; choose another --out")
        finished = (out / "model" / CONFIG).exists()
        free = [] if finished else map(flag, _WHILE_UNFINISHED)
        changes(out, stored, self.record, self.record.keys() - free)
        return finished

    @cached_property
    def record(self) -> dict[str, Any]:
        def described(sets: Sets) -> dict[str, str]:
            return {lang: f"{len(items)}, {fingerprint(items)}" for lang, items in sets.items()}

        return {
            "--model": self.source.version,
            "training set": described(self.train),
            "dev set": described(self.dev),
            "cutting of long texts": self.settings.began_before_0_3,
            "list of labels": list(self.kind.labels),
            "optimizer": self.file.owned.optimizer.params.model_dump(mode="json", exclude={"lr"}),
            "scheduler": self.file.owned.scheduler and self.file.owned.scheduler.model_dump(),
            **{flag(name): getattr(self.settings, name) for name in (*_FIXED, *_WHILE_UNFINISHED)},
        }

    def config(self, saved: ModelConfig | None) -> ModelConfig:
        source, settings = self.source.config, self.settings
        new = replace(
            source.without_task(),
            languages=tuple(dict.fromkeys([*source.languages, *self.train])),
            paired=any(items[0].second for items in self.train.values()),
            task=self.kind.name,
            head=self.kind.head,
            labels=self.kind.labels,
        )
        length = 0 if settings.began_before_0_3 else min(settings.max_length, new.positions)
        return saved or self.kind.configure(new, self._items, length)

    def task(self, model: ModelConfig, slicing: Slicing) -> Training:
        sets = self._trained_on, self.dev
        return Training(self.settings, self.kind, *sets, model, self.tokenizer, slicing)

    def prepare(self, cluster: Cluster, afresh: bool, clock: Clock) -> None:
        if self.kind.is_contrastive:
            mined = cluster.by_leader_patiently(lambda: self._mined(cluster.device, afresh))
            for language, labels in mined.items():
                pairs = zip(self.train[language], labels, strict=True)
                self._trained_on[language] = [item._replace(label=label) for item, label in pairs]

    def _mined(self, device: torch.device, afresh: bool) -> dict[str, list[str]]:
        """Mines once, and keeps the result, as another device would round differently."""
        if not afresh and (path := self.settings.out / MINED).exists():
            return files.parse_record(path.read_bytes(), Mined, FORMAT, path).labels
        config, dtype = self.config(None), hardware.DTYPES[hardware.native_precisions(device)[0]]
        weights = self.source.weights()
        weights = {name: own for name, own in weights.items() if not name.startswith(TASK_WEIGHTS)}
        model = Inference(for_inference(config, weights, str(device), dtype), self.tokenizer)
        say("mining hard negatives")
        labels = {
            language: self.kind.mine(model, items, Encoding.of(model, language))
            for language, items in self.train.items()
        }
        outputs_of(self.settings.out).write_text(MINED, files.dump_record(Mined(labels), FORMAT))
        return labels

    def first_weights(self, model: Unicoder) -> Iterable[tuple[str, Tensor]]:
        return first_weights(model, self.settings.seed, self.source, self.tokenizer)

    def warnings(self, afresh: bool) -> list[str]:
        return []

    def begin(self, afresh: bool) -> dict[str, str]:
        outputs = outputs_of(self.settings.out)
        if afresh and not self._restarts:  # after a restart, the best epoch so far still competes
            outputs.remove(BEST)
            outputs.remove(PREDICTIONS)
            trained_on = f"It was fine-tuned on labelled examples: {_sizes(self.train)}."
            record_origin(self.settings.out, self.settings.model, [trained_on])
        record = self.record | ({RESTARTS: self._restarts} if self._restarts else {})
        if migrations.finetuning_defaults(stored_record(self.settings.out)):
            del record["--head-rate"]  # so that the run keeps those defaults when it next resumes
        outputs.write_text(RECORD, files.dump_record(Record(record), FORMAT))
        return {}


def _remove_checkpoints(out: Path) -> None:
    checkpoint.remove_old(out, keep=0)
    outputs_of(out).remove("checkpoints")
    outputs_of(out).remove(MINED)


def _sizes(sets: Sets) -> str:
    return ", ".join(f"{len(items):,} in {language}" for language, items in sets.items())
