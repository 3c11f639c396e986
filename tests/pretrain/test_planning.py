"""What a run says before it starts and while it trains; and starting one from another's record."""

import json
import re
import shutil
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest
import yaml

from tests.job import Job, metrics, weights
from tests.training import refused, start, train, write_config
from unicoder.api.pretrain import pretrain_settings
from unicoder.errors import UserError
from unicoder.model.heads import HEADS
from unicoder.trainer.data.plan import ExampleStreams, Plan
from unicoder.trainer.objectives import OBJECTIVES, objectives_named
from unicoder.trainer.pretrain import job as pretrain_job
from unicoder.trainer.pretrain.advice import epochs_by_language, without_effect
from unicoder.trainer.runtime.schedule import warm_up_warning


def dry_run(out, data, **settings):
    log = start(out, data, dry_run=True, json=True, **settings).finish().log
    return json.loads(log.splitlines()[-1])


def test_a_dry_run_writes_nothing_and_counts_the_runs_tokens(data, reference, tmp_path):
    monitor = {"enabled": True, "output_path": str(tmp_path / "run")}
    config = write_config(tmp_path / "ds.json", tensorboard=monitor)
    plan = dry_run(tmp_path / "run", data, micro_batch_size=3, stage=config)
    assert not (tmp_path / "run").exists()
    assert plan["tokens"] == pytest.approx(metrics(reference)[-1]["tokens"], rel=0.05)
    assert (plan["estimated"], plan["steps"], len(plan["epochs"])) == (False, 20, 5)


def test_a_dry_run_for_gpus_is_an_estimate_that_needs_no_room_here(data, tmp_path):
    huge = {"layers": 48, "hidden": 8192, "heads": 64, "batch_size": 512, "precision": None}
    log = start(tmp_path / "run", data, dry_run=True, gpus=16, stage=1, **huge).finish().log
    assert "16 × H100, bf16 (an estimate" in log
    assert "a rank has only 80 GB" in log


def test_a_dry_run_refuses_what_a_run_would(data, trained, tmp_path):
    config = write_config(
        tmp_path / "ds.json", prescale_gradients=True, zero_optimization={"stage": 2}
    )
    assert "DeepSpeed refuses" in refused(
        tmp_path / "run", data, dry_run=True, gpus=8, stage=config
    )
    out = tmp_path / "link"
    out.symlink_to(trained.out)
    assert "another --seed" in refused(out, data, dry_run=True, seed=5)


def test_epochs_are_those_that_the_step_plan_draws(dataset):
    settings, _ = pretrain_settings(
        objectives="mlm", steps=50, batch_size=20, alpha=0.5, max_epochs=0
    )
    examples = ExampleStreams(dataset, objectives_named(["mlm"]), dataset.manifest.languages, 1)
    plan = Plan(examples, 20, alpha=0.5)
    drawn = Counter(each_id.group for step in range(1, 51) for each_id in plan.ids(step).singles)
    expected = {
        group.name: pytest.approx(drawn[number] / len(examples.streams[0][number]), rel=0.02)
        for number, group in enumerate(examples.groups[0])
    }
    assert epochs_by_language(dataset.manifest, settings) == expected


def test_settings_that_cannot_work_are_warned_of_at_the_start(data, trained, tmp_path):
    settings = {"steps": 10**5, "warmup": 10**6, "time_limit": "0:00:01"}
    job = start(tmp_path / "run", data, **settings)
    assert job.wait() == [75]
    start_of_log = job.log.partition("step 1/")[0]
    for warning in ("reaches only 10% of", "learnt by heart"):
        assert warning in start_of_log
    assert "warning" not in trained.log


@pytest.mark.parametrize(("steps", "peak"), [(20, "50%"), (40, "80%"), (60, None)])
def test_a_warm_up_that_runs_into_the_decay_phase_is_warned_of_with_its_true_peak(steps, peak):
    assert re.findall(r"\d+%", "".join(warm_up_warning("wsd", 30, steps))) == [peak] * bool(peak)


