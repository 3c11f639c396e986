"""Starting small real runs."""

import json
from pathlib import Path

import pytest

from tests.job import Job, metrics

ROOT = Path(__file__).parents[1]
SMALL = {
    "model": "tiny", "layers": 2, "hidden": 32, "heads": 2, "batch_size": 10, "steps": 20,
    "lr": 3e-3, "warmup": 4, "precision": "fp32", "log_every": 1, "eval_examples": 5,
    "loader_workers": 1,
}  # fmt: skip


def flags(data, stage=0, **settings):
    """`stage` is a ZeRO stage, the name of a shipped file, or a path. None leaves a flag out."""
    name = f"zero{stage}" if isinstance(stage, int) else stage
    config = stage if isinstance(stage, Path) else ROOT / "ds_configs" / f"{name}.json"
    words = ["--deepspeed_config", str(config), "--data", str(data)]
    for key, value in {**SMALL, **settings}.items():
        if value is False:
            words.append("--no-" + key.replace("_", "-"))
        elif value is not None:
            words += ["--" + key.replace("_", "-"), *([] if value is True else [str(value)])]
    return words


def start(out, data, ranks=1, first=None, env=None, **settings):
    return Job(out, flags(data, **settings), ranks, first, env)


def train(out, data, **settings):
    return start(out, data, **settings).finish()


def refused(out, data, **settings):
    """The log of a run that must end as a user's error does."""
    job = start(out, data, **settings)
    assert job.wait() == [2] * len(job.ranks), job.log
    assert "Traceback" not in job.log
    assert job.log.count("error: ") == 1
    return job.log


def write_config(path, **content):
    path.write_text(json.dumps(content))
    return path


def full(*values, **options):
    """A case of a parametrised test that only `make test-full` runs."""
    return pytest.param(*values, marks=pytest.mark.full, **options)


def curve(run, *keys):
    return [[line[key] for key in keys] for line in metrics(run)]


def assert_same_training(run, reference, tolerance=1e-4):
    """Every loss, held-out ones too, and the gradient norm."""
    ours, theirs = metrics(run), metrics(reference)
    assert [line["step"] for line in ours] == [line["step"] for line in theirs]
    for line, expected in zip(ours, theirs, strict=True):
        keys = [
            k
            for k in expected
            if k.startswith(("loss", "eval/", "grad_norm", "lr")) or k == "tokens"
        ]
        keys = [
            key
            for key in keys
            if "accuracy" not in key and "retrieval" not in key and key != "loss_scale"
        ]
        # A norm of 200 has no more digits in fp32 than a norm of 2.
        assert {k: line[k] for k in keys} == {
            k: pytest.approx(expected[k], abs=tolerance, rel=tolerance * (k == "grad_norm"))
            for k in keys
        }
