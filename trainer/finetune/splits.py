"""Which examples are trained on, which choose the epoch, and which are tested on."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from unicoder.errors import UserError
from unicoder.trainer.formats.items import Item, originals, shuffled
from unicoder.trainer.formats.labelled_sets import Key, Labelled
from unicoder.trainer.formats.language_check import RELATED
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.tasks.task import Task

Sets = dict[str, list[Item]]  # by language
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 2500


def _originals(
    task: Task, data: Labelled, language: str, source: Sequence[Item]
) -> list[Item | None] | None:
    items = data.sets[Key("train", language)]
    # With no labels to compare, mere numbers do not show that one set translates another.
    is_related = language in data.translations or not items[0].id.isdecimal()
    return originals(items, source, not (task.marks_text and is_related))


def translates(task: Task, data: Labelled, language: str, source: str) -> bool:
    """Whether one language's training set is beyond doubt a translation of another's.

    Two sets that are sorted by label, or take the labels in turn, agree row for row by accident.
    So the texts' lengths must agree too, within each class, as those of translations do.
    """
    items = data.sets[Key("train", language)]
    found = _originals(task, data, language, data.sets[Key("train", source)]) or []
    pairs = [(a, b) for a, b in zip(items, found, strict=False) if b]
    if 2 * len(pairs) <= len(items):
        return False
    lengths = np.array([(len(a.first), len(b.first)) for a, b in pairs], float)
    labels = [item.label if task.one_class else "" for item, _ in pairs]
    classes = np.unique(labels, return_inverse=True)[1]
    x, y = (own - (np.bincount(classes, own) / np.bincount(classes))[classes] for own in lengths.T)
    return bool(x @ y > RELATED * np.sqrt((x @ x) * (y @ y)))


def _folded(item: Item) -> str:
    """Returns an example's text, without regard to letter case, spaces or Unicode form."""
    texts = (unicodedata.normalize("NFKC", text).casefold() for text in item[:2])
    return "\n".join("".join(text.split()) for text in texts)


