"""Damage is found when a file is opened, and a read error that passes is not taken for it."""

import errno
import shutil
from functools import partial

import pytest

import unicoder
from tests.corpora import contents, write
from tests.job import metrics
from tests.runtime.test_faults import before_steps, poison
from tests.training import full, refused, start
from unicoder.errors import TransientError, UserError
from unicoder.trainer.base import files
from unicoder.trainer.base.outputs import RECORD
from unicoder.trainer.model_files import saved_model
from unicoder.trainer.runtime.checkpoint import folder_of, newest_intact, saved_steps
from unicoder.trainer.runtime.run_folder import check_run_folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained.out, tmp_path / "run")


@pytest.mark.parametrize("failures", [1, 100])
def test_a_read_error_never_condemns_a_checkpoint(run, monkeypatch, failures):
    errors, sha256 = [OSError(errno.EIO, "Input/output error")] * failures, files.sha256

    def unreliable(path):
        if errors:
            raise errors.pop()
        return sha256(path)

    monkeypatch.setattr(files, "sha256", unreliable)
    monkeypatch.setattr(files, "PAUSES", (0, 0))
    if failures == 1:
        assert newest_intact(run).step == 10
    else:
        with pytest.raises(OSError, match="Input/output") as raised:
            newest_intact(run)
        assert files.kind_of(raised.value) is TransientError
    assert [path.name for path in (run / "checkpoints").iterdir()] == ["step-000000010"]


@pytest.mark.parametrize("name", ["model/model", "checkpoints/step-000000010/model-0000"])
def test_zeros_in_the_weights_are_refused_by_every_command(run, data, cli, tmp_path, name):
    with (weights := run / f"{name}.safetensors").open("r+b") as file:
        file.seek(weights.stat().st_size // 2)
        file.write(bytes(40_000))
    model, out = weights.parent, ("--lang", "en", "--out", tmp_path / "out")
    lines = write(tmp_path, {"lines": ["Hi"]}) / "lines"
    for words in (
        ("embed", lines, "--model", model, *out),
        ("evaluate", "retrieval", "--model", model, "--data", data),
        ("export", model, *out),
    ):
        code, _, said = cli(*words)
        assert (code, f"{weights} is damaged" in said) == (2, True)


def test_a_checkpoint_that_is_removed_while_it_is_read_gives_way_to_the_next(run, monkeypatch):
    shutil.rmtree(run / "model")
    expected, read = unicoder.load(run).embed(["Hi"], "en"), saved_model.read_tensors

    def as_training_goes_on(folder):
        if saved_steps(run) == [10]:
            folder.rename(folder_of(run, 11))
        return read(folder)

    monkeypatch.setattr(saved_model, "read_tensors", as_training_goes_on)
    assert (unicoder.load(run).embed(["Hi"], "en") == expected).all()


@pytest.mark.parametrize("name", ["config.json", "checkpoint.json"])
def test_a_damaged_checkpoint_is_set_aside_with_all_that_it_holds(run, name):
    (run / RECORD).unlink()  # as release 0.1.0 left it
    newer = shutil.copytree(folder_of(run, 10), folder_of(run, 11))
    write(
        run / "checkpoints",
        {
            f"{newer.name}/{name}": ["{"],
            f"{newer.name}/notes": ["mine"],
            f"damaged-{newer.name}/notes": ["earlier"],
        },
    )
    check_run_folder(run)
    assert newest_intact(run).step == 10
    assert sorted(path.read_text() for path in run.glob("checkpoints/damaged-*/notes")) == [
        "earlier\n",
        "mine\n",
    ]


@pytest.mark.full
def test_a_run_can_be_used_while_it_trains(data, tmp_path):
    job = start(tmp_path / "run", data, steps=10**6, save_every=1, keep_checkpoints=1)
    try:
        assert job.until(lambda: saved_steps(job.out))
        first = len(metrics(job.out))
        while len(metrics(job.out)) < first + 15:
            assert unicoder.load(job.out).embed(["Hi"], "en").shape == (1, 32)
            assert job.ranks[0].is_alive()
    finally:
        job.kill()


def test_a_short_run_of_none_but_non_finite_steps_leaves_no_model(data, tmp_path):
    first = partial(before_steps, range(4), 0, poison)
    assert "non-finite" in refused(tmp_path / "run", data, first=first, steps=3)
    with pytest.raises(UserError, match="no model in"):
        unicoder.load(tmp_path / "run")


@pytest.mark.parametrize(
    "name",
    [
        "train/mono/en-00000.tar",
        full("train/parallel/en.fr-00000.tar"),
        full("token_counts.npy"),
        full("tokenizer.model"),
        full("sources/en.fr.seen.npz"),
        full("sources/en.counts.npy"),
    ],
)
def test_preparing_again_mends_a_damaged_file(corpus, tmp_path, monkeypatch, name):
    monkeypatch.setattr("unicoder.trainer.corpus.negatives.FEWEST_STEPS", 1)
    settings = {"out": tmp_path / "data", "vocab_size": 700, "langs": "en,fr", "workers": 1}
    unicoder.prepare(corpus, **settings)
    before, whole = contents(tmp_path / "data"), (path := tmp_path / "data" / name).read_bytes()
    path.write_bytes(whole[:99] if "sources" in name else whole[:99] + b"?" + whole[100:])
    unicoder.prepare(corpus, **settings)
    assert contents(tmp_path / "data") == before


def test_a_truncated_record_is_a_message(cli, corpus, data, run, tmp_path):
    (shutil.copytree(data, tmp_path / "data") / "sources/sources.json").write_text('{"form')
    assert "again with --fresh" in cli("prepare", corpus, "--out", tmp_path / "data")[2]
    (run / "config.yaml").write_text("")
    for words in (("inspect", run), ("pretrain", "--resume", run)):
        code, _, said = cli(*words)
        assert (code, "config.yaml is missing or damaged" in said) == (2, True)
