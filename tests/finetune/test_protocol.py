"""Each setting, judged by the examples that its batches really hold."""

import json
import shlex
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.corpora import write
from tests.labelled import nli_rows, squad, tsv, write_xnli
from unicoder import UserError
from unicoder.model.config import ModelConfig
from unicoder.trainer.cli.arguments import parse_command
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.finetune import experiment
from unicoder.trainer.finetune.training import Training, steps_per_epoch
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.tasks.classify import stratified

MODEL = ModelConfig(
    1001,
    ("en", "fr", "ru", "zh"),
    "xlm",
    1,
    8,
    1,
    labels=("entailment", "neutral", "contradiction"),
)


def plan(folder, task="xnli", languages=False, **flags):
    config = SimpleNamespace(languages=MODEL.languages[:3], language_embeddings=languages)
    settings = FinetuneSettings(model="m", data=folder, batch_size=7, **flags)
    return experiment.protocol_of(task, settings, SimpleNamespace(config=config), print)


def planned_models(protocol):
    """Returns each model's job, with its `trials`."""
    source = SimpleNamespace(tokenizer=SimpleNamespace(encode=list))
    models = experiment.planned_models(protocol, source, None)
    return [SimpleNamespace(**vars(model.job), trials=model.trials) for model in models]


def origins(items):
    return Counter(" ".join(item.first.split()[:2]) for item in items)


@pytest.fixture
def xnli(tmp_path):
    return write_xnli(tmp_path)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("test", {"fr": (["en"], "test fr"), "ru": (["en"], "test ru")}),
        ("translate-train", {"fr": (["fr"], "test fr"), "ru": (["ru"], "test ru")}),
        ("translate-test", {"fr": (["en"], "test-into-en fr"), "ru": (["en"], "test-into-en ru")}),
        ("multilingual", {name: (["en", "fr", "ru"], f"test {name}") for name in ("fr", "ru")}),
    ],
)
def test_each_setting_trains_and_tests_on_what_the_paper_says(xnli, dataset, setting, expected):
    protocol, seen = plan(xnli, setting=setting, target="fr,ru"), []
    for job in planned_models(protocol):
        drawn = Counter()
        for rank in range(2):
            task = Training(
                job.settings,
                job.kind,
                job.train,
                job.dev,
                MODEL,
                dataset.tokenizer,
                Slicing(rank, 2, 3),
            )
            for step in range(1, steps_per_epoch(job.train, 7) + 1):
                for batch in task.load(step).batches:
                    sequences = batch.tokens.split(batch.packing.lengths)
                    for ids, row, label in zip(
                        sequences, batch.pairs.rows, batch.pairs.labels, strict=False
                    ):
                        language = MODEL.languages[batch.languages[row]]
                        drawn[language, dataset.tokenizer.decode(ids), MODEL.labels[label]] += 1
        for trial in job.trials:
            trained_on, tested_on = expected[trial.column]
            assert drawn == {
                (language, f"<s> {first} </s> </s> {second} </s>", label): 1
                for language in trained_on
                for first, second, label in nli_rows(f"train {language}", 90)
            }
            assert [origins(items) for items in job.dev.values()] == [
                {f"dev {language}": 12} for language in trained_on
            ]
            assert [item[:3] for item in protocol.test(trial.tested_on)] == nli_rows(tested_on, 12)
            assert trial.tested_on.language == (
                "en" if setting == "translate-test" else trial.column
            )
            seen.append(trial.column)
    assert seen == ["fr", "ru"]


def test_settings_that_share_a_model_train_it_once(xnli):
    protocol = plan(xnli, setting="all", target="fr,ru", language_counts="1,2,3", seeds=2)
    jobs = planned_models(protocol)
    assert ["+".join(job.train) for job in jobs] == ["en", "fr", "ru", "en+fr+ru", "en+fr"] * 2
    assert {t.row for t in jobs[0].trials} == {"test", "translate-test", "multilingual-1"}
    assert len({job.settings.out for job in jobs}) == 10


def test_without_dev_data_a_premise_and_its_translations_stay_on_one_side(tmp_path):
    folder = write_xnli(tmp_path, dev=False)
    # A translator need not give one premise the same words twice.
    rows = [
        (f"{a} {number}", b, label) for number, (a, b, label) in enumerate(nli_rows("train ru", 90))
    ]
    write(folder, {"multinli/multinli.train.ru.tsv": tsv("premise hypo label", rows)})
    (job,) = planned_models(plan(folder, setting="multilingual"))
    train, dev = (
        {item.first.split()[3] for items in sets.values() for item in items}
        for sets in (job.train, job.dev)
    )
    assert (len(train), len(dev), train & dev) == (27, 3, set())
    assert [len(items) for items in job.dev.values()] == [9, 9, 9]


def test_limits_take_the_same_examples_in_every_language(xnli):
    protocol = plan(xnli, setting="multilingual,translate-test", max_train=10, max_eval=5)
    job = planned_models(protocol)[-1]
    tests = [protocol.test(trial.tested_on) for trial in protocol.trials]
    for sets, size in ((job.train.values(), 10), (job.dev.values(), 5), (tests, 5)):
        (rows,) = {tuple(item.row for item in items) for items in sets}
        assert len(rows) == size


