"""Checkpoints are written by all ranks, while training goes on."""

import os
import time
from functools import partial

import pytest
import safetensors.torch
import torch

from tests.job import metrics, weights
from tests.training import full, start, train
from unicoder.trainer.model_files.model_folder import read_tensors
from unicoder.trainer.runtime import saving
from unicoder.trainer.runtime.checkpoint import STATES, folder_of, read_record, saved_steps


def hold_the_disk(folder, rank):
    """That rank writes nothing until `folder` has the file `go`; each notes what it writes."""
    original, own = saving.Saving._write, os.environ["RANK"]
    saving.SMALLEST_PART = 10_000

    def write(self, name, chunks):
        while own == rank and not (folder / "go").exists():
            time.sleep(0.01)
        (folder / f"rank-{own}-wrote").touch()
        original(self, name, chunks)

    saving.Saving._write = write


@pytest.mark.parametrize("stage", [full(0), 1, full(3)])
def test_training_goes_on_and_the_checkpoint_is_that_of_its_own_step(data, tmp_path, stage):
    layout = {"ranks": 2, "stage": stage, "eval_every": 0, "recipe": "paper"}
    first = partial(hold_the_disk, tmp_path, "1")
    job = start(tmp_path / "run", data, first=first, steps=6, save_every=3, **layout)
    assert job.until(lambda: len(metrics(job.out)) == 6)
    assert not saved_steps(job.out)
    (tmp_path / "go").touch()
    job.finish()
    assert len(list(tmp_path.glob("rank-*-wrote"))) == 2
    folders = [
        folder_of(run, 3)
        for run in (job.out, train(tmp_path / "short", data, steps=3, **layout).out)
    ]
    for prefix in STATES:
        torch.testing.assert_close(
            *(dict(read_tensors(f, prefix)) for f in folders), atol=0, rtol=0
        )
    assert read_record(folders[0]).counters == read_record(folders[1]).counters


@pytest.mark.full
def test_a_kill_while_one_rank_still_writes_leaves_no_checkpoint(data, trained, tmp_path):
    settings = {"ranks": 2, "stage": 1, "steps": 10, "save_every": 4, "recipe": "paper"}
    job = start(tmp_path / "run", data, first=partial(hold_the_disk, tmp_path, "1"), **settings)
    assert job.until(lambda: len(metrics(job.out)) == 8)
    job.kill()
    assert not saved_steps(job.out)
    assert weights(train(job.out, data, **settings).out) == weights(trained.out)
    assert not list(job.out.glob("checkpoints/.*"))


@pytest.mark.full
def test_a_disk_that_never_answers_is_a_hang(data, tmp_path):
    job = start(
        tmp_path / "run", data, first=partial(hold_the_disk, tmp_path, "0"), steps=1, hang_timeout=4
    )
    assert job.wait(60) == [1]
    assert "no progress for 4 s" in job.log


def test_the_library_reads_the_files():
    part = {"a": torch.randn(3, 5), "empty": torch.zeros(0, 4), "é": torch.randn(7)}
    read = safetensors.torch.load(b"".join(saving._as_safetensors(part)))
    torch.testing.assert_close(read, part, atol=0, rtol=0)
