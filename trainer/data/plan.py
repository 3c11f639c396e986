"""The step plan: a step's global batch is a function of the seed, the step and the data alone.

    place in the run → objective → language, or pair of languages → example → its own random numbers

Ranks, workers and micro-batches only decide who computes which slice of it.
"""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from unicoder.errors import UserError
from unicoder.trainer.base.languages import matching
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.example import STREAM_LENGTH, Example
from unicoder.trainer.data.manifest import Group
from unicoder.trainer.data.masking import RARITY, Masker
from unicoder.trainer.data.objective import Draw, Objective
from unicoder.trainer.data.order import Mixture, PhasedMixture, Stream, capped
from unicoder.trainer.data.rank_assignment import FEW_RANKS, RankAssigner, mean_length
from unicoder.trainer.settings.phases import phases

SET_SIZE = 32
SHORT_ENOUGH = 32  # tokens in a pair, under which `shortest_of` has no preference
MOST_VALIDATION_GROUPS = 128  # of each kind of text


class ExampleId(NamedTuple):
    """The address of one example, from which any process can build it."""

    objective: int  # an index into the plan's objectives
    group: int  # an index into that objective's groups
    place: int  # in that group's stream


class ShardOffsets(NamedTuple):
    """Where a rank's examples lie among a step's sets, when each set is sharded over ranks."""

    first: int  # the number of examples before this rank's
    sets: int
    size: int  # of a set


class BatchIds(NamedTuple):
    """The examples of a step, or one rank's share of them."""

    singles: list[ExampleId]
    sets: list[list[ExampleId]]  # whole sets; or, with `shard_offsets`, one run cut from them
    shard_offsets: ShardOffsets | None = None

    @property
    def size(self) -> int:
        return len(self.singles) + sum(map(len, self.sets))


