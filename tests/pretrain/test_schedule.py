"""Muon, the phases of a run, and long sequences."""

import shutil
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.job import metrics, weights
from tests.training import assert_same_training, refused, train, write_config
from unicoder.api.pretrain import pretrain_settings
from unicoder.errors import UserError
from unicoder.model.unicoder import Unicoder
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.data.plan import ExampleId, ExampleStreams, Plan
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.objectives import objectives_named
from unicoder.trainer.pretrain.job import PretrainJob
from unicoder.trainer.runtime.checkpoint import saved_steps
from unicoder.trainer.runtime.resume import resume_point
from unicoder.trainer.settings.phases import phases, value_at

FAST = {"planned_steps": 8, "steps": 8, "eval_every": 0}


@pytest.fixture(scope="module")
def fast(data, tmp_path_factory):
    return train(tmp_path_factory.mktemp("fast") / "run", data, **FAST).out


def test_a_run_follows_torchs_muon_and_adamw_which_spare_norms_and_biases(data, tmp_path):
    decay = {"type": "AdamW", "params": {"weight_decay": 5.0}}
    file = write_config(tmp_path / "ds.json", optimizer=decay, gradient_clipping=0.5)
    run = train(tmp_path / "run", data, stage=file, **FAST | {"translation_start": False}).out
    job, saved = (
        PretrainJob(pretrain_settings(recipe=run / "config.yaml")[0], print),
        SavedModel(str(run)),
    )
    config = job.config(saved.config)  # which completes the job's plan
    model, task = Unicoder(config, plan=job.plan), job.task(config, Slicing(0, 1, 10))
    start = dict(job.first_weights(model))
    model.load_state_dict(start)
    own, matrices = dict(model.named_parameters()), {}

    def separated(name, tensor):
        return tensor.view(2, 3, 16, 32).unbind(1) if "qkv" in name else [tensor]

    for name in (name for name in own if "blocks" in name and own[name].dim() == 2):
        parts = separated(name, own[name].data)
        matrices[name] = [part.flatten(0, -2).clone().requires_grad_() for part in parts]
    table = own["embeddings.tokens.weight"]
    rest = [p for name, p in own.items() if name not in matrices and p is not table]
    groups = [
        {"params": [p for p in rest if p.dim() == n], "weight_decay": 5.0 * (n - 1)} for n in (1, 2)
    ]
    groups.append({"params": [table], "weight_decay": 5.0, "rate": 0.4})
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.98))
    muon = torch.optim.Muon(
        [part for parts in matrices.values() for part in parts],
        weight_decay=5.0,
        adjust_lr_fn="match_rms_adamw",
    )
    for step, share in enumerate([1 / 4, 2 / 4, 3 / 4, 1, 4 / 5, 3 / 5, 2 / 5, 1 / 5], 1):
        load = task.load(step)
        model.zero_grad()
        model(load.batches[0], task.weights(load.targets))[0].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        for name, parts in matrices.items():
            for part, gradient in zip(parts, separated(name, own[name].grad), strict=True):
                part.grad = gradient.flatten(0, -2).clone()
        for optimizer in (adam, muon):
            for group in optimizer.param_groups:
                group["lr"] = 3e-3 * share * group.get("rate", 1)
            optimizer.step()
        for name, parts in matrices.items():
            for part, place in zip(parts, separated(name, own[name].data), strict=True):
                place.copy_(part.data.view(place.shape))
    for name, ours in saved.weights().items():
        if name in matrices or name.endswith(("gain", "tokens.weight")):
            # torch orthogonalises in bf16, and we in the run's precision.
            assert (ours - own[name]).norm() < 0.08 * (ours - start[name]).norm(), name


@pytest.mark.full
@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({"ranks": 3, "stage": 1}, {"ranks": 2, "stage": 3, "micro_batch_size": 3}),
        ({"ranks": 4, "stage": 2, "tensor_parallel": 2}, {"ranks": 2, "stage": 0}),
    ],
    ids=str,
)
def test_muon_is_the_same_on_any_layout_and_resumes_across_them(fast, data, tmp_path, first, then):
    train(tmp_path / "run", data, **FAST | first | {"steps": 3})
    run = train(tmp_path / "run", data, **FAST | then).out
    assert_same_training(run, fast)
    assert_close(*(SavedModel(str(each)).weights() for each in (run, fast)), atol=1e-4, rtol=0)


def test_an_extended_run_goes_on_from_before_its_decay_phase(fast, data, tmp_path):
    run, saving = tmp_path / "run", {"keep_checkpoints": 1, "save_every": 1}
    train(run, data, **FAST | saving | {"steps": 7})
    assert saved_steps(run) == [4, 7]
    assert "another --optimizer" in refused(run, data, **FAST | {"optimizer": "adam"})
    assert saved_steps(run) == [4, 7]
    (run / "checkpoints/step-000000007/notes.txt").write_text("mine")
    assert "resuming from step 4" in train(run, data, **FAST | saving).log
    assert (run / "checkpoints/ended-step-000000007/notes.txt").read_text() == "mine"
    assert weights(run) == weights(fast)
    assert [line["loss"] for line in metrics(run)] == [line["loss"] for line in metrics(fast)]


