"""Training one classifier, in a run's folder of its own: from the start, or from where it was."""

import gc
import json
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from unicoder.errors import UserError
from unicoder.model.unicoder import TrainingPlan
from unicoder.trainer.base import files
from unicoder.trainer.base.workers import prefetch
from unicoder.trainer.finetune.splits import Sets
from unicoder.trainer.finetune.task import BEST, FinetuneTask
from unicoder.trainer.formats.items import fingerprint
from unicoder.trainer.model_files.model_folder import CONFIG, read_config
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.model_files.warm_start import first_weights
from unicoder.trainer.runtime import checkpoint
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.runtime.engine import WEIGHT
from unicoder.trainer.runtime.layout import choose_layout
from unicoder.trainer.runtime.loop import Loop
from unicoder.trainer.runtime.run import Run, claim
from unicoder.trainer.runtime.schedule import learning_rate
from unicoder.trainer.runtime.stopping import Clock, Stop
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
    """The seed and the languages of the training that has begun there."""
    terms = _read_terms(out) if (out / TERMS).exists() else None
    return (terms["--seed"], tuple(terms["training set"])) if terms else None


@dataclass(frozen=True)
class Trainer:
    """What all the trainings of one command share."""

    source: SavedModel
    labels: tuple[str, ...]
    file: DeepSpeedFile
    cluster: Cluster
    clock: Clock

    def train(self, settings: FinetuneSettings, train: Sets, dev: Sets) -> Stop:
        """Unless it stops early, the best epoch is then in `settings.out`/model."""
        cluster, out = self.cluster, settings.out
        if not cluster.by_leader(lambda: self.check(settings, train, dev)):
            with ExitStack() as stack:
                if stop := self.set_up(settings, train, dev, stack).train():
                    return stop
            gc.collect()  # the engine is full of cycles, and the next needs its memory
            cluster.by_leader(lambda: files.publish(out / BEST, out / "model"))
        cluster.by_leader(lambda: files.remove(out / "checkpoints"))
        return Stop.NO

    def check(self, settings: FinetuneSettings, train: Sets, dev: Sets) -> bool:
        """Whether it is finished already. A folder that holds another run is refused."""
        out = settings.out
        finished = (out / "model" / CONFIG).exists()
        if not (finished or checkpoint.saved_steps(out)):
            return False
        if not (out / TERMS).exists():
            raise UserError(f"{out} holds a model that was not fine-tuned; choose another --out")
        before = _read_terms(out)
        free = [] if finished else list(map(flag, _WHILE_UNFINISHED))
        for name, value in self._terms(settings, train, dev).items():
            if before.get(name, value) != value and name not in free:
                change = " → ".join(
                    json.dumps(v, ensure_ascii=False) for v in (before[name], value)
                )
                raise UserError(
                    f"{out} holds a run with another {name} ({change}); restore that, "
                    "or choose another --out"
                )
        return finished

    def _terms(self, settings: FinetuneSettings, train: Sets, dev: Sets) -> dict[str, Any]:
        def described(sets: Sets) -> dict[str, str]:
            return {lang: f"{len(items)}, {fingerprint(items)}" for lang, items in sets.items()}

        return {
            "--model": self.source.version,
            "training set": described(train),
            "dev set": described(dev),
            "list of labels": list(self.labels),
            "optimizer": self.file.owned.optimizer.params.model_dump(mode="json", exclude={"lr"}),
            "scheduler": self.file.owned.scheduler and self.file.owned.scheduler.model_dump(),
            **{flag(name): getattr(settings, name) for name in (*_FIXED, *_WHILE_UNFINISHED)},
        }

    def set_up(self, settings: FinetuneSettings, train: Sets, dev: Sets, stack: ExitStack) -> Loop:
        cluster, out, source = self.cluster, settings.out, self.source
        saved = claim(settings, cluster, stack)
        languages = tuple(dict.fromkeys([*source.config.languages, *train]))
        paired = any(items[0].second for items in train.values())
        model = replace(source.config, languages=languages, labels=self.labels, paired=paired)
        if saved:
            model = cluster.together(lambda: read_config(checkpoint.folder_of(out, saved.step)))
        model = replace(model, dropout=settings.dropout)
        layout = choose_layout(settings, self.file, model, cluster, "linear")
        settings, warmup = settings.model_copy(update=layout.settings), settings.warmup or 0
        rate = cluster.together(
            lambda: learning_rate(layout.schedule, settings.lr, warmup, settings.steps)
        )
        task = FinetuneTask(settings, train, dev, model, source.tokenizer, layout.slicing)
        steps = range(saved.step + 1 if saved else 1, settings.steps + 1)
        loads = stack.enter_context(prefetch(task.load, steps, settings.loader_workers))

        plan = TrainingPlan(
            frozenset(), settings.freeze_embeddings, settings.activation_checkpointing
        )
        engine = layout.engine(model, plan, settings.verbose)
        stack.callback(engine.close)
        cluster.say("\n".join(layout.description))
        if saved:
            cluster.say(f"resuming from step {saved.step}")
        else:
            start = partial(first_weights, engine.model, settings.seed, source, source.tokenizer)
            engine.write(WEIGHT, cluster.together(start))
        cluster.by_leader(lambda: _begin(out, Terms(self._terms(settings, train, dev)), not saved))
        record = settings.model_dump(mode="json") | layout.record
        run = Run(settings, record, {}, model, source.tokenizer, engine)
        run.begin(saved, {})
        return Loop(run, task, loads, rate, self.clock, layout.meter(), save_at_end=False)


def _begin(out: Path, terms: Terms, afresh: bool) -> None:
    if afresh:  # a first attempt may have come as far as an epoch's end
        files.remove(out / BEST)
        files.remove(out / PREDICTIONS)
    with files.atomic_output(out / TERMS) as draft:
        draft.write_text(files.dump_record(terms, FORMAT), encoding="utf-8")
