"""What each release stored still opens, and means the same."""

import json
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest

import unicoder
from tests.job import Job, metrics
from tests.released.store import (
    ADAPT,
    DEFAULT,
    EMBED,
    EXPORT,
    FINETUNE,
    HERE,
    PARALLEL,
    PREPARE,
    PRETRAIN,
    SEARCH,
    TAUGHT,
    TEXTS,
)
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.model_files.model_folder import read_scores
from unicoder.trainer.runtime.origin import history
from unicoder.trainer.runtime.trackers import TrackerState
from unicoder.trainer.tokenizer import parse_tokenizer

RELEASES = sorted(HERE.glob("*.tar.xz"))
since_0_2 = pytest.mark.parametrize("expected", RELEASES[1:], indirect=True, ids=lambda p: p.name)
since_0_3 = pytest.mark.parametrize("expected", RELEASES[2:], indirect=True, ids=lambda p: p.name)


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def expected(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def test_this_release_is_kept():
    assert (HERE / f"{unicoder.__version__}.tar.xz").exists(), "run python -m tests.released.store"


def test_a_run_resumes_by_its_recipe_on_its_shards_as_it_would_have(expected, tmp_path):
    job = Job(tmp_path / "run", f"{PRETRAIN} run --steps 6".split()[1:])
    assert "from step 4" in job.finish().log
    losses = [line["loss"] for line in metrics(job.out)]
    assert losses == pytest.approx(expected["losses"], abs=1e-3)


@since_0_2
def test_a_run_resumes_with_its_teachers_vectors_and_muons_state(expected, tmp_path):
    kept = {path: path.stat().st_mtime for path in Path("taught/teacher").iterdir()}
    job = Job(tmp_path / "taught", f"{TAUGHT} taught --steps 6".split()[1:])
    assert "from step 4" in job.finish().log
    losses = [line["loss"] for line in metrics(job.out)]
    assert losses == pytest.approx(expected["taught"], abs=1e-3)
    assert kept == {path: path.stat().st_mtime for path in kept} != {}


@since_0_2
def test_the_records_of_an_output_a_tracker_and_an_origin_are_understood(expected, cli):
    before = np.load("vectors.npy")
    assert cli(*EMBED.split())[0] == 0  # without its record, this would take --overwrite
    np.testing.assert_allclose(np.load("vectors.npy"), before, atol=1e-4)
    assert TrackerState.read(Path("taught/.unicoder-wandb.json")) == TrackerState("kept", 4)
    assert len(history("taught")) == 2


@pytest.mark.parametrize("model", ["run/model", "run/checkpoints/step-000000004"])
def test_a_model_gives_the_same_vectors(expected, model):
    vectors = unicoder.load(model).embed(TEXTS, lang="en")
    np.testing.assert_allclose(vectors, expected["vectors"], atol=1e-4)


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer.xlm.json"])
def test_a_foreign_tokenizer_gives_the_same_ids(expected, name):
    tokenizer = parse_tokenizer(name, Path(name).read_bytes(), name)
    assert tokenizer.encode(TEXTS) == expected["ids"][name]


def test_an_export_is_replaced_by_a_new_one(expected, cli):
    os.utime("exported/model.safetensors", (0, 0))
    assert cli(*EXPORT.split())[0] == 0
    assert Path("exported/model.safetensors").stat().st_mtime > 0


def test_shards_take_more_text_and_keep_their_tokenizer(expected, cli):
    before = Dataset("shards").manifest.fingerprints()
    Path("corpus/mono/en/more.txt").write_text("A line that was not there before.\n")
    assert cli(*PREPARE.split())[0] == 0
    after = Dataset("shards").manifest.fingerprints()
    assert (after != before, after["tokenizer"]) == (True, before["tokenizer"])


def test_a_fine_tuned_model_is_not_trained_again_and_predicts_the_same(expected, tmp_path):
    kept = Path("tuned/predictions/fr.jsonl")
    before = list(map(json.loads, kept.read_text().splitlines()))
    kept.unlink()
    job = Job(tmp_path / "tuned", FINETUNE.split()[1:], command="finetune")
    assert "running:" not in job.finish().log
    after = map(json.loads, kept.read_text().splitlines())
    assert list(after) == [pytest.approx(line, abs=2e-4) for line in before]


@since_0_2
def test_a_fine_tuned_models_card_keeps_the_score_that_chose_its_epoch(expected, cli):
    assert cli(*EXPORT.split())[0] == 0
    assert "the score that chose the epoch was 50.0%" in Path("exported/README.md").read_text()


@since_0_3
def test_a_run_of_the_default_recipe_is_extended_as_a_longer_one_would_run(expected, tmp_path):
    assert read_scores(Path("default/best")).step == 4
    job = Job(tmp_path / "default", f"{DEFAULT} default --steps 6".split()[1:])
    assert "from step 2" in job.finish().log
    losses = [line["loss"] for line in metrics(job.out)]
    assert losses == pytest.approx(expected["default"], abs=1e-3)


@since_0_3
def test_a_search_run_resumes_with_its_hard_negatives(expected, tmp_path):
    job = Job(tmp_path / "search", SEARCH.split()[1:], command="finetune").finish()
    assert ("from step 2" in job.log, "mining hard" in job.log) == (True, False)
    assert metrics(job.out)[-1]["loss"] == pytest.approx(expected["searching"][-1], abs=1e-3)


@since_0_3
def test_projected_labels_are_not_made_again(expected, tmp_path):
    before = json.loads(Path("projected/results.json").read_text())
    job = Job(tmp_path / "projected", PARALLEL.split()[1:], command="finetune").finish()
    assert ("labelling" in job.log, "running:" in job.log) == (False, False)
    assert json.loads(Path("projected/results.json").read_text()) == before


@since_0_3
def test_an_adaptation_keeps_its_plan_and_its_report(expected, tmp_path):
    kept = [Path("adapted", name) for name in ("adapt.json", "report.json", "model/config.json")]
    before = [json.loads(path.read_text()) for path in kept]
    job = Job(tmp_path / "adapted", ADAPT.split()[1:], command="adapt").finish()
    assert "from step 2" in job.log
    assert [json.loads(path.read_text()) for path in kept] == before
