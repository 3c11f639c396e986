"""However the work is divided, the training is the same. Every run is real DeepSpeed processes."""

import signal
from functools import partial

import pytest
import torch
from safetensors.torch import load

from tests.job import metrics, weights
from tests.runtime.test_faults import before_steps, send
from tests.training import assert_same_training, curve, full, start, train, write_config
from unicoder.model.unicoder import Unicoder
from unicoder.trainer.data.loader import load as load_picks
from unicoder.trainer.data.plan import ExampleStreams, Plan
from unicoder.trainer.model_files.model_folder import read_config
from unicoder.trainer.objectives import THE_PAPERS, objectives_named
from unicoder.trainer.runtime.stopping import RESUMABLE

SHORT = {"steps": 5, "warmup": 2, "dropout": 0}


@pytest.fixture(scope="module")
def short_reference(data, tmp_path_factory):
    return train(tmp_path_factory.mktemp("short") / "run", data, **SHORT).out


def test_one_rank_takes_the_steps_that_plain_torch_takes(data, dataset, tmp_path):
    reference = train(tmp_path / "run", data, recipe="paper", dropout=0).out
    model = Unicoder(read_config(reference / "model"))
    model.load_state_dict(dict(model.initial_weights(seed=1)))
    adam = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98), eps=1e-8)
    examples = ExampleStreams(
        dataset, objectives_named(THE_PAPERS), dataset.manifest.languages, seed=1
    )
    plan = Plan(examples, batch_size=10)
    for step, logged in enumerate(metrics(reference), 1):
        step_load = load_picks(examples, plan.ids(step), micro_batches=1)
        counts = step_load.targets.sum(1, keepdim=True).expand_as(step_load.targets)
        loss, _ = model(step_load.batches[0], 1 / counts.flatten())
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
        rate = 1e-7 + (3e-3 - 1e-7) * step / 4 if step < 4 else 3e-3 * (4 / step) ** 0.5
        adam.param_groups[0]["lr"] = rate
        adam.step()
        adam.zero_grad()
        assert [logged["loss"], logged["grad_norm"], logged["lr"]] == pytest.approx(
            [loss.item(), norm.item(), rate], abs=1e-4
        )
    assert step == 20


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
def test_two_ranks_match_one_under_each_stage(data, short_reference, tmp_path, stage):
    job = train(tmp_path / "run", data, ranks=2, stage=stage, micro_batch_size=3, **SHORT)
    assert f"ZeRO {stage}, tensor parallel 1; batch 10 in 2 micro" in job.log
    assert_same_training(job.out, short_reference)


def test_a_run_moves_from_tensor_parallelism_to_one_rank(data, short_reference, tmp_path):
    stop = partial(before_steps, [3], 0, partial(send, signal.SIGUSR1, 1))
    job = start(tmp_path / "run", data, ranks=2, stage=1, tensor_parallel=2, first=stop, **SHORT)
    assert job.wait() == [RESUMABLE] * 2, job.log
    assert "changed ranks: 2 → 1" in train(job.out, data, stage=3, **SHORT).log
    assert_same_training(job.out, short_reference)


@pytest.mark.full
@pytest.mark.parametrize("stage", [0, 1, 2, 3])
@pytest.mark.parametrize(("ranks", "micro_batch_size"), [(1, 3), (2, 5), (3, 1)])
def test_ranks_stages_and_micro_batches(data, reference, tmp_path, ranks, stage, micro_batch_size):
    """Three ranks get 3, 3 and 4 sequences, so two of them run a micro-batch with no target."""
    layout = {"ranks": ranks, "stage": stage, "micro_batch_size": micro_batch_size}
    job = train(tmp_path / "run", data, dropout=0, **layout)
    assert f"ZeRO {stage}," in job.log
    assert_same_training(job.out, reference)


@pytest.mark.full
@pytest.mark.parametrize(
    "layout",
    [
        {"ranks": 2, "tensor_parallel": 2},
        {"ranks": 2, "tensor_parallel": 2, "stage": 1, "kernels": "plain"},
        {"ranks": 4, "tensor_parallel": 2, "stage": 2, "micro_batch_size": 2},
        {"ranks": 4, "tensor_parallel": 2, "stage": 3},
        {"ranks": 2, "stage": "zero3_offload", "micro_batch_size": 2},
        {"ranks": 2, "stage": 3, "activation_checkpointing": True, "micro_batch_size": 2},
        {"ranks": 1, "stage": "zero2_fp16", "precision": "fp32", "loader_workers": 0},
    ],
    ids=lambda layout: " ".join(f"{key}={value}" for key, value in layout.items()),
)
def test_other_layouts(data, reference, tmp_path, layout):
    run = train(tmp_path / "run", data, dropout=0, **layout).out
    assert_same_training(run, reference)
    ours, whole = load(weights(run)), load(weights(reference))
    assert {name: w.shape for name, w in ours.items()} == {
        name: w.shape for name, w in whole.items()
    }
    for name in ("embeddings.tokens.weight", "encoder.blocks.1.feed_forward.down.weight"):
        torch.testing.assert_close(ours[name], whole[name], atol=1e-3, rtol=0)


