"""With no flag, `finetune` uses all labels and all of each text, and reports an honest score."""

import json
import re

import numpy as np
import pytest

import unicoder
from tests.corpora import write
from tests.job import metrics
from tests.labelled import tsv, write_animals
from tests.training import write_config
from unicoder import UserError
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.settings.loading import load_settings

QUICK = {"precision": "fp32", "loader_workers": 0, "lr": 3e-3}


def rows(words, count, seed):
    """Each text ends in the word that gives its class, and the classes take turns."""
    rng = np.random.default_rng(seed)
    return [
        (f"{seed} {row} {'the ' * rng.integers(1, 9)}{words[row % 2]}", "AB"[row % 2])
        for row in range(count)
    ]


def trained_on(run):
    return json.loads((run / "report.json").read_text())["trained"][0]["train"]


@pytest.mark.parametrize("flags", [{}, {"target": "fr"}, {"source": "en"}])
def test_labels_in_every_language_are_used(encoders, tmp_path, flags):
    sets = {
        "train.en.tsv": rows(["cat", "dog"], 60, 1),
        "train.fr.tsv": rows(["chat", "chien"], 60, 2),
        "test.fr.tsv": rows(["chat", "chien"], 20, 3),
    }
    data = write(tmp_path / "data", {name: tsv("text label", own) for name, own in sets.items()})
    own = {"model": encoders["plain"], "data": data, "out": tmp_path / "run", "steps": 2}
    unicoder.finetune("classify", **own, **QUICK, **flags)
    assert list(trained_on(tmp_path / "run")) == (["en"] if "source" in flags else ["en", "fr"])


def test_sets_that_are_sorted_alike_are_not_taken_for_translations(encoders, tmp_path):
    def table(words, seed):
        own = sorted(rows(words, 60, seed), key=lambda row: row[1])
        return tsv("text label", [(text + " and" * 30 * (y == "A"), y) for text, y in own])

    sets = {"train.en.tsv": table(["cat", "dog"], 1), "train.fr.tsv": table(["chat", "chien"], 2)}
    own = {"data": write(tmp_path / "data", sets), "out": tmp_path / "run", "steps": 2}
    unicoder.finetune("classify", model=encoders["plain"], **own, **QUICK)
    assert list(trained_on(tmp_path / "run")) == ["en", "fr"]


def test_repeats_of_dev_and_test_examples_are_dropped_with_their_translations(encoders, tmp_path):
    data = write_animals(tmp_path / "data", overlapping=True)
    for name in ("dev.fr.tsv", "test.fr.tsv"):
        (data / name).unlink()
    (data / "test.en.tsv").write_text(
        (data / "test.en.tsv").read_text().replace("sleeps", "SLEEPS")
    )
    (data / "dev.en.tsv").write_text(
        re.sub(r"(?m)^(\d) ", r"11\1 ", (data / "dev.en.tsv").read_text())
    )
    own = {"model": encoders["plain"], "data": data, "out": tmp_path / "run", "steps": 2}
    results = unicoder.finetune(
        "classify", setting="multilingual", train_langs="fr", **own, **QUICK
    )
    assert trained_on(tmp_path / "run") == {"en": 96, "fr": 96}
    assert "48 example(s)" in results.table


def test_a_test_set_that_is_the_training_set_is_refused(encoders, tmp_path):
    table = tsv("text label", rows(["cat", "dog"], 60, 1))
    data = write(tmp_path / "data", {"train.en.tsv": table, "test.en.tsv": table})
    with pytest.raises(UserError, match="every training example in en is in the dev or test"):
        unicoder.finetune(
            "classify", model=encoders["plain"], data=data, out=tmp_path / "r", steps=2
        )


def test_the_best_epoch_is_chosen_by_the_measure_that_is_reported(encoders, tmp_path):
    def lines(numbers):
        names = ["Anna B-PER", "Lee I-PER"], ["Paris B-LOC"]
        return [line for n in numbers for line in (f"{n} O", "saw O", *names[n % 2], "there O", "")]

    held_out = lines(range(100, 120))
    files = {
        "train.en.conll": lines(range(60)),
        "dev.en.conll": held_out,
        "test.en.conll": held_out,
    }
    own = {"data": write(tmp_path / "data", files), "out": tmp_path / "run", "epochs": 3}
    results = unicoder.finetune("tag", model=encoders["plain"], **own, **QUICK)
    choice = json.loads((tmp_path / "run/model/choice.json").read_text())
    assert choice["dev_accuracy"] == pytest.approx(results["test"]["en"], abs=0.01)
    scores = [line["eval/score"] for line in metrics(tmp_path / "run") if "eval/score" in line]
    assert (choice["measure"], 100 * max(scores)) == ("entity F1", choice["dev_accuracy"])


@pytest.mark.parametrize("ranks", [4, 8, 16])
def test_the_batch_is_what_deepspeeds_arithmetic_gives(tmp_path, monkeypatch, ranks):
    for name, value in {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": ranks}.items():
        monkeypatch.setenv(name, str(value))
    sizes = {"train_micro_batch_size_per_gpu": 32, "gradient_accumulation_steps": 2}
    config = write_config(tmp_path / "ds.json", **sizes)
    settings, _ = load_settings(FinetuneSettings, {"model": "m", "data": "d"}, None, config)
    assert settings.batch_size == 64 * ranks


@pytest.mark.parametrize("windows", [3, pytest.param(12, marks=pytest.mark.full)])
def test_a_class_that_only_the_end_of_a_text_shows_is_learnt(encoders, tmp_path, windows):
    def table(numbers):
        endings = [(f"{n} {'the ' * 14 * (windows - 1)}", n % 2) for n in numbers]
        return tsv("text label", [(x + ("cat ", "dog ")[y] * 4, "AB"[y]) for x, y in endings])

    data = write(
        tmp_path / "data", {"train.tsv": table(range(64)), "test.tsv": table(range(70, 90))}
    )
    own = {"model": encoders["bytes"], "data": data, "out": tmp_path / "run", "batch_size": 8}
    assert (
        unicoder.finetune("classify", max_length=16, steps=120, **own, **QUICK)["test"]["en"] > 90
    )
