"""What the defaults derive from the data and the model, and what a run keeps of them."""

import json
import re
import tarfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unicoder
from tests.corpora import prepared, sentences
from tests.job import Job, metrics, weights
from tests.released.store import HERE
from tests.training import refused, train
from unicoder.api.pretrain import pretrain_settings
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.data.order import capped
from unicoder.trainer.pretrain.job import PretrainJob
from unicoder.trainer.pretrain.task import PretrainTask
from unicoder.trainer.runtime.origin import history


def job_of(data, **flags):
    return PretrainJob(pretrain_settings(data=data, **flags)[0], lambda _: None)


def pairs(language, count, seed):
    sides = (sentences(each, count, seed) for each in ("en", language))
    return list(map("\t".join, zip(*sides, strict=True)))


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    files = {
        "parallel/a.en-el.tsv": pairs("el", 2850, 1),
        "parallel/a.en-ru.tsv": pairs("ru", 38, 2),
    }
    files["mono/en/a.txt"] = sentences("en", 40, 3)
    return prepared(tmp_path_factory.mktemp("uneven"), files)


def test_the_default_length_follows_the_data_and_no_language_is_learnt_by_heart(uneven):
    job = job_of(uneven.address)
    assert 100 < job.settings.steps < 250  # which reads 2,900 pairs about 32 times
    assert 25 < job.epochs["el"] < 35
    assert job.epochs["ru"] == pytest.approx(64, rel=0.03)
    assert job.warnings(afresh=True) == []


def test_a_small_language_gets_the_share_that_its_epochs_allow(uneven):
    def share(**flags):
        settings = job_of(uneven.address, objectives="tlm", steps=200, **flags).settings
        task = PretrainTask(uneven, settings, uneven.manifest.languages, Slicing(0, 1, 512))
        drawn = Counter(p.group for step in range(1, 201, 10) for p in task._plan.ids(step).singles)
        return drawn[1] / drawn.total()

    assert share() == pytest.approx(64 * 38 / (200 * 512), rel=0.05)
    assert share(recipe="paper") == 0.5


def test_an_objective_with_little_text_gets_a_smaller_share_and_weight(uneven):
    settings, streams = job_of(uneven.address).settings, uneven.manifest.groups[0].train[0].examples
    drawn = settings.steps * 512 * settings.shares["mlm"] / sum(settings.shares.values())
    assert drawn / streams == pytest.approx(64, rel=0.02)
    assert settings.loss_weights["mlm"] < 0.2 < settings.loss_weights["tlm"]
    assert job_of(uneven.address, shares="mlm=3").settings.shares["mlm"] == 3


@given(
    st.lists(st.tuples(st.floats(0.01, 100), st.integers(1, 10**9)), min_size=1, max_size=20),
    st.floats(1, 1000),
)
def test_capped_shares_are_whole_within_their_limits_and_otherwise_in_proportion(sources, most):
    wanted, sizes = zip(*sources, strict=True)
    shares, limits = capped(wanted, sizes, most), [most * size / sum(sizes) for size in sizes]
    level = max(share / weight for share, weight in zip(shares, wanted, strict=True))
    assert sum(shares) == pytest.approx(1)
    assert shares == pytest.approx([min(m, level * w) for m, w in zip(limits, wanted, strict=True)])


def test_the_rate_falls_with_the_width_and_the_length(data):
    def rate(**flags):
        return job_of(data, **{"model": "tiny", "steps": 400} | flags).settings.lr

    assert rate(hidden=512) == pytest.approx(rate() / 2, rel=0.01)
    assert rate(batch_size=14) == pytest.approx(rate(batch_size=56) / 2) == rate() / 2
    assert rate(steps=4000) == pytest.approx(rate() / 10**0.32, rel=0.01)


@pytest.mark.parametrize("optimizer", ["adam", pytest.param("muon", marks=pytest.mark.full)])
def test_a_short_run_from_a_trained_model_reaches_its_rate(data, trained, tmp_path, optimizer):
    unset = dict.fromkeys(["model", "lr", "warmup"])
    job = train(tmp_path / "run", data, init_from=trained.out, optimizer=optimizer, **unset)
    first, *_, last = lines = metrics(job.out)
    assert "warm-up" not in job.log
    assert max(line["lr"] for line in lines) == job_of(data, out=job.out).settings.lr > 1e-4
    assert last["eval/loss"] < first["eval/loss"]


@pytest.mark.parametrize("size", [1, 2, 3, 7, 512])
@pytest.mark.parametrize("schedule", ["mixed", "alternate"])
def test_any_batch_size_needs_no_other_flag(data, dataset, size, schedule):
    settings = job_of(data, batch_size=size, schedule=schedule).settings
    plan = PretrainTask(dataset, settings, dataset.manifest.languages, Slicing(0, 1, 8))._plan
    batches = [plan.ids(step) for step in range(1, 8)]
    assert {len(batch_ids.singles) + sum(map(len, batch_ids.sets)) for batch_ids in batches} == {
        size
    }