def test_only_a_run_that_had_a_decay_phase_goes_back_and_only_if_it_can(
    fast, trained, tmp_path, capsys
):
    def step_to_resume(run, **flags):
        settings, _ = pretrain_settings(recipe=run / "config.yaml", out=run, steps=99, **flags)
        return resume_point(settings, set_aside=False).step

    assert step_to_resume(trained.out, decay="wsd") == 10
    assert step_to_resume(fast, decay="linear") == 4
    copy = shutil.copytree(fast, tmp_path / "copy")
    (copy / "checkpoints/step-000000004/model-0000.safetensors").write_bytes(b"")
    assert step_to_resume(copy) == 8
    assert "no checkpoint is left from before the decay (step 4)" in capsys.readouterr().err


def streams(dataset, objectives, **options):
    return ExampleStreams(
        dataset, objectives_named(objectives), dataset.manifest.languages, 1, **options
    )


@given(st.integers(1, 30), st.booleans(), st.lists(st.floats(0, 1), min_size=2, max_size=4))
def test_as_alpha_changes_no_example_is_skipped_or_repeated(dataset, steps, alternate, alphas):
    examples = streams(dataset, ["mlm", "tlm", "contrastive"])
    plan = Plan(examples, 12, alphas, {"mlm": 2}, alternate, 4, steps=steps)
    batches, seen = [plan.ids(step) for step in range(1, steps + 1)], Counter()
    for each_id in (
        each_id
        for batch_ids in batches
        for some in (batch_ids.singles, *batch_ids.sets)
        for each_id in some
    ):
        assert each_id.place == seen[each_id[:2]]
        seen[each_id[:2]] += 1
    assert seen.total() == 12 * steps


def test_the_mask_rate_and_alpha_fall_over_the_second_half(dataset):
    examples = streams(dataset, ["mlm"])
    plan, rates = Plan(examples, 500, [1, 0], steps=16), phases([0.3, 0.15, 0.05], 16)
    for step, rate in {1: 0.3, 8: 0.3, 9: 0.15, 12: 0.15, 13: 0.05, 16: 0.05}.items():
        ids = plan.ids(step).singles
        made = [examples.at_mask_rate(value_at(step, rates))[each_id] for each_id in ids[:50]]
        ordinary = sum((example.segments[0].tokens > 2).sum() for example in made)
        assert sum(len(e.target_places) for e in made) / ordinary == pytest.approx(rate, abs=0.005)
        sizes = [group.sentences ** (step <= 8) for group in examples.groups[0]]
        counts = Counter(each_id.group for each_id in ids)
        assert [counts[at] for at in range(5)] == pytest.approx(
            [500 * n / sum(sizes) for n in sizes], abs=1.5
        )


@pytest.mark.parametrize("objective", ["mlm", "xmlm"])
@pytest.mark.parametrize("length", [32, 700, 8192])
def test_streams_of_any_length_reach_all_the_text(dataset, objective, length):
    def made(length, epochs):
        examples = streams(dataset, [objective], length=length)
        places = range(epochs * len(examples.streams[0][0]))
        return [examples.at_mask_rate(0.01)[ExampleId(0, 0, place)] for place in places]

    def vocabulary(examples):
        return {int(t) for e in examples for part in e.segments for t in part.tokens}

    usual, own = made(256, 1), made(length, 30 if length > 32 else 2)
    longest = max(example.length for example in own)
    assert longest == length or max(example.length for example in usual) <= longest < length
    assert len(vocabulary(usual) - vocabulary(own)) < 0.05 * len(vocabulary(usual))


def test_a_long_sequence_trains_and_the_model_has_its_positions(data, tmp_path):
    run = train(
        tmp_path / "run", data, steps=1, batch_size=2, objectives="mlm", sequence_length=600
    )
    assert (metrics(run.out)[0]["tokens"] > 512, SavedModel(str(run.out)).config.positions) == (
        True,
        600,
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"mask_rate": "0.3,15"}, "--mask-rate 15: must be less than or equal to 0.9"),
        ({"mask_rate": "15"}, "--mask-rate 15: must be less than or equal to 0.9"),
        ({"alpha": "0.7,x"}, "--alpha x: must be a valid number"),
    ],
)
def test_a_bad_value_among_several_is_named(flags, message):
    with pytest.raises(UserError, match=message):
        pretrain_settings(**flags)


def test_a_new_model_predicts_the_frequent_tokens_from_the_start(data, tmp_path):
    def first_loss(name, **flags):
        return metrics(train(tmp_path / name, data, steps=1, translation_start=False, **flags).out)[
            0
        ]["loss/mlm"]

    assert first_loss("counted") < first_loss("usual", frequency_start=False) - 0.1