def test_the_source_is_scored_too_and_only_xnli_averages_it(xnli):
    assert plan(xnli).averaged == plan(xnli, "classify").columns == ["en", "fr", "ru", "zh"]
    assert plan(xnli, "classify").averaged == ["fr", "ru", "zh"]
    assert plan(xnli, languages=True).columns == ["en", "fr", "ru"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"source": "en,FR", "target": "fr"}, "fr is both a source and a target"),
        ({"source": "zh"}, "training data only in en, fr, ru"),
        ({"target": "de"}, "no test data in de"),
        ({"target": "zh", "languages": True}, "none for zh"),
        ({"language_counts": "4"}, "choose 1 to 3"),
    ],
)
def test_what_cannot_be_run_is_refused(xnli, flags, message):
    with pytest.raises(UserError, match=message):
        planned_models(plan(xnli, **flags))


def test_missing_translations_come_with_commands_whose_output_is_then_found(xnli):
    (xnli / "xnli/xnli.test.en.tsv").unlink()
    with pytest.raises(UserError) as refusal:
        planned_models(plan(xnli, setting="all", target="zh"))
    commands = [
        parse_command(shlex.split(line)[1:], None) for line in str(refusal.value).splitlines()[1:-1]
    ]
    assert [(Path(c.file).name, c.source, c.target) for c in commands] == [
        ("multinli.train.en.tsv", "en", "zh"),
        ("xnli.test.tsv", "zh", "en"),
    ]
    for command, count in zip(commands, (90, 12), strict=True):
        write(
            xnli, {Path(command.out).name: tsv("premise hypo label", nli_rows("made now", count))}
        )
    protocol = plan(xnli, setting="all", target="zh")
    assert origins(protocol.test(protocol.trials[1].tested_on)) == {"made now": 12}


def test_a_translated_test_must_be_whole(xnli):
    (xnli / "xnli/xnli.test.en.tsv").unlink()
    write(xnli, {"test.zh-to-en.tsv": tsv("premise hypo label", nli_rows("made now", 9))})
    protocol = plan(xnli, setting="translate-test", target="zh")
    with pytest.raises(UserError, match="lacks 3 of the 12"):
        protocol.test(protocol.trials[0].tested_on)


def test_one_file_is_divided_three_ways(tmp_path):
    write(tmp_path, {"mine.csv": ["text,label", *(f"text {n},{n // 50}" for n in range(100))]})
    protocol = plan(tmp_path / "mine.csv", "classify")
    (job,) = planned_models(protocol)
    parts = job.train["en"], job.dev["en"], protocol.test(job.trials[0].tested_on)
    assert list(map(len, parts)) == [80, 10, 10]
    assert len({item.first for part in parts for item in part}) == 100
    assert all({item.label for item in part} == {"0", "1"} for part in parts)


def test_questions_that_are_tested_on_do_not_choose_the_epoch(tmp_path):
    passages = {f"Ann is here {n} times. Bob is out.": ["Ann"] for n in range(4)}
    tested = dict(list(passages.items())[:1])
    trained = {f"Ann was there {n} times. Bob is in.": ["Ann"] for n in range(4)}
    files = {"train-v1.1.json": squad(trained, "t"), "dev-v1.1.json": squad(passages)}
    (job,) = planned_models(plan(write(tmp_path, files | {"xquad.fr.json": squad(tested)}), "xqa"))
    assert sorted(item.id for item in job.dev["en"]) == [f"q{n}-0:{k}" for n in "123" for k in "01"]


def rows(tag, numbers, header="text,label"):
    return [header, *(f"{tag} {number},{number * number % 7 % 2}" for number in numbers)]


def test_a_translation_never_becomes_a_source_by_default(tmp_path):
    files = {
        name: rows(name, range(30))
        for name in ("train.de.csv", "test.fr.csv", "train.de-to-fr.csv")
    }
    assert plan(write(tmp_path, files), "classify").sources == ("de",)
    (tmp_path / "train.de-to-fr.csv").rename(tmp_path / "train.fr.csv")
    with pytest.raises(UserError, match="--source"):
        planned_models(plan(tmp_path, "classify"))


def test_a_text_repeated_in_two_files_stays_on_one_side(tmp_path):
    files = {"train.jan.csv": rows("a", range(200)), "train.feb.csv": rows("a", range(50, 250))}
    protocol = plan(write(tmp_path, files | {"holdout.csv": rows("b", range(9))}), "classify")
    (job,) = planned_models(protocol)
    parts = job.train["en"], job.dev["en"], protocol.test(job.trials[0].tested_on)
    assert sum(len({item.first for item in part}) for part in parts) == 250


