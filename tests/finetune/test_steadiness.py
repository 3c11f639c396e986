"""What keeps a fine-tuning run from falling over."""

import json
import signal
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.job import Job, metrics
from tests.labelled import write_animals
from tests.runtime.test_faults import before_steps, send
from unicoder.model.config import ModelConfig
from unicoder.trainer.finetune.chance import ChanceWatch
from unicoder.trainer.finetune.training import Training
from unicoder.trainer.formats.items import Item
from unicoder.trainer.runtime.engine import WEIGHT, Engine
from unicoder.trainer.runtime.stopping import RESUMABLE
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.tasks import TASKS


@given(st.integers(1, 200), st.integers(1, 40))
def test_an_epoch_has_each_example_once_in_batches_of_one_size(count, size):
    items = [Item("text", "", "ab"[n % 2], str(n), n, str(n)) for n in range(count)]
    settings = FinetuneSettings(model="", data=".", batch_size=size)
    training = Training(settings, TASKS["classify"], {"en": items}, {}, None, None, None)
    batches = [training.drawn(step + 1) for step in range(-(-count // size))]
    assert sorted(item.row for batch in batches for _, item in batch) == list(range(count))
    assert max(map(len, batches)) <= min(size, min(map(len, batches)) + 1)


@pytest.mark.parametrize(
    ("losses", "first", "given_up_at"),
    [
        ([1.0] * 100 + [0.3] * 300, 1, None),
        ([0.95] * 400, 1, None),  # a hard task
        ([0.3] * 50 + [9.0] * 3 + [0.3] * 347, 1, None),  # a spike, from which it recovers
        ([0.3] * 50 + [1.0] * 350, 1, 75),
        ([1.0] * 400, 1, 201),
        ([1.0] * 400, 191, 340),  # a run that has resumed
    ],
)
def test_only_a_run_at_chance_is_given_up(losses, first, given_up_at):
    watch = ChanceWatch(guessing=1, steps=400, batch_size=32)
    steps = (step for step in range(first, 401) if watch.gives_up(step, losses[step - 1]))
    assert next(steps, None) == given_up_at


@pytest.mark.parametrize("steps", [150, 300, 6000])
@pytest.mark.parametrize("level", [0.6, 0.7, 0.8, 0.9])
def test_the_noise_of_a_weak_regression_is_not_taken_for_a_collapse(level, steps):
    for seed in range(30):
        losses = level * np.random.default_rng(seed).chisquare(32, steps) / 32
        watch = ChanceWatch(guessing=1, steps=steps, batch_size=32)
        assert not any(map(watch.gives_up, range(1, steps + 1), losses.tolist()))


def ruin_a_step_at_the_full_rate():
    """After 50 updates, leaves every weight at 0, from which a model cannot recover."""
    step = Engine.step

    def ruinous(engine, batches, weights, lr, offsets):
        if engine.counters.updates == 50 and lr > 1.1e-3:
            engine.write(WEIGHT, [(name, 0 * value) for name, value in engine.read(WEIGHT)])
        return step(engine, batches, weights, lr, offsets)

    Engine.step = ruinous


def ruin_and_then_stop():
    ruin_a_step_at_the_full_rate()
    before_steps([90], 0, partial(send, signal.SIGUSR1, 1))


def test_a_collapsed_run_starts_again_at_a_lower_rate_and_resumes_at_it(trained, tmp_path):
    flags = ["classify", "--model", trained.out, "--data", write_animals(tmp_path / "data")]
    flags += "--lr 3e-3 --steps 100 --epochs 1 --warmup 10 --loader-workers 0".split()
    job = Job(tmp_path / "run", flags, first=ruin_and_then_stop, command="finetune")
    assert job.wait() == [RESUMABLE], job.log
    assert "to chance" in job.log
    resumed = Job(job.out, flags, command="finetune").finish()
    assert "resuming from step 90" in resumed.log
    assert "at a rate of up to 0.001" in resumed.log
    assert max(line["lr"] for line in metrics(job.out)) == pytest.approx(1e-3)
    assert json.loads((job.out / "results.json").read_text())["test"]["en"] > 90


@pytest.mark.full
def test_a_run_that_never_learns_ends_early_with_a_model_and_a_warning(trained, tmp_path):
    flags = ["classify", "--model", trained.out, "--data", write_animals(tmp_path / "data")]
    flags += "--recipe paper --lr 1e-9 --steps 400 --batch-size 8 --loader-workers 0".split()
    job = Job(tmp_path / "run", flags, ranks=2, command="finetune").finish()
    assert job.log.count("after 200 steps the loss is still at chance") == 2
    assert metrics(job.out)[-1]["step"] == 200
    assert "†" in (job.out / "results.md").read_text()


@pytest.mark.parametrize(
    ("hidden", "rate"), [(128, 3e-4), (384, 2e-4), (768, 5e-5), (1024, 2.8e-5)]
)
def test_only_a_taggers_rate_follows_the_width(hidden, rate):
    config = ModelConfig(0, (), "bert", 1, hidden, 2)
    rates = {name: task.usual_rate(config) for name, task in TASKS.items()}
    assert rates == dict.fromkeys(TASKS, 5e-5) | {"tag": rate}
