"""Two ranks over NCCL, against one. They share the card if there is only one."""

import pytest

from tests.job import as_a_host_of_its_own, weights

pytestmark = pytest.mark.usefixtures("trainer")
TWO = {"ranks": 2, "first": as_a_host_of_its_own, "micro_batch_size": 3, "hang_timeout": 60}
FAST = {"lr": 1e-3, "steps": 8, "hidden": 64}


@pytest.fixture(scope="module")
def one_rank(trainer, data, tmp_path_factory):
    from tests.training import train

    return train(tmp_path_factory.mktemp("one") / "run", data, **FAST).out


@pytest.mark.parametrize(
    "layout", [{"stage": 1}, {"stage": 2}, {"stage": 3}, {"tensor_parallel": 2}], ids=str
)
def test_two_ranks_train_as_one(data, one_rank, tmp_path, layout):
    from tests.training import assert_same_training, train

    assert_same_training(train(tmp_path / "run", data, **FAST, **TWO, **layout).out, one_rank, 1e-3)


def test_two_ranks_resume_bit_for_bit_in_bf16(data, tmp_path):
    from tests.training import train

    settings = {"stage": 2, "precision": "bf16", "hidden": 64, "save_every": 3, **TWO}
    whole = train(tmp_path / "whole", data, steps=8, **settings).out
    for steps in (4, 8):
        parts = train(tmp_path / "parts", data, steps=steps, **settings).out
    assert weights(parts) == weights(whole)
