import json

import pytest
import torch
import yaml
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unicoder
from tests.job import metrics
from tests.training import curve, refused, train, write_config
from unicoder.model.unicoder import Unicoder
from unicoder.trainer.data.loader import load
from unicoder.trainer.data.plan import ExampleStreams, Plan
from unicoder.trainer.model_files.model_folder import read_config
from unicoder.trainer.objectives import THE_PAPERS, objectives_named


def test_tensorboards_own_reader_finds_the_scalars_and_texts(trained):
    events = EventAccumulator(str(trained.out / "tensorboard")).Reload()
    expected = {"loss", "lr", "grad_norm", "loss_scale", "tokens_per_second", "data_wait_seconds",
                "memory_gb", "mfu", "eval/mlm/en"}  # fmt: skip
    expected |= {
        f"{kind}/{name}" for kind in ("loss", "accuracy", "eval/loss") for name in THE_PAPERS
    }
    assert expected <= set(events.Tags()["scalars"])
    scalars = [[event.step, pytest.approx(event.value)] for event in events.Scalars("loss")]
    assert scalars == curve(trained.out, "step", "loss")
    (text,) = events.Tensors("examples/tlm/text_summary")
    assert b"<mask>" in text.tensor_proto.string_val[0]
    assert "config/text_summary" in events.Tags()["tensors"]


def test_the_log_is_ours_alone(trained):
    assert [line.split(":")[0] for line in trained.log.splitlines()[:6]] == [
        "model", "data", "schedule", "running", "kernels", "step 1/10",
    ]  # fmt: skip


@pytest.mark.full
def test_the_held_out_loss_of_every_token_objective_falls(data, tmp_path):
    first, *_, last = metrics(train(tmp_path / "run", data, recipe="paper", steps=40).out)
    for name in ("mlm", "tlm", "wr", "xmlm"):
        assert last[f"eval/loss/{name}"] < first[f"eval/loss/{name}"] - 0.2


def test_a_users_own_deepspeed_file(data, dataset, tmp_path):
    adam = {"weight_decay": 0.1, "betas": (0.8, 0.9), "eps": 1e-5}
    config = write_config(
        tmp_path / "ds.json",
        train_batch_size="auto",
        train_micro_batch_size_per_gpu=2,
        gradient_accumulation_steps=3,
        gradient_clipping="auto",
        steps_per_print=1000,
        fp16={"enabled": "auto"},
        optimizer={"type": "AdamW", "params": {"lr": "auto", **adam}},
        scheduler={"type": "WarmupDecayLR", "params": {"warmup_max_lr": 0.01, "warmup_num_steps": 2,
                   "warmup_min_lr": 0, "warmup_type": "linear", "total_num_steps": "auto"}},
        zero_optimization={"stage": 2, "reduce_bucket_size": "auto",
                           "offload_optimizer": {"device": "cpu"}},
    )  # fmt: skip
    unset = dict.fromkeys(["batch_size", "lr", "warmup"]) | {"recipe": "paper", "eval_every": 0}
    run = train(tmp_path / "run", data, stage=config, ranks=2, steps=6, dropout=0, **unset).out
    resolved = yaml.safe_load((run / "config.yaml").read_text())
    assert (resolved["batch_size"], resolved["adam"]["weight_decay"]) == (12, 0.1)
    rates = [0, 0.005, 0.01, 0.0075, 0.005, 0.0025]
    assert [lr for (lr,) in curve(run, "lr")] == pytest.approx(rates)

    model = Unicoder(read_config(run / "model"))
    model.load_state_dict(dict(model.initial_weights(seed=1)))
    matrices, others = ([p for p in model.parameters() if p.ndim == n] for n in (2, 1))
    groups = [{"params": matrices}, {"params": others, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, **adam)
    examples = ExampleStreams(dataset, objectives_named(THE_PAPERS), dataset.manifest.languages, 1)
    plan = Plan(examples, batch_size=12)
    for step, rate in enumerate(rates, 1):
        loaded = load(examples, plan.ids(step), micro_batches=1)
        counts = loaded.targets.sum(1, keepdim=True).expand_as(loaded.targets)
        model(loaded.batches[0], 1 / counts.flatten())[0].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
        for group in optimizer.param_groups:
            group["lr"] = rate
        optimizer.step()
        optimizer.zero_grad()
    saved = load_file(run / "model/model.safetensors")
    torch.testing.assert_close(saved, model.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.full
def test_a_precision_that_the_hardware_lacks_is_replaced_aloud(data, tmp_path):
    job = train(
        tmp_path / "run", data, stage="zero2_fp16", precision=None, batch_size=None, steps=1
    )
    assert "this hardware has no fp16; using" in job.log
    assert "batch 512" in job.log


def test_objectives_that_the_data_cannot_feed(corpus, tmp_path):
    unicoder.prepare(corpus, out=tmp_path / "data", vocab_size=600, langs="en", workers=1)
    log = train(tmp_path / "run", tmp_path / "data", steps=1).log
    assert "leaving out xmlm: it needs aligned documents" in log
    assert "objectives mlm\n" in log
    assert "tlm needs pairs" in refused(tmp_path / "other", tmp_path / "data", objectives="mlm,tlm")


def test_loss_weights_an_alternating_schedule_and_a_profile(data, tmp_path):
    settings = {"schedule": "alternate", "objectives": "mlm,pc", "loss_weights": "pc=3"}
    run = train(tmp_path / "run", data, steps=4, profile=1, **settings).out
    first, second, *_ = metrics(run)
    assert first["loss"] == first["loss/mlm"]
    assert second["loss"] == pytest.approx(3 * second["loss/pc"])
    assert "aten::mm" in {
        e.get("name") for e in json.loads((run / "profile.json").read_text())["traceEvents"]
    }
