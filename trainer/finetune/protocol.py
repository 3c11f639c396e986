"""The paper's four settings: what each trains on, is chosen by, and is tested on.

    setting            trains on                             tests on
    test               the sources                           the targets
    translate-test     the sources                           the targets, translated into a source
    translate-train    a translation into one target         that target
    multilingual       the sources and their translations    the targets

The best epoch is chosen on dev data in the languages trained on, and on no other.
"""

import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.trainer.base.languages import matching, standard
from unicoder.trainer.finetune.splits import Splits, translates
from unicoder.trainer.formats.items import Item, originals
from unicoder.trainer.formats.labelled import TEXTS
from unicoder.trainer.formats.labelled_sets import Key, Labelled
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.tasks.task import Task


class Trial(NamedTuple):
    """One cell of the table."""

    row: str
    column: str
    trained_on: tuple[str, ...]
    tested_on: Key


@dataclass(frozen=True)
class Protocol:
    """The trials that the settings ask for, checked against the data and the model."""

    task: Task
    data: Labelled
    settings: FinetuneSettings
    model: ModelConfig
    say: Callable[[str], None]

    @cached_property
    def sources(self) -> tuple[str, ...]:
        trainable = self.data.languages("train")
        sources = tuple(self._tags(self.settings.source)) or self._usual_sources()
        for language in sources:
            if language not in trainable:
                raise UserError(
                    f"--source {language}: {self.data.folder} has training data only in "
                    f"{', '.join(trainable)}"
                )
        self.check_known(sources)
        return sources

    def _usual_sources(self) -> tuple[str, ...]:
        """Returns English and each language whose labels are its own, and not a translation.

        The paper's other settings take all else for translations, and so have one source.
        """
        data, settings = self.data, self.settings
        trainable = data.languages("train")
        original = [tag for tag in trainable if tag not in data.translations]
        english = matching("en", original)
        compares = settings.transfers != ["test"] or settings.language_counts
        if english and (compares or settings.began_before_0_3 or self.task.is_benchmark):
            return (english,)
        own: list[str] = []
        for language in sorted(original, key=lambda tag: tag != english):
            if not any(translates(self.task, data, language, other) for other in own):
                own.append(language)
        is_clear = english or len(original) == 1 or not data.languages("test")
        if not own or not (is_clear or (len(own) == len(original) and not compares)):
            raise UserError(
                f"{data.folder} has training data in {', '.join(trainable)}; "
                "say which is the original with --source"
            )
        if english and (left := [tag for tag in trainable if tag not in own]):
            self.say(
                f"not trained on, as it is a translation: the data in {', '.join(left)}; "
                "--setting multilingual uses it"
            )
        return tuple(own if english else original)

    @cached_property
    def splits(self) -> Splits:
        return Splits(self.task, self.data, self.sources, self.settings, self.say)

    @cached_property
    def columns(self) -> list[str]:
        """The table's columns: the targets and, unless those were chosen, the sources too."""
        targets = self.target_tags
        self.check_known(targets)
        holds_out = self.splits.holds_out_tests
        tested = self.data.languages("train") if holds_out else list(self.splits.test_keys)
        only_predicted = {key.language for key in self.data.unlabelled} - set(tested)
        chosen = [tag for tag in targets if tag not in only_predicted]
        if not chosen:
            chosen = sorted(self._known(tested), key=lambda name: name not in self.sources)
            self.check_known(chosen or tested)
        elif shared := [tag for tag in chosen if tag in self._tags(self.settings.source)]:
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
    def target_tags(self) -> list[str]:
        """The languages that the user has named as targets."""
        return self._tags(self.settings.target)

    @property
    def targets(self) -> list[str]:
        return [language for language in self.columns if language not in self.sources]

    @property
    def averaged(self) -> list[str]:
        return self.columns if self.task.averages_source else self.targets or self.columns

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

    @cached_property
    def unlabelled(self) -> dict[Key, list[Item]]:
        """The test data that has no labels, in the languages that the model can read."""
        known = self._known([key.language for key in self.data.unlabelled])
        return {key: items for key, items in self.data.unlabelled.items() if key.language in known}

    def test(self, key: Key) -> list[Item]:
        return self._translated_test(key) if key.translated_from else self.splits.test(key.language)

    def _tags(self, given: Iterable[str]) -> list[str]:
        """The user's languages, as the data spells them."""
        present = [key.language for key in (*self.data.sets, *self.data.unlabelled)]
        return list(dict.fromkeys(matching(tag, present) or standard(tag) for tag in given))

    def _unknown(self, languages: Iterable[str]) -> list[str]:
        """Returns those that a model with language embeddings has no row for."""
        model = self.model
        return [
            tag for tag in languages if model.language_embeddings and tag not in model.languages
        ]

    def _known(self, languages: list[str]) -> list[str]:
        """Leaves out, and says so, the languages that the model cannot read."""
        if unknown := self._unknown(languages):
            has = ", ".join(self.model.languages)
            self.say(f"skipping {', '.join(unknown)}: the model's languages are {has}")
        return [tag for tag in languages if tag not in unknown]

    def check_known(self, languages: Iterable[str]) -> None:
        if unknown := self._unknown(languages):
            raise UserError(
                f"{self.settings.model} has language embeddings, and none for {unknown[0]}: the "
                f"model's languages are {', '.join(self.model.languages)}. Choose among them with "
                "--source and --target, correct a file's language with --lang, or pre-train on "
                f"{unknown[0]} with --init-from"
            )

    @cached_property
    def _all_languages(self) -> tuple[str, ...]:
        chosen = self._tags(self.settings.train_langs) or self.targets
        if not (self.settings.train_langs or self.settings.target):
            present = [name for name in chosen if Key("train", name) in self.data.sets]
            if present and (absent := [name for name in chosen if name not in present]):
                self.say(f"multilingual: there is no translation into {', '.join(absent)}")
            chosen = present or chosen
        return tuple(dict.fromkeys([*self.sources, *chosen]))

    def _translated_test(self, key: Key) -> list[Item]:
        """The translations of exactly the examples that the other settings are tested on."""
        origin = key.translated_from or ""
        translated, whole = self.data.sets[key], self.data.sets[self.splits.test_keys[origin]]
        found = originals(translated, whole, not self.task.marks_text)
        pairs = zip(found or [], translated, strict=False)
        by_row = {source.row: item for source, item in pairs if source}
        wanted, file = self.splits.test(origin), self.data.files[key][0]
        lacking = sum(item.row not in by_row for item in wanted)
        if self.task.marks_text and 0 < lacking < len(wanted) / 2:
            self.say(f"{file} lacks {lacking:,} examples, whose labels did not carry over")
            wanted = [item for item in wanted if item.row in by_row]
        elif lacking:
            raise UserError(
                f"{file} lacks {lacking:,} of the {len(wanted):,} test examples in "
                f"{origin}, or their labels differ; make it again:"
                f"\n  {self._command(key)}"
            )
        if all(by_row[item.row].first == item.first for item in wanted):
            raise UserError(f"{file} still has the text in {origin}, untranslated")
        return [by_row[item.row] for item in wanted]

    def _check(self, trials: list[Trial]) -> None:
        trained = dict.fromkeys(language for trial in trials for language in trial.trained_on)
        self.check_known([*trained, *self.columns])
        if self.splits.holds_out_tests and any(trial.tested_on.translated_from for trial in trials):
            raise UserError("translate-test needs files of test data, such as test.fr.csv")
        needed = [Key("train", language) for language in trained]
        needed += [trial.tested_on for trial in trials if trial.tested_on.translated_from]
        if missing := [key for key in dict.fromkeys(needed) if key not in self.data.sets]:
            lacking = {key.translated_from or key.language for key in missing}
            ready = ",".join(language for language in self.targets if language not in lacking)
            raise UserError(
                f"{self.data.folder} lacks translations that --setting "
                f"{','.join(self.settings.setting)} needs. Make them:\n"
                + "".join(f"  {self._command(key)}\n" for key in missing)
                + "or choose another --setting"
                + (f", or --target {ready}" if ready else "")
            )

    def _command(self, key: Key) -> str:
        """The commands that make a missing translation, one for each file of the original."""
        source = key.translated_from or self.sources[0]
        original = self.splits.test_keys[source] if key.translated_from else Key("train", source)
        files, commands = self.data.files[original], []
        for number, file in enumerate(files):
            suffix, columns = self.data.to_translate[file]
            part = f".{number:05}" if len(files) > 1 else ""
            out = self.data.folder / f"{key.split}{part}.{source}-to-{key.language}"
            if not suffix:
                return f"translate the texts of {file}, and write them to a table such as {out}.tsv"
            words = ["unicoder", "translate", str(file), "--translator", "TRANSLATOR"]
            words += ["--source", source, "--target", key.language, "--out", f"{out}{suffix}"]
            if columns and (self.settings.columns or columns not in TEXTS):
                words += ["--columns", ",".join(columns)]
            if self.settings.tag_names:
                words += ["--tag-names", ",".join(self.settings.tag_names)]
            for name in ("encoding", "sheet", "separator", "header"):
                if (value := getattr(self.settings, name)) is not None:
                    words += [f"--{name}", str(value)]
            commands.append(shlex.join(words))
        return "\n  ".join(commands)