def test_a_share_or_weight_of_an_objective_that_is_not_trained_is_warned_of():
    settings, _ = pretrain_settings(objectives="mlm,wr", shares="tlm=2,wr=3", loss_weights="mlm=3")
    assert list(without_effect(settings)) == [
        "--shares is set for tlm, which --objectives does not include"
    ]


@pytest.mark.parametrize(
    ("head", "message"), [("ordr", "names no head in ordr"), ("order", "each other's targets")]
)
def test_an_added_objective_whose_head_cannot_score_it_is_refused(data, monkeypatch, head, message):
    monkeypatch.setitem(HEADS, "order", HEADS["pairs"])
    monkeypatch.setitem(OBJECTIVES, "order", replace(OBJECTIVES["pc"], heads=(head,)))
    with pytest.raises(UserError, match=message):
        pretrain_job.PretrainJob(pretrain_settings(data=data, objectives="pc,order")[0], print)


def test_inspect_points_from_inside_a_run_to_the_run(cli, trained):
    assert f"inspect the run itself, {trained.out}" in cli("inspect", trained.out / "model")[2]


def test_resume_and_the_record_as_a_recipe_need_no_other_flag(data, tmp_path):
    config = write_config(
        tmp_path / "ds.json",
        optimizer={"type": "AdamW", "params": {"weight_decay": 0.5}},
        scheduler={"type": "WarmupLR", "params": {"warmup_max_lr": 1}},
        gradient_clipping=0.1,
        zero_optimization={"stage": 2, "offload_optimizer": {"device": "none"}},
    )
    settings = {"stage": config, "shares": "tlm=3", "micro_batch_size": 4, "eval_every": 0}
    whole = train(tmp_path / "whole", data, steps=6, **settings).out
    run = train(tmp_path / "run", data, steps=3, **settings).out
    config.unlink()
    log = Job(run, ["--resume", run, "--steps", 6]).finish().log
    assert re.findall("changed .*", log) == ["changed steps: 3 → 6"]
    with pytest.raises(UserError, match="has another model"):
        pretrain_settings(recipe=whole / "config.yaml", model="small")
    with pytest.raises(UserError, match="say where to train with --out"):
        pretrain_settings(recipe=shutil.copy(whole / "config.yaml", tmp_path))
    again = Job(tmp_path / "again", ["--recipe", whole / "config.yaml"]).finish().out
    assert weights(run) == weights(again) == weights(whole)
    assert (
        "offload_optimizer"
        not in yaml.safe_load((run / "config.yaml").read_text())["zero_optimization"]
    )


def test_the_terminal_and_inspect_give_the_step_and_the_worst_languages_first(cli, trained):
    last = metrics(trained.out)[-1]
    losses = {k.rpartition("/")[2]: v for k, v in last.items() if k.startswith("eval/mlm/")}
    pairs = {k.rpartition("/")[2]: v for k, v in last.items() if k.startswith("eval/retrieval/")}
    worst = sorted(losses, key=losses.get, reverse=True)
    shown = cli("inspect", trained.out)[1]
    for text in (trained.log, shown):
        assert re.search(rf"held-out loss +at step 10: mlm .*; worst: {worst[0]} ", text)
        retrieval = rf"retrieval +at step 10: {last['eval/retrieval']:.1f}% \(.* at step 1\)"
        assert re.search(rf"{retrieval}; worst: {min(pairs, key=pairs.get)} ", text)
    assert re.findall(r"^(\w\w) +\d", shown, re.MULTILINE) == worst


def test_step_1_does_not_wait_for_a_slow_evaluation(data, tmp_path):
    first = partial(setattr_in_the_job, "SLOW", 1)
    run = train(tmp_path / "run", data, steps=2, first=first).out
    assert ["eval/loss" in line for line in metrics(run)] == [False, True]


def setattr_in_the_job(name, value):
    setattr(pretrain_job, name, value)


def test_an_absurd_batch_is_refused_by_its_memory(data, tmp_path):
    assert "out of memory" in refused(tmp_path / "run", data, batch_size=1 << 20, loader_workers=64)