def share_of(total: int, rank: int, ranks: int) -> range:
    """Returns a rank's places among `total`."""
    return range(total * rank // ranks, total * (rank + 1) // ranks)


def language_mixture(
    groups: Sequence[Group],
    alpha: float,
    shares: Mapping[str, float] | None = None,
    limits: Mapping[str, float] | None = None,
) -> Mixture:
    """Mixes the groups in proportion to their numbers of sentences, to the power `alpha`.

    `limits` caps, for each kind of text, how many times its natural share a group may get. The
    result is then multiplied by the entry in `shares` of each of the group's languages.
    """

    def share(group: Group) -> float:
        given = (shares or {}).items()
        return math.prod(value for name, value in given if matching(name, group.languages))

    weights = [group.sentences**alpha for group in groups]
    if most := (limits or {}).get(groups[0].kind):
        weights = capped(weights, [group.sentences for group in groups], most)
    return Mixture([weight * share(group) for weight, group in zip(weights, groups, strict=True)])


def validation_groups(groups: Sequence[Group]) -> list[int]:
    """Returns the indices of the groups to evaluate on, preferring those that add a language.

    100 languages may have thousands of pairs, which would take longer than the training.
    """
    seen, adding, others = set[str](), list[int](), list[int]()
    for index in sorted(range(len(groups)), key=lambda index: -groups[index].sentences):
        (others if seen.issuperset(groups[index].languages) else adding).append(index)
        seen.update(groups[index].languages)
    return sorted([*adding, *others][:MOST_VALIDATION_GROUPS])


class ExampleStreams:
    """Every example that some objectives can make of one split of the data."""

    def __init__(
        self,
        dataset: Dataset,
        objectives: Mapping[str, Objective],
        languages: Sequence[str],
        seed: int,
        split: str = "train",
        length: int = STREAM_LENGTH,
        shortest_of: int = 1,
        rarity: float = RARITY,
        restarts: bool = True,
    ) -> None:
        self._length, self.shortest_of, self._restarts = length, shortest_of, restarts
        # By objective: a function that adds what the shards lack, such as a teacher's vector.
        self.additions: dict[str, Callable[[Example, Group], Example]] = {}
        self.objectives, self.table, self._seed = list(objectives), list(objectives.values()), seed
        self.collators = list(dict.fromkeys(c for each in self.table for c in each.collators))
        self.language_ids = {language: number for number, language in enumerate(languages)}
        # The model may spell a language otherwise than the data does.
        self._in_model = {
            tag: matching(tag, languages) or tag for tag in dataset.manifest.languages
        }
        self.masker = Masker(dataset.token_counts(), dataset.tokenizer.specials, rarity)
        self.groups = [objective.groups(dataset.manifest, split) for objective in self.table]
        self.streams = [
            [self._stream(dataset, name, objective, group, split) for group in groups]
            for (name, objective), groups in zip(objectives.items(), self.groups, strict=True)
        ]

    def _stream(
        self, dataset: Dataset, name: str, objective: Objective, group: Group, split: str
    ) -> Stream:
        shards, seed = getattr(group, split), [*self._seed_of(name, group), 0]
        length = self._length if objective.streams else STREAM_LENGTH
        return Stream(dataset, shards, objective.unit, objective.repeats, seed, length)

    def _seed_of(self, objective: str, group: Group) -> list[int]:
        """Seeds by name, so that leaving out an objective or a language reorders no other."""
        return [self._seed, zlib.crc32(f"{objective} {group.name}".encode())]

    def __getitem__(self, example_id: ExampleId) -> Example:
        objective, group, _ = example_id
        add, example = self.additions.get(self.objectives[objective]), self.built(*example_id)
        return add(example, self.groups[objective][group]) if add else example

    def built(self, objective: int, group: int, place: int) -> Example:
        """Returns an example as its objective builds it, without any of the `additions`.

        A pair is the shortest of `shortest_of` consecutive ones in its stream.
        """
        if (count := self.shortest_of) == 1 or self.table[objective].kind != "parallel":
            return self._drawn(objective, group, place)
        places = range(count * place, count * (place + 1))
        drawn = (self._drawn(objective, group, each) for each in places)
        return min(drawn, key=lambda example: max(example.size, SHORT_ENOUGH))

    def _drawn(self, objective: int, group_index: int, place: int) -> Example:
        name, group = self.objectives[objective], self.groups[objective][group_index]
        block, number, draws = self.streams[objective][group_index].locate(place)
        rng = np.random.default_rng([*self._seed_of(name, group), 1, place])
        draw = Draw(block, number, self.languages_of(group), self.masker, rng, self._length, draws)
        example, first_group = self.table[objective].build(draw), objective * len(self.language_ids)
        return replace(example, objective=name, first_group=first_group, restarts=self._restarts)

    def languages_of(self, group: Group) -> list[int]:
        """Returns the model's id for the language of each side."""
        return [self.language_ids[self._in_model[tag]] for tag in group.languages]

    def unfiltered(self) -> "ExampleStreams":
        """Returns the same streams with every pair in them, whatever its length."""
        other = copy(self)
        other.shortest_of = 1
        return other

    def at_mask_rate(self, rate: float) -> "ExampleStreams":
        """Returns the same streams, with that share of their tokens chosen for masking."""
        other = copy(self)
        other.masker = copy(self.masker)
        other.masker.rate = rate
        return other

    def first(self, count: int, set_size: int = SET_SIZE) -> BatchIds:
        """Returns about `count` examples of each objective, equally from the validation groups."""
        ids = BatchIds([], [])
        for objective, streams in enumerate(self.streams):
            for group in (chosen := validation_groups(self.groups[objective])):
                wanted = min(len(streams[group]), -(-count // len(chosen)))
                if self.table[objective].in_sets:
                    turns = range(max(1, wanted // set_size))
                    ids.sets.extend(_set(objective, group, turn, set_size) for turn in turns)
                else:
                    ids.singles.extend(
                        ExampleId(objective, group, place) for place in range(wanted)
                    )
        return ids


def _set(objective: int, group: int, turn: int, size: int) -> list[ExampleId]:
    return [ExampleId(objective, group, turn * size + place) for place in range(size)]


class Plan:
    """Decides which examples make up each step's global batch.

    A pair counts as one sequence of the batch. The share of an objective that has sets is
    rounded to whole sets. `alpha` may have a value for each phase of a run of `steps`.
    """

    def __init__(
        self,
        examples: ExampleStreams,
        batch_size: int,
        alpha: float | Sequence[float] = 0,
        shares: Mapping[str, float] | None = None,
        alternate: bool = False,
        set_size: int = SET_SIZE,
        steps: int = 0,
        language_shares: Mapping[str, float] | None = None,
        limits: Mapping[str, float] | None = None,
    ) -> None:
        self.batch_size, self._alternate, self._set_size = batch_size, alternate, set_size
        self._sets = 0  # in a step
        weights = [(shares or {}).get(name, 1) for name in examples.objectives]
        self._in_turn = list(range(len(weights)))  # the objectives that `_objectives` mixes
        self._in_sets = next((at for at, o in enumerate(examples.table) if o.in_sets), -1)
        if self._in_sets >= 0:
            whole_steps = alternate or len(weights) == 1
            share = 1 if whole_steps else weights[self._in_sets] / sum(weights)
            self._sets = max(1, round(share * batch_size / set_size))
            left = batch_size - self._sets * set_size
            fits = left == 0 if whole_steps else left > 0
            if not fits:
                need = f"a multiple of {set_size}" if whole_steps else f"over {batch_size - left}"
                raise UserError(
                    f"--batch-size {batch_size} must be {need}, "
                    f"to hold contrastive's sets of --contrastive-pairs {set_size}"
                )
            self._alternate = whole_steps
            if not whole_steps:
                self._in_turn.remove(self._in_sets)
        self._objectives = Mixture([weights[objective] for objective in self._in_turn])
        self._languages = []  # for each objective, the order in which its groups are drawn
        for objective, groups in enumerate(examples.groups):
            mixtures = {}
            for step, value in phases(alpha, steps).items():
                first_turn = self._turns_before(objective, step)
                mixtures[first_turn] = language_mixture(groups, value, language_shares, limits)
            self._languages.append(PhasedMixture(mixtures))
        lengths = [[*map(mean_length, groups)] for groups in examples.groups]
        means = [fmean(own) for own in lengths]
        self._assigners = []
        for objective, own in enumerate(lengths):
            mean = means[objective] if alternate else fmean(means, weights)
            self._assigners.append(RankAssigner(self._languages[objective], own, mean, objective))

    @property
    def examples_in_sets(self) -> int:
        """The number of them in a step that has sets."""
        return self._sets * self._set_size

    def _turns_before(self, objective: int, step: int) -> int:
        """Counts the sequences, or the sets, that an objective has had before a step."""
        if self._alternate:
            each = self._sets if objective == self._in_sets else self.batch_size
            return each * int(self._objectives.turns_before(step - 1)[objective])
        if objective == self._in_sets:
            return (step - 1) * self._sets
        places = (step - 1) * (self.batch_size - self.examples_in_sets)
        return int(self._objectives.turns_before(places)[self._in_turn.index(objective)])

    def ids(self, step: int, rank: int = 0, ranks: int = 1, shard_sets: bool = False) -> BatchIds:
        """Returns a rank's share of a step's batch, and plans no other. Steps count from 1.

        With `shard_sets`, the ranks share the examples of the sets, and not whole sets.
        """
        if self._alternate:
            objective, turn = self._objectives[step - 1]
            if objective == self._in_sets:
                return self._sets_of(turn, rank, ranks, shard_sets)
            slots = share_of(self.batch_size, rank, ranks)
            turns = [(objective, turn * self.batch_size + slot) for slot in slots]
            return BatchIds(self._singles(step, turns, ranks), [])
        singles = self.batch_size - self.examples_in_sets
        slots = share_of(singles, rank, ranks)
        drawn = (self._objectives[(step - 1) * singles + slot] for slot in slots)
        turns = [(self._in_turn[source], turn) for source, turn in drawn]
        sets = self._sets_of(step - 1, rank, ranks, shard_sets)
        return sets._replace(singles=self._singles(step, turns, ranks))

    def places_drawn(self, objective: int, steps: int) -> list[int]:
        """Counts the examples that so many steps take from each group of an objective."""
        turns = self._turns_before(objective, steps + 1)
        each = self._set_size if objective == self._in_sets else 1
        return [each * int(count) for count in self._languages[objective].turns_before(turns)]

    def _singles(self, step: int, turns: list[tuple[int, int]], ranks: int) -> list[ExampleId]:
        """Finds a rank's examples. Each of `turns` is an objective, and its draws before this."""
        if ranks <= FEW_RANKS:
            return [ExampleId(index, *self._languages[index][turn]) for index, turn in turns]
        assigned = {}
        for objective, first in dict(reversed(turns)).items():
            whole = range(*(self._turns_before(objective, each) for each in (step, step + 1)))
            assigned[objective] = self._assigners[objective].assign(whole, first)
        return [ExampleId(objective, *next(assigned[objective])) for objective, _ in turns]

    def _sets_of(self, earlier_steps: int, rank: int, ranks: int, shard: bool) -> BatchIds:
        """Returns a rank's share of the sets of a step, after so many steps that had sets."""
        size, first = self._set_size, earlier_steps * self._sets
        objective, groups = self._in_sets, self._languages[self._in_sets]
        if not (shard and self._sets):
            own = range(first, first + self._sets)[rank::ranks]
            return BatchIds([], [_set(objective, *groups[number], size) for number in own])
        slots, run = share_of(self._sets * size, rank, ranks), []
        for slot in slots:
            group, earlier_sets = groups[first + slot // size]
            run.append(ExampleId(objective, group, earlier_sets * size + slot % size))
        return BatchIds([], [run], ShardOffsets(slots.start, self._sets, size))
