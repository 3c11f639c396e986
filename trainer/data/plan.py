"""The step plan: a step's global batch is a function of the seed, the step and the data alone.

    place in the run → objective → language, or pair of languages → example → its own random numbers

Ranks, workers and micro-batches only decide who computes which slice of it.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.example import Example
from unicoder.trainer.data.manifest import Group
from unicoder.trainer.data.masking import Masker
from unicoder.trainer.data.order import Mixture, Stream
from unicoder.trainer.objectives import OBJECTIVES
from unicoder.trainer.objectives.draw import Draw


class Pick(NamedTuple):
    objective: int  # its place in the plan's objectives
    group: int  # its place among that objective's groups
    place: int  # in that group's stream


def language_mixture(groups: Sequence[Group], alpha: float) -> Mixture:
    return Mixture([group.sentences**alpha for group in groups])


class Examples:
    """Every example that some objectives can make of one split of the data."""

    def __init__(
        self,
        dataset: Dataset,
        objectives: Sequence[str],
        languages: Sequence[str],
        seed: int,
        split: str = "train",
    ) -> None:
        self.objectives, self._seed = list(objectives), seed
        self.language_ids = {language: number for number, language in enumerate(languages)}
        self._masker = Masker(dataset.token_counts(), dataset.tokenizer.specials)
        self.groups = [OBJECTIVES[name].groups(dataset.manifest, split) for name in objectives]
        self.streams = [
            [
                Stream(
                    dataset,
                    getattr(group, split),
                    OBJECTIVES[name].unit,
                    OBJECTIVES[name].repeats,
                    [*self._seed_of(name, group), 0],
                )
                for group in groups
            ]
            for name, groups in zip(objectives, self.groups, strict=True)
        ]

    def _seed_of(self, objective: str, group: Group) -> list[int]:
        """By name, so that leaving out an objective or a language does not reorder the others."""
        return [self._seed, zlib.crc32(f"{objective} {group.name}".encode())]

    def __getitem__(self, pick: Pick) -> Example:
        name, group = self.objectives[pick.objective], self.groups[pick.objective][pick.group]
        block, number = self.streams[pick.objective][pick.group][pick.place]
        languages = [self.language_ids[language] for language in group.languages]
        rng = np.random.default_rng([*self._seed_of(name, group), 1, pick.place])
        return OBJECTIVES[name].build(Draw(block, number, languages, self._masker, rng))

    def first(self, count: int) -> list[Pick]:
        """About `count` distinct examples of each objective, shared equally among its groups."""
        return [
            Pick(objective, group, place)
            for objective, streams in enumerate(self.streams)
            for group, stream in enumerate(streams)
            for place in range(min(len(stream), -(-count // len(streams))))
        ]


class Plan:
    def __init__(
        self,
        examples: Examples,
        batch_size: int,
        alpha: float = 0,
        shares: Mapping[str, float] | None = None,
        alternate: bool = False,
    ) -> None:
        self.batch_size, self._alternate = batch_size, alternate
        self._objectives = Mixture([(shares or {}).get(name, 1) for name in examples.objectives])
        self._languages = [language_mixture(groups, alpha) for groups in examples.groups]

    def picks(self, step: int, slots: range) -> list[Pick]:
        """The examples in some slots of a step's global batch. Steps count from 1."""
        picks = []
        for slot in slots:
            if self._alternate:
                objective, turn = self._objectives[step - 1]
                turn = turn * self.batch_size + slot
            else:
                objective, turn = self._objectives[(step - 1) * self.batch_size + slot]
            picks.append(Pick(objective, *self._languages[objective][turn]))
        return picks
