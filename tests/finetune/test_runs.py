import html
import json
import os
import re
import signal
from functools import partial

import numpy as np
import pytest
import transformers
import yaml
from markdown_it import MarkdownIt

import unicoder
from tests.corpora import write
from tests.job import Job, metrics, weights
from tests.labelled import write_animals
from tests.training import ROOT, assert_same_training
from unicoder.trainer.finetune import predictions as predictions_module
from unicoder.trainer.finetune.report import ModelResult, Report, Score
from unicoder.trainer.finetune.training import Choice
from unicoder.trainer.inference import vectors
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.tasks.classify import Classify, windows
from unicoder.trainer.tasks.task import Encoding

pytestmark = pytest.mark.xdist_group("classifier")
RECIPE = "--epochs 5 --lr 2e-3 --batch-size 9 --precision fp32 --log-every 1 --loader-workers 1"


@pytest.fixture(scope="module")
def animals(tmp_path_factory):
    return write_animals(tmp_path_factory.mktemp("animals"))


@pytest.fixture(scope="module")
def start(animals, trained):
    def run(out, *flags, stage=1, **launch):
        config = "--deepspeed_config", ROOT / f"ds_configs/zero{stage}.json"
        words = ["classify", *config, "--model", trained.out, "--data", animals, *RECIPE.split()]
        return Job(out, [*words, *flags], command="finetune", **launch)

    return run


@pytest.fixture(scope="module")
def tuned(start, tmp_path_factory):
    return start(tmp_path_factory.mktemp("tuned") / "run", "--dropout", 0).finish()


def predictions(run, name="fr"):
    return list(map(json.loads, (run / f"predictions/{name}.jsonl").read_text().splitlines()))


def test_it_learns_and_reports_what_its_predictions_score(tuned, cli):
    results = json.loads((tuned.out / "results.json").read_text())
    hits = [line["predicted"] == line["label"] for line in predictions(tuned.out)]
    assert list(results["test"]) == ["en", "fr", "average"]
    assert results["test"]["en"] > 90
    assert results["test"]["average"] == pytest.approx(100 * sum(hits) / 24, abs=0.01)
    assert re.search(
        rf"\| test +\| +{results['test']['en']:.1f} ", (tuned.out / "results.md").read_text()
    )
    assert (tuned.out / "results.png").read_bytes().startswith(b"\x89PNG")
    assert list((tuned.out / "tensorboard").glob("events.*"))
    state = json.loads(cli("inspect", tuned.out, "--json")[1])
    assert (state["finished"], state["loss"]) == (True, {"labels": metrics(tuned.out)[-1]["loss"]})


def test_the_run_records_the_schedule_that_it_followed(tuned):
    record = yaml.safe_load((tuned.out / "config.yaml").read_text())
    assert (record["scheduler"], record["steps"], record["warmup"]) == ("linear", 70, 7)
    rates = [line["lr"] for line in metrics(tuned.out)]
    assert rates == pytest.approx(np.interp(range(1, 71), [0, 7, 71], [0, 2e-3, 0]))


@pytest.mark.full
@pytest.mark.parametrize(
    ("ranks", "stage", "flags"),
    [(3, 1, ["--micro-batch-size", 2]), (2, 2, ["--tensor-parallel", 2])],
)
def test_any_layout_trains_several_models_as_one_process_would(
    start, tuned, tmp_path, ranks, stage, flags
):
    job = start(
        tmp_path / "run",
        "--dropout",
        0,
        "--setting",
        "test,translate-train",
        *flags,
        ranks=ranks,
        stage=stage,
    ).finish()
    assert_same_training(job.out, tuned.out, tolerance=2e-3)
    assert [p["predicted"] for p in predictions(job.out)] == [
        p["predicted"] for p in predictions(tuned.out)
    ]
    assert json.loads((job.out / "results.json").read_text())["translate-train"]["fr"] > 90


def signal_at(step, number):
    from unicoder.trainer.runtime.loop import Loop

    original = Loop.step

    def interrupted(self, now, load):
        if now == step:
            os.kill(os.getpid(), number)
        return original(self, now, load)

    Loop.step = interrupted