def test_the_papers_recipe_is_implied_by_its_model_and_by_a_recipe_of_format_1(tmp_path):
    (older := tmp_path / "older.yaml").write_text("format: 1\nmodel: paper\n")
    paper = pretrain_settings(recipe="paper", model="paper")[0]
    assert paper == pretrain_settings(model="paper")[0] == pretrain_settings(recipe=older)[0]
    assert (paper.architecture, paper.optimizer, paper.lr, paper.warmup) == (
        "xlm",
        "adam",
        1e-4,
        4000,
    )
    older.write_text("format: 1\nmodel: tiny\n")
    assert pretrain_settings(recipe=older)[0] == pretrain_settings(recipe="paper", model="tiny")[0]


@pytest.fixture
def released(tmp_path, monkeypatch):
    with tarfile.open(HERE / "0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())["losses"]


def test_a_new_run_of_the_papers_recipe_is_that_of_release_0_2_0(released, tmp_path):
    flags = "--recipe paper --data shards --precision fp32 --model tiny --layers 2 --hidden 16 "
    flags += (
        "--heads 2 --objectives mlm,tlm,wr,pc,xmlm,contrastive --contrastive-pairs 4 --lr 1e-2 "
    )
    flags += "--batch-size 16 --steps 6 --warmup 2 --dropout 0 --log-every 1 --eval-every 0"
    run = Job(tmp_path / "new", flags.split()).finish().out
    assert [line["loss"] for line in metrics(run)] == pytest.approx(released, abs=1e-3)


@pytest.mark.parametrize("recipe", ["", pytest.param("--recipe fast", marks=pytest.mark.full)])
def test_an_earlier_releases_run_resumes_with_its_own_settings(released, tmp_path, recipe):
    flags = f"{recipe} --data shards --precision fp32 --model tiny --layers 2 --hidden 16 --heads 2"
    for steps in (5, 6):  # the second time, from a checkpoint of this release
        words = f"{flags} --batch-size 16 --steps {steps} --log-every 1".split()
        job = Job(tmp_path / "run", words).finish()
        assert re.findall("changed (?!out|kernels|micro)(\\w+)", job.log) == ["steps"]
    assert [line["loss"] for line in metrics(job.out)] == pytest.approx(released, abs=1e-3)
    assert pretrain_settings(recipe="adapt", out="run", model="tiny", layers=2)[0].max_epochs == 0


def test_a_resumed_run_keeps_the_shares_and_weights_that_it_does_not_name(data, uneven, tmp_path):
    named = {"shares": "tlm=2", "loss_weights": "pc=0.5", "planned_steps": 1000}
    run = train(tmp_path / "run", uneven.address, steps=1, eval_every=0, **named).out
    first, again = (
        job_of(text, model="tiny", batch_size=10, out=out, **named).settings
        for text, out in ((uneven.address, tmp_path / "new"), (data, run))
    )
    assert first.loss_weights["mlm"] < 1
    assert (again.shares, again.loss_weights) == (first.shares, first.loss_weights)


def test_a_longer_run_keeps_what_was_derived_and_no_other_recipe_takes_it_over(data, tmp_path):
    derived = {"lr": None, "warmup": None, "eval_every": 0}
    train(tmp_path / "run", data, steps=4, **derived)
    longer = job_of(data, model="tiny", hidden=32, out=tmp_path / "run", steps=4000).settings
    assert (longer.lr, longer.warmup) == (metrics(tmp_path / "run")[0]["lr"], 0)
    assert "another --defaults" in refused(tmp_path / "run", data, recipe="paper")


def test_a_model_that_overfits_is_not_the_one_delivered(tmp_path):
    files = {"parallel/a.en-ru.tsv": pairs("ru", 20, 1)}
    data, run = prepared(tmp_path, files, 400, held_out=1).address, tmp_path / "run"
    flags = {"objectives": "tlm", "steps": 120, "eval_every": 10, "lr": 2e-2, "max_epochs": 0}
    log = train(run, data, **flags).log
    losses = {line["step"]: line["eval/loss"] for line in metrics(run) if "eval/loss" in line}
    best = min(losses, key=losses.get)
    assert losses[120] > 1.1 * losses[best]
    assert f"lowest at step {best}," in log
    assert f"taken at step {best}," in history(str(run))[-1]
    assert weights(run) == (run / "best/model.safetensors").read_bytes()
    vectors = [unicoder.load(path).embed(["abc"]).tolist() for path in (run, run / "best")]
    assert vectors[0] == vectors[1]
    assert f"lowest at step {best}," in train(run, data, **flags).log  # when it is started again
    assert "lowest at" not in train(run, data, keep_best=False, **flags).log
    assert unicoder.load(run).embed(["abc"]).tolist() != vectors[0]
