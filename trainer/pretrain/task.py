"""Pre-training as a task for the loop: its batches, its loss weights, and what it reports."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.loader import LocalBatch, Slicing, load
from unicoder.trainer.data.plan import BatchIds, ExampleStreams, Plan, Seated, ShardOffsets
from unicoder.trainer.evaluation.retrieval import Pairs, held_out_pairs
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.objectives import objectives_named
from unicoder.trainer.pretrain.baseline import guessing_losses
from unicoder.trainer.pretrain.best import keep_if_best
from unicoder.trainer.pretrain.budget import upsampling_limits
from unicoder.trainer.pretrain.teacher import TAUGHT, Teacher
from unicoder.trainer.pretrain.validation import held_out_retrieval
from unicoder.trainer.runtime.engine import Engine
from unicoder.trainer.runtime.run import Run
from unicoder.trainer.settings.phases import phases, value_at
from unicoder.trainer.settings.pretrain import PretrainSettings

WATCHED_PAIRS = 100  # of each pair of languages, for retrieval
HELD_OUT_SET = 64  # the most pairs in a held-out set, which is never divided
HELD_OUT_SEED = 0  # the same masks for all runs of one --mask-rarity, so that they compare


class PretrainTask:
    """Gives the loop its pre-training batches. Step 1 is evaluated only if `evaluates_at_once`."""

    def __init__(
        self,
        dataset: Dataset,
        settings: PretrainSettings,
        languages: Sequence[str],
        slicing: Slicing,
        evaluates_at_once: bool = True,
    ) -> None:
        self._first = 1 if evaluates_at_once else 0
        self._objectives, self._languages, self._slicing = settings.objectives, languages, slicing
        objectives, length = objectives_named(settings.objectives), settings.sequence_length
        streams = partial(
            ExampleStreams,
            dataset,
            objectives,
            languages,
            length=length,
            rarity=settings.mask_rarity,
            restarts=settings.restart_positions,
        )
        self._examples = streams(settings.seed, shortest_of=settings.shortest_of)
        self._held_out = streams(HELD_OUT_SEED, "held_out")
        self._held_out_work = self._held_out.first(
            settings.eval_examples, min(settings.contrastive_pairs, HELD_OUT_SET)
        )
        self._dataset, self._watched = dataset, min(WATCHED_PAIRS, settings.eval_examples)
        self._steps, self._eval_every = settings.steps, settings.eval_every
        alternate = settings.schedule == "alternate"
        self._plan = Plan(
            self._examples,
            settings.batch_size,
            settings.alpha,
            settings.shares,
            alternate,
            settings.contrastive_pairs,
            settings.steps,
            settings.language_shares,
            upsampling_limits(settings, dataset.manifest),
        )
        self._divide = slicing.divides(settings.contrastive_pairs, self._plan.contrasted)
        self._load = partial(load, gist=settings.gist)
        self._mask_rates = phases(settings.mask_rate, settings.steps)
        self._loss_weights: Mapping[str, float] = settings.loss_weights
        self._keeps_best, self._baseline = settings.keep_best, dict[str, float]()

    def learn_from(self, teacher: Teacher, seed: int) -> None:
        """Tells the teacher which examples the run will draw, and takes its vectors for them."""
        picks, sets = self._held_out_work if self._eval_every else ([], [])
        held_out = Counter(pick[:2] for pick in chain(picks, *sets))
        for objective, name in enumerate(self._objectives):
            if name not in TAUGHT:
                continue
            drawn = self._plan.places_drawn(objective, self._steps)
            teacher.will_need(self._examples, objective, drawn, seed)
            groups = range(len(self._held_out.groups[objective]))
            drawn = [held_out[objective, group] for group in groups]
            teacher.will_need(self._held_out, objective, drawn, "held out")
            add = teacher.add_vector_to_own_side if name == "distill-long" else teacher.add_vector
            for streams in (self._examples, self._held_out):
                streams.additions[name] = add

    def load(self, step: int) -> LocalBatch:
        """Builds this rank's slice of a step. It runs in a worker process."""
        slicing = self._slicing
        work = self._plan.ids(step, slicing.rank, slicing.ranks, self._divide)
        return self._load(self._at(step), work, slicing.micro_batches(self._plan.batch_size))

    def _at(self, step: int) -> ExampleStreams:
        return self._examples.at_mask_rate(value_at(step, self._mask_rates))

    def sample(self, step: int, sequences: int, micro_batches: int) -> tuple[LocalBatch, float]:
        """Builds about that many sequences of a step, and says what share of its batch they are."""
        size, work = self._plan.batch_size, self._plan.ids(step, divide=self._divide)

        def some(entries: list[Any]) -> list[Any]:
            return entries[: -(-len(entries) * sequences // size)]

        part = BatchIds(some(work.singles), some(work.sets))
        if work.seats:  # as if the pairs of each rank were a set
            pairs, slicing = some(work.sets[0]), self._slicing
            seats = ShardOffsets(slicing.rank * len(pairs), slicing.ranks, len(pairs))
            part = BatchIds(part.singles, [Seated(pairs, seats)])
        share = (len(part.singles) + sum(map(len, part.sets))) / size
        return self._load(self._at(step), part, micro_batches), share

    def weights(self, targets: Tensor) -> Tensor:
        """Returns weights that make each objective's loss a mean over its targets on all ranks."""
        weights = torch.tensor([self._loss_weights.get(name, 1.0) for name in self._objectives])
        return (weights / targets.sum(1).clamp(min=1)).repeat_interleave(len(self._languages))

    def report(self, totals: Tensor, targets: Tensor) -> dict[str, float]:
        values = {"loss": 0.0}
        sums = totals.view(*targets.shape, 2).sum(1).tolist()
        for name, (loss, hits), count in zip(
            self._objectives, sums, targets.sum(1).tolist(), strict=True
        ):
            if count:
                values["loss"] += self._loss_weights.get(name, 1) * loss / count
                values |= {f"loss/{name}": loss / count, f"accuracy/{name}": hits / count}
        return values

    def evaluates(self, step: int) -> bool:
        return bool(self._eval_every) and (
            step in (self._first, self._steps) or not step % self._eval_every
        )

    def evaluate(self, run: Run) -> dict[str, float]:
        engine = run.engine
        pairs = engine.cluster.together(lambda: self._watched_pairs)
        retrieval, pictures = held_out_retrieval(
            Embedder(engine.model, self._dataset.tokenizer, engine.encode), pairs
        )
        if pictures:
            run.show(pictures)
        values = self._held_out_losses(engine) | retrieval
        if self._keeps_best:
            keep_if_best(run, values)
        if not self._baseline:
            self._baseline = engine.cluster.by_leader_patiently(self._guessing_losses)
        return values | self._baseline

    def _guessing_losses(self) -> dict[str, float]:
        picks = self._held_out_work.singles
        return guessing_losses(self._dataset, self._held_out, picks, self._languages)

    @cached_property
    def _watched_pairs(self) -> Pairs:
        return held_out_pairs(self._dataset, self._watched, validation_only=True)

    def _held_out_losses(self, engine: Engine) -> dict[str, float]:
        if not any(self._held_out_work):
            return {}
        cluster = engine.cluster
        held_out = cluster.together(lambda: self._held_out_load)
        totals = cluster.sum(engine.evaluate(held_out.batches, held_out.targets.numel()))
        targets = cluster.sum(held_out.targets)
        values = {f"eval/{key}": value for key, value in self.report(totals, targets).items()}
        losses = totals[:, 0].view_as(targets) / targets
        for objective, language in targets.nonzero().tolist():
            name = f"eval/{self._objectives[objective]}/{self._languages[language]}"
            values[name] = float(losses[objective, language])
        return values

    @cached_property
    def _held_out_load(self) -> LocalBatch:
        work = self._held_out_work
        size = len(work.singles) + sum(map(len, work.sets))
        slicing = self._slicing
        return self._load(self._held_out, slicing.part(work), slicing.micro_batches(size))
