"""What only a GPU can show. The kernels' own tests, in tests/model, use one when there is one."""

from importlib.util import find_spec

import pytest
import torch

from tests.models import masked, mixed_examples, small_model
from unicoder.model.ops.backends import select_kernels
from unicoder.trainer.data.packing import pack, to_device

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_deepspeed = pytest.mark.skipif(not find_spec("deepspeed"), reason="needs DeepSpeed")
CUDA = torch.device("cuda")
# At a higher rate, training this small is chaotic, and rounding alone parts the curves.
WIDE = {"lr": 5e-4, "hidden": 128, "heads": 2, "batch_size": 20, "micro_batch_size": 8}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_the_host_never_waits_for_the_forward_or_backward_pass(dtype):
    model = small_model(kernels=select_kernels("triton", CUDA, dtype), dropout=0.1).to(CUDA, dtype)
    batch = pack([*(masked(256, 38, seed) for seed in range(20)), *mixed_examples()])
    for mode in ("default", "error"):  # the first pass compiles
        torch.cuda.set_sync_debug_mode(mode)
        try:
            loss, _ = model(to_device(batch, CUDA), to_device(torch.full([3], 1e-3), CUDA))
            loss.backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.fixture(scope="module")
def plain_fp32(data, tmp_path_factory):
    from tests.training import train

    return train(
        tmp_path_factory.mktemp("gpu") / "run", data, kernels="plain", dropout=0, steps=50, **WIDE
    ).out


@needs_deepspeed
@pytest.mark.parametrize(
    ("stage", "precision", "tolerance"),
    [
        (0, "fp32", 0.002),
        (0, "bf16", 0.05),
        (2, "bf16", 0.05),
        (3, "bf16", 0.05),
        ("zero3_offload", "bf16", 0.05),
    ],
)
def test_deepspeed_follows_the_plain_fp32_curve(
    data, plain_fp32, tmp_path, stage, precision, tolerance
):
    from tests.training import curve, train

    job = train(
        tmp_path / "run", data, stage=stage, precision=precision, dropout=0, steps=50, **WIDE
    )
    assert "kernels: triton" in job.log or "kernels: apex" in job.log
    ours, plain = (torch.tensor(curve(run, "loss")) for run in (job.out, plain_fp32))
    assert plain[-1] < plain[0] - 1
    assert (ours - plain).abs().max() < tolerance


@needs_deepspeed
@pytest.mark.parametrize(("stage", "precision"), [(1, "bf16"), ("zero2_fp16", "fp16")])
def test_resume_is_bit_for_bit(data, tmp_path, stage, precision):
    from tests.job import weights
    from tests.training import curve, train

    settings = {"stage": stage, "precision": precision, **WIDE}
    whole = train(tmp_path / "whole", data, **settings).out
    for steps in (7, 20):
        parts = train(tmp_path / "parts", data, steps=steps, **settings).out
    assert curve(parts, "loss", "loss_scale") == curve(whole, "loss", "loss_scale")
    assert weights(parts) == weights(whole)


@needs_deepspeed
def test_fp16_lowers_a_loss_scale_that_overflows_and_then_learns(data, tmp_path):
    from tests.job import metrics
    from tests.training import train, write_config

    fp16 = {"enabled": True, "initial_scale_power": 24}
    config = write_config(tmp_path / "ds.json", fp16=fp16, zero_optimization={"stage": 2})
    first, *_, last = metrics(
        train(tmp_path / "run", data, stage=config, precision=None, steps=50, **WIDE).out
    )
    assert 0 < last["skipped_steps"] < 20
    assert last["loss_scale"] < 2**24
    assert last["loss"] < first["loss"] - 1


@needs_deepspeed
def test_running_out_of_memory_names_the_settings(data, tmp_path):
    from tests.training import refused

    huge = {"layers": 48, "hidden": 1024, "heads": 16, "batch_size": 8192, "micro_batch_size": 8192}
    assert "lower --micro-batch-size" in refused(tmp_path / "run", data, precision="bf16", **huge)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_kernels_launch_on_the_device_of_their_tensors(dtype):
    states = []
    for device in map(torch.device, ("cuda:1", "cuda:0")):
        model = small_model(kernels=select_kernels("triton", device, dtype)).to(device, dtype)
        states.append(model.encode(to_device(pack(mixed_examples()), device)).cpu())
        assert torch.cuda.current_device() == 0
    torch.testing.assert_close(*states)