@pytest.mark.full
def test_stopped_then_killed_it_ends_bit_for_bit_and_is_not_trained_twice(start, tmp_path):
    whole, out = start(tmp_path / "whole").finish().out, tmp_path / "run"
    assert start(out, first=partial(signal_at, 10, signal.SIGUSR1)).wait() == [75]
    assert start(out, first=partial(signal_at, 45, signal.SIGKILL)).wait() == [-9]
    assert "resuming from step 10" in start(out).finish().log
    assert weights(out) == weights(whole)
    assert [line["loss"] for line in metrics(out)] == [line["loss"] for line in metrics(whole)]

    again = start(out, "--setting", "test,multilingual").finish().log
    assert (again.count("running:"), again.count("testing on")) == (1, 2)
    changed = start(out, "--lr", 1e-3)
    assert (changed.wait(), "another --lr (0.002 → 0.001)" in changed.log) == ([2], True)


@pytest.mark.full
def test_the_best_epoch_is_chosen_by_dev_accuracy_alone(start, tmp_path):
    folder = write_animals(tmp_path / "data")
    wrong = (folder / "dev.en.tsv").read_text().replace("Cat", "X").replace("Dog", "Cat")
    (folder / "dev.en.tsv").write_text(wrong.replace("Bird", "Dog").replace("X", "Bird"))
    flags = "--epochs", 20, "--steps", 40, "--no-even-batches"  # so that it starts near chance
    out = start(tmp_path / "run", "--data", folder, *flags).finish().out
    dev = {line["step"]: line["eval/accuracy"] for line in metrics(out) if "eval/accuracy" in line}
    assert dev[40] < max(dev.values())
    assert Choice.read(out / "model").step == max(dev, key=dev.get)
    rows = [line.split("\t") for line in (folder / "dev.en.tsv").read_text().splitlines()[1:]]
    found = unicoder.load(out).predict([row[:2] for row in rows], "en")
    hits = sum(label == row[2] for (label, _), row in zip(found, rows, strict=True))
    assert hits / 24 == pytest.approx(max(dev.values()))


def test_a_pretrained_run_is_not_written_over(start, trained):
    before, job = weights(trained.out), start(trained.out)
    assert (job.wait(), "not fine-tuned" in job.log, weights(trained.out)) == ([2], True, before)


def test_a_collapse_is_flagged_and_seeds_give_a_spread():
    def model(seed, accuracy, predicted):
        scores = [
            Score("test", "fr", accuracy, predicted, {"a": 50, "b": 50}, ""),
            Score("test", "de", 98, {"a": 100}, {"a": 98, "b": 2}, ""),  # rightly one-sided
        ]
        return ModelResult(f"m{seed}", seed, {}, {}, Choice(1, 1, 0), scores)

    models = [model(1, 80, {"a": 60, "b": 40}), model(2, 50, {"a": 100})]
    report = Report("xqa", "", ["test"], ["fr", "de"], ["fr", "de"], models)
    assert report.results() == {"test": {"fr": 65, "de": 98, "average": 81.5}}
    assert [line.split(maxsplit=1)[1] for line in str(report).splitlines()[1:4]] == [
        "65.0 ± 21.2†",
        "98.0 ± 0.0",
        "81.5 ± 10.6†",
    ]
    assert "m2 (seed 2) collapsed" in str(report)


def test_the_markdown_names_its_measure_and_shows_labels_as_text(tmp_path):
    labels = ["~~x~~", "a|b", "$1$", "<b>", "*y*", "https://x.example"]
    measured = Classify(labels=labels).measure(labels, labels, "en")
    scores = [Score("test", "fr", 100, {}, {}, "", 0, measured.others)]
    trained = [ModelResult("m", 1, {}, {}, Choice(1, 1, 0), scores)]
    Report("classify", "", ["test"], ["fr"], ["fr"], trained).write(tmp_path)
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    shown = page.render((tmp_path / "results.md").read_text())
    assert "classify: accuracy, %" in shown
    assert all(f">{html.escape(label)}</td>" in shown for label in labels)