@pytest.mark.full
def test_recomputing_replays_the_dropout(data, trained, tmp_path):
    settings = {"ranks": 2, "stage": 1, "steps": 10, "activation_checkpointing": True}
    settings["recipe"] = "paper"
    assert_same_training(train(tmp_path / "run", data, **settings).out, trained.out)


@pytest.mark.full
@pytest.mark.parametrize(
    "zero",
    [
        {"stage": 1, "overlap_comm": False},
        {"stage": 1, "reduce_bucket_size": 2000},
        {"stage": 2, "reduce_bucket_size": 2000},
        {"stage": 1, "reduce_bucket_size": 2000, "contiguous_gradients": False},
        {"stage": 1, "overlap_comm": True, "offload_optimizer": {"device": "cpu"}},
    ],
    ids=str,
)
def test_gradients_sent_during_or_after_the_backward_pass(data, reference, tmp_path, zero):
    config = write_config(tmp_path / "ds.json", zero_optimization=zero)
    job = train(tmp_path / "run", data, stage=config, ranks=2, micro_batch_size=2, dropout=0)
    assert_same_training(job.out, reference)


@pytest.mark.full
def test_the_older_spelling_of_offload_trains_one_rank(data, reference, tmp_path):
    config = write_config(tmp_path / "ds.json", zero_optimization={"stage": 1, "cpu_offload": True})
    assert_same_training(train(tmp_path / "run", data, stage=config, dropout=0).out, reference)


@pytest.mark.parametrize(
    ("ranks", "stage"), [(1, 0), full(2, 0), full(2, 1), full(2, 2), full(2, 3)]
)
def test_bf16_follows_fp32(data, reference, tmp_path, ranks, stage):
    settings = {"ranks": ranks, "micro_batch_size": 3, "precision": "bf16", "dropout": 0}
    run = train(tmp_path / "run", data, stage=stage, **settings).out
    ours, exact = (torch.tensor(curve(out, "loss", "grad_norm")) for out in (run, reference))
    assert not torch.equal(ours, exact)
    torch.testing.assert_close(ours[:, 0], exact[:, 0], atol=0.1, rtol=0)
    torch.testing.assert_close(ours[:5, 1], exact[:5, 1], atol=0, rtol=0.05)


@pytest.mark.full
def test_three_held_out_examples_on_four_ranks(corpus, tmp_path, cli):
    assert (
        cli("prepare", corpus, "--out", tmp_path / "data", "--vocab-size", 700, "--langs", "en,fr")[
            0
        ]
        == 0
    )
    settings = {"objectives": "tlm", "eval_examples": 3, "steps": 1, "dropout": 0}
    one, four = (
        train(tmp_path / f"on{n}", tmp_path / "data", ranks=n, **settings).out for n in (1, 4)
    )
    assert "eval/loss/tlm" in metrics(one)[0]
    assert_same_training(four, one)


@pytest.mark.full
@pytest.mark.parametrize("stage", [2, 3])
def test_the_keys_that_are_passed_to_zero_change_nothing_that_is_learnt(
    reference, data, tmp_path, stage
):
    off = "allgather_partitions contiguous_gradients load_from_fp32_weights memory_efficient_linear"
    off += " reduce_scatter use_multi_rank_bucket_allreduce zero_quantized_weights"
    on = "compute_grad_norm elastic_checkpoint round_robin_gradients"
    sizes = "allgather_bucket_size reduce_bucket_size sub_group_size stage3_max_live_parameters"
    sizes += " stage3_max_reuse_distance stage3_param_persistence_threshold"
    zero = dict.fromkeys(off.split(), False) | dict.fromkeys(on.split(), True)
    zero |= dict.fromkeys(sizes.split(), 5000) | {"stage": stage}
    config = write_config(tmp_path / "ds.json", zero_optimization=zero)
    run = train(tmp_path / "run", data, stage=config, ranks=2, dropout=0).out
    assert_same_training(run, reference)