@dataclass(frozen=True)
class Splits:
    """Divides the labelled sets, and sets examples aside where dev or test files are missing."""

    task: Task
    data: Labelled
    sources: tuple[str, ...]
    settings: FinetuneSettings
    say: Callable[[str], None]
    _originals: dict[tuple[str, int, str], Item] = field(default_factory=dict)  # of translations

    def train_and_dev(
        self, languages: Sequence[str], projected: Sets | None = None
    ) -> tuple[Sets, Sets, int]:
        """Also counts the training examples that are dropped, as they are dev or test examples."""
        dev = {
            language: items[: self.settings.max_eval]
            for language in languages
            if (items := self._dev(language))
        }
        held_out = self._held_out["test"] | (set() if dev else self._held_out["dev"])
        train = {
            language: [item for item in self._train[language] if item.group not in held_out]
            for language in languages
        }
        dev = dev or {language: self._held_out_from(language, "dev") for language in languages}
        if not all(train.values()) or not any(dev.values()):
            raise UserError(
                f"{', '.join(languages)} has too few examples to set some aside; add more, "
                "or give dev and test files"
            )
        for language, items in (projected or {}).items():
            train[language] = [*train.get(language, ()), *items]
        kept = train if self.settings.began_before_0_3 else self._without_repeats(train, dev)
        if dropped := sum(map(len, train.values())) - sum(map(len, kept.values())):
            self.say(f"not trained on: {dropped:,} example(s) that are in dev or test data too")
        if emptied := [language for language in kept if not kept[language]]:
            raise UserError(
                f"every training example in {emptied[0]} is in the dev or test data too; "
                "give other examples to test on, or no such files, and some are set aside"
            )
        limited = {language: items[: self.settings.max_train] for language, items in kept.items()}
        return limited, {language: items for language, items in dev.items() if items}, dropped

    def _without_repeats(self, train: Sets, dev: Sets) -> Sets:
        """Drops what is in the dev or test data of any language, and its translations."""
        tests = [self.data.sets[key] for key in self.test_keys.values()]
        tests += [self._held_out_from(language, "test") for language in self._train]
        held = {_folded(item) for items in (*tests, *dev.values()) for item in items}
        return {
            language: [
                item
                for item in items
                if _folded(item) not in held
                and _folded(self._originals.get((language, item.row, item.id), item)) not in held
            ]
            for language, items in train.items()
        }

    def test(self, language: str) -> list[Item]:
        if self.holds_out_tests:
            if not (held_out := self._held_out_from(language, "test")):
                raise UserError(f"{language} has too few examples to test on; give a test file")
            return held_out
        sample = shuffled(self.data.sets[self.test_keys[language]])[: self.settings.max_eval]
        return sorted(sample, key=lambda item: item.row)

    @cached_property
    def test_keys(self) -> dict[str, Key]:
        """Each language's test set. Where one in SQuAD's format has none, its dev set serves."""
        spare = set(self.data.languages("dev")) - set(self.sources)
        keys = {
            language: Key("dev", language) for language in spare if self.task.files.follows_squad
        }
        keys |= {language: Key("test", language) for language in self.data.languages("test")}
        return dict(sorted(keys.items()))

    @property
    def holds_out_tests(self) -> bool:
        """Whether a part of the training data must stand in for test data that has labels."""
        return not self.test_keys and (not self.task.is_benchmark or bool(self.data.unlabelled))

    @cached_property
    def _train(self) -> Sets:
        """The training sets, shuffled. A translation joins its original's group and split."""
        sets: Sets = {}
        unrelated: list[list[Item]] = []
        for language in dict.fromkeys([*self.sources, *self.data.languages("train")]):
            items = self.data.sets[Key("train", language)]
            matches = (_originals(self.task, self.data, language, other) for other in unrelated)
            found = next(filter(None, matches), None)
            pairs = zip(items, found or [], strict=False)
            self._originals.update({(language, a.row, a.id): b for a, b in pairs if b})
            own = f"{language} " if sets else ""
            items = [
                item._replace(group=original.group if original else own + item.group)
                for item, original in zip(items, found or [None] * len(items), strict=True)
            ]
            if not found:
                unrelated.append(items)
            if not found and language in self.data.translations:
                raise UserError(
                    f"the ids or labels of {self.data.files[Key('train', language)][0]} do not "
                    "match its original's; translate it again"
                )
            if not found and language not in self.sources:
                self.say(f"note: the training data in {language} does not translate a source's")
            sets[language] = shuffled(items)
        return sets

    @cached_property
    def _held_out(self) -> dict[str, set[str]]:
        """The groups that stand in for dev and test files: a tenth of each set, from its start."""
        held_out: dict[str, set[str]] = {"dev": set(), "test": set()}
        covered: set[str] = set()
        for items in self._train.values():
            groups = list(dict.fromkeys(item.group for item in items))
            if covered.isdisjoint(groups):  # not a translation of an earlier one
                most = min(self.settings.max_eval or MOST_HELD_OUT, MOST_HELD_OUT)
                wanted = min(HELD_OUT_SHARE * len(items), most)
                count = max(1, round(wanted * len(groups) / len(items)))
                held_out["dev"].update(groups[:count])
                if self.holds_out_tests:
                    held_out["test"].update(groups[count : 2 * count])
            covered.update(groups)
        return held_out

    def _held_out_from(self, language: str, split: str) -> list[Item]:
        items = [item for item in self._train[language] if item.group in self._held_out[split]]
        return items[: self.settings.max_eval]

    def _dev(self, language: str) -> list[Item]:
        """The dev set without any question that is tested on, as XQuAD is part of SQuAD's."""
        tests = [self.data.sets[key] for key in self.test_keys.values()]
        tested = {self.task.question_id(item) for items in tests for item in items} - {None}
        key = Key("dev", language)
        items = [] if key in self.test_keys.values() else self.data.sets.get(key, [])
        return shuffled(item for item in items if self.task.question_id(item) not in tested)
