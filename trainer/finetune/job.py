"""Training one classifier, in a run's folder of its own: from the start, or from where it was."""

import gc
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.model.unicoder import TrainingPlan, Unicoder
from unicoder.trainer.base import files
from unicoder.trainer.base.outputs import has_fields
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.finetune.splits import Sets
from unicoder.trainer.finetune.targets import fitted, loss_of_guessing
from unicoder.trainer.finetune.task import MOST_WINDOWS, FinetuneTask
from unicoder.trainer.formats.items import fingerprint
from unicoder.trainer.model_files.model_folder import CONFIG
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.model_files.warm_start import first_weights
from unicoder.trainer.runtime import checkpoint
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.runtime.origin import record_origin
from unicoder.trainer.runtime.resume import changes
from unicoder.trainer.runtime.run_folder import BEST, check_run_folder, outputs_of
from unicoder.trainer.runtime.session import Session
from unicoder.trainer.runtime.stopping import Clock, Stop
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.settings.run import flag

TERMS, PREDICTIONS, FORMAT = "training.json", "predictions", 1
CUTS = "cutting of long texts"
_FIXED = (
    "epochs", "steps", "batch_size", "seed", "max_length", "freeze_embeddings", "helper_head",
    "even_batches",
)  # fmt: skip
# These may change, to save a run that diverged.
_WHILE_UNFINISHED = "lr", "head_rate", "warmup", "decay", "dropout"
PATIENCE = 150, 500  # the fewest and the most steps after which a run is judged


@dataclass(frozen=True)
class Terms:
    """What decides the model that a folder holds, so that no other is taken for it."""

    terms: dict[str, Any]


def _read_terms(out: Path) -> dict[str, Any]:
    return files.parse_record((out / TERMS).read_bytes(), Terms, FORMAT, out / TERMS).terms


def recipe_of(out: Path) -> dict[str, Any]:
    """Returns the defaults of release 0.1.0, if the run in `out` began with those."""
    if not has_fields(out / TERMS, "format", "terms") or "--head-rate" in _read_terms(out):
        return {}
    plain = {
        "head_rate": 1,
        "helper_head": False,
        "min_steps": 0,
        "even_batches": False,
        "plain_classes": True,
    }
    return plain | {"lr": 3e-5, "dropout": 0.1, "freeze_embeddings": False}


def began_earlier(out: Path) -> bool:
    """Whether the run in `out` is of a release before 0.3.0, whose choice of data it then keeps."""
    has_begun = (out / "model" / CONFIG).exists() or bool(checkpoint.saved_steps(out))
    return (
        has_begun
        and has_fields(out / TERMS, "format", "terms")
        and _read_terms(out).get(CUTS, True)
    )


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
    task_kind: str = ""  # as `ModelConfig.task`
    is_earlier: bool = False  # as in `FinetuneTask`
    extensible: bool = False
    fingerprints: dict[str, str] = field(default_factory=dict)  # `terms` has them

    def __post_init__(self) -> None:
        self.tokenizer, settings = self.source.tokenizer, self.settings
        self.summary = f"training on {_sizes(self.train)}; choosing by {_sizes(self.dev)}"
        self.decay = settings.decay
        self._items = list(chain(*self.train.values()))
        if not self.is_earlier:
            self.settings = settings.with_longest(self._usual_length())
        self._losses: list[float] = []
        self._is_judged = False
        has_helper = settings.helper_head and self.task_kind not in ("tag", "qa")
        self.plan = TrainingPlan(
            frozenset(["auxiliary"] if has_helper else []),
            settings.freeze_embeddings,
            settings.activation_checkpointing,
            head_rate=settings.head_rate,
        )

    def _usual_length(self) -> int:
        """Returns the tokens that nine in ten examples stay within, over all their windows."""
        some = self._items[:: -(-len(self._items) // 200)]
        lengths = sorted(sum(map(len, self.tokenizer.encode(item[:2]))) for item in some)
        return min(lengths[len(lengths) * 9 // 10], MOST_WINDOWS * self.settings.max_length)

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
            CUTS: self.is_earlier,
            "list of labels": list(self.labels),
            "optimizer": self.file.owned.optimizer.params.model_dump(mode="json", exclude={"lr"}),
            "scheduler": self.file.owned.scheduler and self.file.owned.scheduler.model_dump(),
            **{flag(name): getattr(self.settings, name) for name in (*_FIXED, *_WHILE_UNFINISHED)},
        }

    def config(self, saved: ModelConfig | None) -> ModelConfig:
        languages = tuple(dict.fromkeys([*self.source.config.languages, *self.train]))
        paired = any(items[0].second for items in self.train.values())
        new = replace(self.source.config, languages=languages, labels=self.labels, paired=paired)
        is_windowed = not self.is_earlier and self.task_kind not in ("tag", "qa")
        reads = min(self.settings.max_length, new.positions) * is_windowed
        return saved or fitted(replace(new, task=self.task_kind, reads=reads), self._items)

    def task(self, model: ModelConfig, slicing: Slicing) -> FinetuneTask:
        return FinetuneTask(
            self.settings, self.train, self.dev, model, self.tokenizer, slicing, self.is_earlier
        )

    def prepare(self, cluster: Cluster, afresh: bool, clock: Clock) -> None:
        return None

    def first_weights(self, model: Unicoder) -> Iterable[tuple[str, Tensor]]:
        return first_weights(model, self.settings.seed, self.source, self.tokenizer)

    def warnings(self, afresh: bool) -> list[str]:
        return []

    def advise(self, step: int, loss: float) -> str | None:
        """Warns once, if a third of the way through the model has not done better than guess."""
        due = min(max(self.settings.steps // 3, PATIENCE[0]), PATIENCE[1])
        if step > due // 2:  # the first losses are high in any run
            self._losses.append(loss)
        if self._is_judged or step < due or len(self._losses) < 3:
            return None
        self._is_judged = True
        guessing = loss_of_guessing(self.config(None), self._items)
        if (recent := fmean(self._losses[-5:])) < 0.97 * guessing:
            return None
        return (
            f"after {step} steps the loss is {recent:.2f}, and guessing gives {guessing:.2f}, so "
            "the model is not learning. Check the columns and the labels listed above; then try "
            f"--lr {self.settings.lr / 3:.0e} for a large model, "
            f"or {self.settings.lr * 5:.0e} for a small one"
        )

    def begin(self, afresh: bool) -> dict[str, str]:
        outputs = outputs_of(self.settings.out)
        if afresh:  # a first attempt may have come as far as an epoch's end
            outputs.remove(BEST)
            outputs.remove(PREDICTIONS)
            trained_on = f"It was fine-tuned on labelled examples: {_sizes(self.train)}."
            record_origin(self.settings.out, self.settings.model, [trained_on])
        # A run of release 0.1.0 stays one, and so keeps its defaults however often it resumes.
        old = recipe_of(self.settings.out)
        terms = {
            name: value for name, value in self.terms.items() if not (old and name == "--head-rate")
        }
        outputs.write_text(TERMS, files.dump_record(Terms(terms), FORMAT))
        return {}


def _remove_checkpoints(out: Path) -> None:
    checkpoint.remove_old(out, keep=0)
    outputs_of(out).remove("checkpoints")


def _sizes(sets: Sets) -> str:
    return ", ".join(f"{len(items):,} in {language}" for language, items in sets.items())