def test_a_repeated_id_does_not_part_a_translation_from_its_original(tmp_path):
    files = {
        f"train.{lang}.csv": [
            "id,text,label",
            *(f"x{max(1, n)},{lang} {n},{n % 2}" for n in range(99)),
        ]
        for lang in ("en", "fr")
    }
    (job,) = planned_models(plan(write(tmp_path, files), "classify", setting="multilingual"))
    assert [item.row for item in job.train["en"]] == [item.row for item in job.train["fr"]]


def test_a_setting_added_later_leaves_the_first_model_where_it_is(xnli):
    terms = {"--seed": 1, "training set": {"en": "", "fr": "", "ru": ""}}
    write(xnli, {"run/training.json": [json.dumps({"format": 1, "terms": terms})]})
    jobs = planned_models(plan(xnli, setting="test,multilingual", out=xnli / "run"))
    assert [job.settings.out.name for job in jobs] == ["en.seed-1", "run"]


def test_a_targets_dev_data_is_its_test_and_then_chooses_nothing(tmp_path):
    files = {
        f"{name}.json": squad(
            {
                f"Ann is {name[:3]} {name[-2:]} {n} times. Bob is {name[:3]} {n} too.": ["Ann"]
                for n in range(20)
            },
            name[:3],
        )
        for name in ("train.en", "train.de", "dev.de")
    }
    protocol = plan(write(tmp_path, files), "xqa", setting="translate-train")
    (job,) = planned_models(protocol)
    assert {item.id[:3] for item in protocol.test(job.trials[0].tested_on)} == {"dev"}
    assert {item.id[:3] for item in job.dev["de"]} == {"tra"}


def test_translate_test_cannot_use_examples_set_aside_from_training(tmp_path):
    files = {f"train.{language}.csv": rows(language, range(30)) for language in ("en", "fr")}
    with pytest.raises(UserError, match="needs files of test data"):
        planned_models(plan(write(tmp_path, files), "classify", setting="all"))


def test_data_in_a_language_that_the_model_lacks_names_both(tmp_path):
    rows = tsv("text label", [("a", "x"), ("b", "y")])
    with pytest.raises(UserError, match="none for yo: the model's languages are en, fr, ru"):
        planned_models(plan(write(tmp_path, {"yor/train.tsv": rows}), "classify", languages=True))


def test_flags_may_spell_a_language_in_any_way(xnli):
    protocol = plan(xnli, source="English", target="fra,rus_Cyrl")
    assert (protocol.sources, protocol.columns) == (("en",), ["fr", "ru"])


def test_translated_questions_are_matched_by_their_ids(tmp_path):
    def questions(animal, prefix):
        return squad({f"{prefix} {at} {animal}.": [animal] for at in range(40)}, prefix)

    files = {"train.en.json": questions("cat", "a"), "train.fr.json": questions("chat", "a")}
    files |= {"test.fr.json": questions("chat", "b"), "test.fr-to-en.json": questions("cat", "b")}
    protocol = plan(write(tmp_path, files), "qa", setting="all", target="fr")
    train, dev, _ = protocol.splits.train_and_dev(["en", "fr"])
    assert {item.id for item in dev["en"]}.isdisjoint(item.id for item in train["fr"])
    assert [len(protocol.test(trial.tested_on)) for trial in protocol.trials] == [40] * 4


def test_a_dev_question_is_not_dropped_for_sharing_a_mere_number(tmp_path):
    def questions(animal):
        content = squad({f"{animal} {at}.": [animal] for at in range(10, 20)}, "")
        return content.replace(b'-0"', b'0"')

    files = {"train.json": "cat", "dev.json": "dog", "test.json": "fox"}
    protocol = plan(write(tmp_path, {name: questions(x) for name, x in files.items()}), "qa")
    assert len(protocol.splits.train_and_dev(["en"])[1]["en"]) == 10


@given(st.lists(st.integers(1, 60), min_size=1, max_size=5), st.integers(0, 9))
def test_any_stretch_of_a_pass_has_its_share_of_each_class(counts, seed):
    kinds = np.repeat(np.arange(len(counts)), counts)
    shuffled = np.random.default_rng(seed).permutation(len(kinds))
    order = stratified(shuffled, kinds)
    for kind, count in enumerate(counts):
        assert list(order[kinds[order] == kind]) == list(shuffled[kinds[shuffled] == kind])
        due = np.arange(1, len(kinds) + 1) * count / len(kinds)
        assert abs((kinds[order] == kind).cumsum() - due).max() <= 1 + len(counts) * count / len(
            kinds
        )


def test_batches_have_even_classes_unless_that_is_turned_off(xnli, dataset):
    def unevenness(**flags):
        (job,) = planned_models(plan(xnli, **flags))
        slicing = Slicing(0, 1, 7)
        task = Training(
            job.settings, job.kind, job.train, job.dev, MODEL, dataset.tokenizer, slicing
        )
        shares = Counter(item.label for item in job.train["en"])
        counts = [Counter(item.label for _, item in task.drawn(step)) for step in (1, 2, 3)]
        return max(
            abs(each[x] - 7 * n / shares.total()) for each in counts for x, n in shares.items()
        )

    assert unevenness() < 1.2 < unevenness(even_batches=False)
