"""The paper's four settings: what each trains on, is chosen by, and is tested on.

    setting            trains on                             tests on
    test               the sources                           the targets
    translate-test     the sources                           the targets, translated into a source
    translate-train    a translation into one target         that target
    multilingual       the sources and their translations    the targets

The best epoch is chosen on dev data in the languages trained on, and on no other.
"""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from unicoder.errors import UserError
from unicoder.trainer.finetune.folder import Key, Labelled
from unicoder.trainer.finetune.items import Item, originals, shuffled
from unicoder.trainer.finetune.settings import FinetuneSettings, TaskName
from unicoder.trainer.languages import canonical

Sets = dict[str, list[Item]]  # by language
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 2500


class Trial(NamedTuple):
    """One cell of the table."""

    row: str
    column: str
    trained_on: tuple[str, ...]
    tested_on: Key


@dataclass(frozen=True)
class Protocol:
    task: TaskName
    data: Labelled
    settings: FinetuneSettings
    knows: Callable[[str], bool]  # whether the model can read a language
    say: Callable[[str], None]

    @cached_property
    def sources(self) -> tuple[str, ...]:
        trainable = self.data.languages("train")
        sources = tuple(dict.fromkeys(map(canonical, self.settings.source)))
        if not sources:
            original = [tag for tag in trainable if tag not in self.data.translations]
            sources = ("en",) if "en" in original else tuple(original)
            if not sources or (sources[1:] and self.data.languages("test")):
                raise UserError(
                    f"{self.data.folder} has training data in {', '.join(trainable)}; "
                    "say which is the original with --source"
                )
        for language in sources:
            if language not in trainable:
                raise UserError(
                    f"--source {language}: {self.data.folder} has training data only in "
                    f"{', '.join(trainable)}"
                )
        return sources

    @cached_property
    def columns(self) -> list[str]:
        """The targets; and, unless they were chosen, the sources' own test data beside them."""
        tested = self.data.languages("train") if self._carves_tests else list(self._test_keys)
        if not (chosen := list(dict.fromkeys(map(canonical, self.settings.target)))):
            for language in (language for language in tested if not self.knows(language)):
                self.say(f"skipping {language}: the model has no such language")
            chosen = sorted(filter(self.knows, tested), key=lambda name: name not in self.sources)
        elif shared := [language for language in chosen if language in self.sources]:
            raise UserError(
                f"{shared[0]} is both a source and a target, and the two must not intersect; "
                "leave --target out to score the source as well"
            )
        lacking = [language for language in chosen if language not in tested]
        if lacking or not chosen:
            which = f" in {', '.join(lacking)}" if lacking else ""
            raise UserError(
                f"{self.data.folder} has no test data{which}; expected a file such as test.fr.tsv"
            )
        return chosen

    @property
    def targets(self) -> list[str]:
        return [language for language in self.columns if language not in self.sources]

    @property
    def averaged(self) -> list[str]:
        """As in the paper, XNLI's average has the source in it, and XQA's has not."""
        return self.columns if self.task == "xnli" else self.targets or self.columns

    @cached_property
    def trials(self) -> list[Trial]:
        trials, settings = [], self.settings
        for row in settings.transfers:
            for column in self.columns:
                trained_on, tested_on = self.sources, Key("test", column)
                if row == "multilingual":
                    trained_on = self._all_languages
                elif row == "translate-train" and column in self.targets:
                    trained_on = (column,)
                elif row == "translate-test" and column in self.targets:
                    into = [Key("test", source, column) for source in self.sources]
                    tested_on = next((key for key in into if key in self.data.sets), into[0])
                trials.append(Trial(row, column, trained_on, tested_on))
        for count in sorted(set(settings.language_counts)):
            if not len(self.sources) <= count <= len(languages := self._all_languages):
                raise UserError(
                    f"--language-counts {count}: choose {len(self.sources)} to {len(languages)}, "
                    f"as the languages to train on are {', '.join(languages)}"
                )
            name = f"multilingual-{count}"
            trials += [Trial(name, c, languages[:count], Key("test", c)) for c in self.columns]
        self._check(trials)
        return trials

    def train_and_dev(self, languages: Sequence[str]) -> tuple[Sets, Sets]:
        dev = {
            language: items[: self.settings.max_eval]
            for language in languages
            if (items := self._dev(language))
        }
        carved = self._carved["test"] | (set() if dev else self._carved["dev"])
        train = {
            language: [item for item in self._train[language] if item.group not in carved]
            for language in languages
        }
        dev = dev or {language: self._carved_from(language, "dev") for language in languages}
        if not all(train.values()) or not any(dev.values()):
            raise UserError(
                f"{', '.join(languages)} has too few examples to set some aside; add more, "
                "or give dev and test files"
            )
        tested = {
            item[:2]
            for language in languages
            if language in self._test_keys
            for item in self.data.sets[self._test_keys[language]]
        }
        if shared := sum(item[:2] in tested for items in train.values() for item in items):
            self.say(f"warning: {shared:,} training example(s) are in the test data too")
        limited = {language: items[: self.settings.max_train] for language, items in train.items()}
        return limited, {language: items for language, items in dev.items() if items}

    def test(self, key: Key) -> list[Item]:
        if key.translated_from:
            return self._translated_test(key)
        if self._carves_tests:
            return self._carved_from(key.language, "test")
        sample = shuffled(self.data.sets[self._test_keys[key.language]])[: self.settings.max_eval]
        return sorted(sample, key=lambda item: item.row)

    @cached_property
    def _test_keys(self) -> dict[str, Key]:
        """Sets in SQuAD's format often publish no test split. For a target, dev serves."""
        spare = set(self.data.languages("dev")) - set(self.sources)
        keys = {language: Key("dev", language) for language in spare if self.task == "xqa"}
        keys |= {language: Key("test", language) for language in self.data.languages("test")}
        return dict(sorted(keys.items()))

    @property
    def _carves_tests(self) -> bool:
        return self.task == "classify" and not self._test_keys

    @cached_property
    def _all_languages(self) -> tuple[str, ...]:
        chosen = list(map(canonical, self.settings.train_langs)) or self.targets
        if not (self.settings.train_langs or self.settings.target):
            present = [name for name in chosen if Key("train", name) in self.data.sets]
            if present and (absent := [name for name in chosen if name not in present]):
                self.say(f"multilingual: there is no translation into {', '.join(absent)}")
            chosen = present or chosen
        return tuple(dict.fromkeys([*self.sources, *chosen]))

    @cached_property
    def _train(self) -> Sets:
        """Shuffled. A translation takes its original's group, and so falls on the same side."""
        sets: Sets = {}
        unrelated: list[list[Item]] = []
        for language in dict.fromkeys([*self.sources, *self.data.languages("train")]):
            items = self.data.sets[Key("train", language)]
            found = next(filter(None, (originals(items, other) for other in unrelated)), None)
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
            if not found and language not in self.sources and self.settings.transfers != ["test"]:
                self.say(f"note: the training data in {language} does not translate a source's")
            sets[language] = shuffled(items)
        return sets

    @cached_property
    def _carved(self) -> dict[str, set[str]]:
        """The groups that stand in for dev and test files: a tenth of each set, from its start."""
        carved: dict[str, set[str]] = {"dev": set(), "test": set()}
        covered: set[str] = set()
        for items in self._train.values():
            groups = list(dict.fromkeys(item.group for item in items))
            if covered.isdisjoint(groups):  # not a translation of an earlier one
                wanted = min(
                    HELD_OUT_SHARE * len(items),
                    self.settings.max_eval or MOST_HELD_OUT,
                    MOST_HELD_OUT,
                )
                count = max(1, round(wanted * len(groups) / len(items)))
                carved["dev"].update(groups[:count])
                if self._carves_tests:
                    carved["test"].update(groups[count : 2 * count])
            covered.update(groups)
        return carved

    def _carved_from(self, language: str, split: str) -> list[Item]:
        items = [item for item in self._train[language] if item.group in self._carved[split]]
        return items[: self.settings.max_eval]

    def _dev(self, language: str) -> list[Item]:
        """Less any question that is tested on: XQuAD is a translated part of SQuAD's dev set."""
        tests = (self.data.sets[key] for key in self._test_keys.values() if self.task == "xqa")
        tested = {item.id for items in tests for item in items if ":" in item.id}
        key = Key("dev", language)
        items = [] if key in self._test_keys.values() else self.data.sets.get(key, [])
        return shuffled(item for item in items if item.id not in tested)

    def _translated_test(self, key: Key) -> list[Item]:
        """The translations of exactly the examples that the other settings are tested on."""
        original = Key("test", key.translated_from or "")
        translated, whole = self.data.sets[key], self.data.sets[self._test_keys[original.language]]
        pairs = zip(originals(translated, whole) or [], translated, strict=False)
        by_row = {source.row: item for source, item in pairs if source}
        wanted, file = self.test(original), self.data.files[key][0]
        if lacking := sum(item.row not in by_row for item in wanted):
            raise UserError(
                f"{file} lacks {lacking:,} of the {len(wanted):,} test examples in "
                f"{original.language}, or their labels differ; make it again:"
                f"\n  {self._command(key)}"
            )
        if all(by_row[item.row].first == item.first for item in wanted):
            raise UserError(f"{file} still has the text in {original.language}, untranslated")
        return [by_row[item.row] for item in wanted]

    def _check(self, trials: list[Trial]) -> None:
        trained = dict.fromkeys(language for trial in trials for language in trial.trained_on)
        for language in [*trained, *self.columns]:
            if not self.knows(language):
                raise UserError(
                    f"{self.settings.model} has language embeddings, and none for {language}; "
                    "choose among its languages with --source and --target"
                )
        needed = [Key("train", language) for language in trained]
        needed += [trial.tested_on for trial in trials if trial.tested_on.translated_from]
        if missing := [key for key in dict.fromkeys(needed) if key not in self.data.sets]:
            lacking = {key.translated_from or key.language for key in missing}
            ready = ",".join(language for language in self.targets if language not in lacking)
            raise UserError(
                f"{self.data.folder} lacks translations that --setting "
                f"{','.join(self.settings.setting)} needs. Make them with a translation model:\n"
                + "".join(f"  {self._command(key)}\n" for key in missing)
                + "or choose another --setting" + f", or --target {ready}" * bool(ready)
            )  # fmt: skip

    def _command(self, key: Key) -> str:
        """One for each file of the original."""
        source = key.translated_from or self.sources[0]
        original = self._test_keys.get(source) if key.translated_from else None
        files, commands = self.data.files[original or Key("train", source)], []
        for number, file in enumerate(files):
            part = f".{number:05}" if len(files) > 1 else ""
            out = self.data.folder / f"{key.split}{part}.{source}-to-{key.language}.tsv"
            words = ["unicoder", "translate", str(file), "--translator", "TRANSLATOR"]
            words += ["--source", source, "--target", key.language, "--out", str(out)]
            if self.settings.columns:
                words += ["--columns", ",".join(self.settings.columns[:-1])]
            commands.append(shlex.join(words))
        return "\n  ".join(commands)