def test_predict_gives_a_line_for_each_row(cli, tuned, animals, tmp_path):
    kept = predictions(tuned.out)
    shown = cli("predict", "--model", tuned.out, animals / "test.fr.tsv", "--lang", "fr")[1]
    assert [line.split("\t")[0] for line in shown.splitlines()] == [p["predicted"] for p in kept]
    write(tmp_path, {"lines": ["", f"{kept[1]['text']}\t{kept[1]['text_pair']}"]})
    flags = "predict", "--model", tuned.out, tmp_path / "lines", "--json"
    lines = map(json.loads, cli(*flags, "--lang", "fr")[1].splitlines())
    assert [line["label"] for line in lines] == [None, kept[1]["predicted"]]
    assert "--lang" in cli(*flags)[2]
    rows = ["id,text,text_pair,language,x", "a,1 dort,cat,fr,-1e-5", ",,,,", "c,2 dort,dog,fr,a  b"]
    table = "predict", "--model", tuned.out, tmp_path / "rows.csv", "--out", tmp_path / "out.csv"
    write(tmp_path, {"rows.csv": rows})
    assert cli(*table)[0] == 0
    written = (tmp_path / "out.csv").read_text().splitlines()
    assert [line.rsplit(",", 2)[0] for line in written] == rows
    assert [line.endswith(",,") for line in written[1:]] == [False, True, False]
    write(tmp_path, {"rows.csv": [*rows, "d,3 schläft,Hund,de,"]})
    _, shown, error = cli(*table[:-2])
    assert (shown, "has no de" in error) == ("", True)
    write(tmp_path, {"lines": ["one text"]})
    assert "line 1: the model was trained on 2" in cli(*flags, "--lang", "fr")[2]


@pytest.mark.parametrize(
    "architecture",
    ["megatron", *(pytest.param(name, marks=pytest.mark.full) for name in ("xlm", "xlm-r"))],
)
def test_a_pipeline_gives_the_same_predictions(cli, start, tuned, foreign, tmp_path, architecture):
    run = tuned.out
    if architecture in foreign:
        run = start(tmp_path / "run", "--model", foreign[architecture], "--epochs", 1).finish().out
    export = "export", run, "--out", tmp_path / "exported"
    if architecture != "xlm-r":
        assert "cannot take a language id" in cli(*export)[2]
    assert cli(*export, "--lang", "fr")[0] == 0
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "exported"))
    kept = predictions(run)
    theirs = pipeline([{key: line[key] for key in ("text", "text_pair")} for line in kept])
    assert [found["label"] for found in theirs] == [line["predicted"] for line in kept]
    assert [f["score"] for f in theirs] == pytest.approx([p["probability"] for p in kept], abs=2e-4)


@pytest.mark.parametrize("words", [(2, 30), (30, 2), (30, 40), (40, 30), (30, 30)])
def test_a_long_pair_is_cut_as_transformers_cuts_it(foreign, words):
    texts, ours = ["the cat " * count + "sat" for count in words], SavedModel(str(foreign["xlm-r"]))
    theirs = transformers.AutoTokenizer.from_pretrained(foreign["xlm-r"])
    (segment,) = windows(texts, Encoding(ours.config, ours.tokenizer, "en", 0, 25), truncate=True)[
        0
    ].segments
    assert segment.tokens.tolist() == theirs(*texts, truncation=True, max_length=25)["input_ids"]


def in_small_chunks():
    predictions_module.ROWS_AT_ONCE = vectors.LINES_AT_ONCE = 7


@pytest.fixture
def unlabelled(tuned, tmp_path):
    lines = [f"{line['text']}\t{line['text_pair']}" for line in predictions(tuned.out)]
    return write(tmp_path, {"new.fr.txt": [*lines, "", *lines]}) / "new.fr.txt"


@pytest.mark.parametrize(("command", "name"), [("embed", "out.npy"), ("predict", "out.csv")])
def test_ranks_share_a_file_and_write_what_one_process_does(
    cli, tuned, unlabelled, tmp_path, command, name
):
    words = unlabelled, "--model", tuned.out, *["--separator", "none"] * (command == "embed")
    alone = tmp_path / f"alone-{name}"
    assert cli(command, *words, "--out", alone)[0] == 0
    job = Job(tmp_path / name, words, 3, in_small_chunks, command=command).finish()
    if command == "embed":
        np.testing.assert_allclose(np.load(job.out), np.load(alone), atol=1e-5)
    else:
        assert job.out.read_text() == alone.read_text()
    assert job.log.count("new.fr.txt") == 1
    assert not list(tmp_path.glob(".*-work"))


def test_bf16_is_close_to_fp32(cli, tuned, unlabelled, tmp_path):
    found, labels = [], []
    for precision in ("fp32", "bf16"):
        words = unlabelled, "--model", tuned.out, "--precision", precision
        assert cli("embed", *words, "--separator", "none", "--out", tmp_path / "out.npy")[0] == 0
        found.append(np.load(tmp_path / "out.npy"))
        labels.append([line.split("\t")[0] for line in cli("predict", *words)[1].splitlines()])
    assert 0 < np.abs(found[0] - found[1]).max() < 0.1
    assert labels[0] == labels[1] != []
