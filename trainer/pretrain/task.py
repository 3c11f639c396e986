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
from unicoder.trainer.data.plan import BatchIds, ExampleStreams, Plan, ShardOffsets
from unicoder.trainer.evaluation.retrieval import Pairs, held_out_pairs
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.objectives import bag_of_words, objectives_named
from unicoder.trainer.pretrain.baseline import unigram_losses
from unicoder.trainer.pretrain.best import keep_if_best
from unicoder.trainer.pretrain.budget import upsampling_limits
from unicoder.trainer.pretrain.teacher import Teacher
from unicoder.trainer.pretrain.validation import held_out_retrieval
from unicoder.trainer.runtime.engine import Engine
from unicoder.trainer.runtime.run import Run
from unicoder.trainer.settings.phases import phases, value_at
from unicoder.trainer.settings.pretrain import PretrainSettings

RETRIEVAL_PAIRS = 100  # of each pair of languages, for retrieval
HELD_OUT_SET = 64  # the most pairs in a held-out set, which is never sharded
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
        self._evaluates_at_once = evaluates_at_once
        self._objectives, self._languages, self._slicing = settings.objectives, languages, slicing
        objectives = objectives_named(settings.objectives)
        streams = partial(
            ExampleStreams,
            dataset,
            bag_of_words.added_to(objectives) if settings.gist else objectives,
            languages,
            length=settings.sequence_length,
            rarity=settings.mask_rarity,
            restarts=settings.restart_positions,
        )
        self._examples = streams(settings.seed, shortest_of=settings.shortest_of)
        self._held_out = streams(HELD_OUT_SEED, "held_out")
        self._held_out_ids = self._held_out.first(
            settings.eval_examples, min(settings.contrastive_pairs, HELD_OUT_SET)
        )
        self._dataset, self._pair_count = dataset, min(RETRIEVAL_PAIRS, settings.eval_examples)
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
        self._shard = slicing.must_shard(settings.contrastive_pairs, self._plan.examples_in_sets)
        self._mask_rates = phases(settings.mask_rate, settings.steps)
        self._loss_weights: Mapping[str, float] = settings.loss_weights
        self._keeps_best, self._baseline = settings.keep_best, dict[str, float]()

    def learn_from(self, teacher: Teacher, seed: int) -> None:
        """Tells the teacher which examples the run will draw, and takes its vectors for them."""
        ids = self._held_out_ids if self._eval_every else BatchIds([], [])
        held_out = Counter((each.objective, each.group) for each in chain(ids.singles, *ids.sets))
        for index, objective in enumerate(self._examples.table):
            if objective.teacher:
                counts = self._plan.places_drawn(index, self._steps)
                teacher.teach(self._examples, index, counts, seed)
                counts = [held_out[index, at] for at in range(len(self._held_out.groups[index]))]
                teacher.teach(self._held_out, index, counts, "held out")

    def load(self, step: int) -> LocalBatch:
        """Builds this rank's slice of a step. It runs in a worker process."""
        slicing = self._slicing
        ids = self._plan.ids(step, slicing.rank, slicing.ranks, self._shard)
        return load(self._examples_at(step), ids, slicing.micro_batches(self._plan.batch_size))

    def _examples_at(self, step: int) -> ExampleStreams:
        return self._examples.at_mask_rate(value_at(step, self._mask_rates))

    def sample(self, step: int, sequences: int, micro_batches: int) -> tuple[LocalBatch, float]:
        """Builds about that many sequences of a step, and says what share of its batch they are."""
        size, ids = self._plan.batch_size, self._plan.ids(step, shard_sets=self._shard)

        def some(entries: list[Any]) -> list[Any]:
            return entries[: -(-len(entries) * sequences // size)]

        part = BatchIds(some(ids.singles), some(ids.sets))
        if ids.shard_offsets:  # as if the pairs of each rank were a set
            pairs, slicing = some(ids.sets[0]), self._slicing
            offsets = ShardOffsets(slicing.rank * len(pairs), slicing.ranks, len(pairs))
            part = BatchIds(part.singles, [pairs], offsets)
        return load(self._examples_at(step), part, micro_batches), part.size / size

    def weights(self, targets: Tensor) -> Tensor:
        """Returns weights that make each objective's loss a mean over its targets on all ranks."""
        weights = torch.tensor([self._loss_weights.get(name, 1.0) for name in self._objectives])
        return (weights / targets.sum(1).clamp(min=1)).repeat_interleave(len(self._languages))

    def report(self, totals: Tensor, targets: Tensor) -> dict[str, float]:
        values = {"loss": 0.0}
        sums, counts = totals.view(*targets.shape, 2).sum(1).tolist(), targets.sum(1).tolist()
        for name, (loss, hits), count in zip(self._objectives, sums, counts, strict=True):
            if count:
                values["loss"] += self._loss_weights.get(name, 1) * loss / count
                values |= {f"loss/{name}": loss / count, f"accuracy/{name}": hits / count}
        return values

    def evaluates(self, step: int) -> bool:
        if not self._eval_every:
            return False
        is_first = step == 1 and self._evaluates_at_once
        return is_first or step == self._steps or step % self._eval_every == 0

    def evaluate(self, run: Run) -> dict[str, float]:
        engine = run.engine
        pairs = engine.cluster.together(lambda: self._retrieval_pairs)
        embedder = Embedder(engine.model, self._dataset.tokenizer, engine.encode)
        retrieval, pictures = held_out_retrieval(embedder, pairs)
        if pictures:
            run.show(pictures)
        values = self._held_out_losses(engine) | retrieval
        if self._keeps_best:
            keep_if_best(run, values)
        if not self._baseline:
            self._baseline = engine.cluster.by_leader_patiently(self._unigram_losses)
        return values | self._baseline

    def _unigram_losses(self) -> dict[str, float]:
        ids = self._held_out_ids.singles
        return unigram_losses(self._dataset, self._held_out, ids, self._languages)

    @cached_property
    def _retrieval_pairs(self) -> Pairs:
        return held_out_pairs(self._dataset, self._pair_count, validation_only=True)

    def _held_out_losses(self, engine: Engine) -> dict[str, float]:
        if not self._held_out_ids.size:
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
        ids, slicing = self._held_out_ids, self._slicing
        return load(self._held_out, slicing.part(ids), slicing.micro_batches(ids.size))
