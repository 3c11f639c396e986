import os
import shutil
import signal
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from torch.testing import assert_close

import unicoder
from tests.job import Job, metrics, weights
from tests.models import in_set, masked, random_segment, small_model
from tests.training import assert_same_training, refused, start, train
from unicoder.model.unicoder import TrainingPlan
from unicoder.trainer.data.example import Example
from unicoder.trainer.data.packing import pack
from unicoder.trainer.data.plan import ExampleStreams, Plan
from unicoder.trainer.objectives import objectives_named
from unicoder.trainer.objectives.distill import collate
from unicoder.trainer.pretrain import teacher as teaching
from unicoder.trainer.pretrain.teacher import languages_read, projected
from unicoder.trainer.runtime.origin import history
from unicoder.trainer.runtime.stopping import RESUMABLE


@pytest.fixture(scope="module")
def teacher(foreign, tmp_path_factory):
    """An XLM-R with another tokenizer than the data's, and 48 wide."""
    folder = tmp_path_factory.mktemp("teacher")
    transformers.AutoTokenizer.from_pretrained(foreign["xlm-r"]).save_pretrained(folder)
    config = transformers.AutoConfig.from_pretrained(foreign["xlm-r"], hidden_size=48)
    config.initializer_range = 0.5
    torch.manual_seed(0)
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    return folder


def mixed(teacher):
    objectives = {"objectives": "mlm,contrastive,distill", "contrastive_pairs": 3}
    return {**objectives, "teacher": teacher, "loss_weights": "distill=20"}


@pytest.fixture(scope="module")
def one_rank(data, teacher, tmp_path_factory):
    return train(tmp_path_factory.mktemp("distill") / "run", data, **mixed(teacher))


def test_the_loss_is_each_sides_distance_from_the_one_vector():
    model = small_model(plan=TrainingPlan(frozenset({"words", "distill"})))
    vectors = np.random.default_rng(0).standard_normal((2, 32), np.float32)
    pairs = [Example((random_segment(3 + n, 0), random_segment(7 + n, 1))) for n in (0, 1)]
    expected = sum(
        1 - F.cosine_similarity(model.encode(pack([Example((side,))]), 1).mean(0), vector, dim=0)
        for pair, vector in zip(pairs, torch.tensor(vectors), strict=True)
        for side in pair.segments
    )
    taught = [
        replace(pair, separate=True, teacher_vector=vector)
        for pair, vector in zip(pairs, vectors, strict=True)
    ]
    batch = pack([masked(9, 0), *taught, *in_set(pairs)], [collate])
    assert_close(model(batch, torch.ones(3))[0], expected)


def test_the_first_loss_is_the_distance_from_the_vectors_of_transformers(
    data, dataset, teacher, tmp_path
):
    settings = {"objectives": "distill", "teacher": teacher, "hidden": 48, "dropout": 0}
    run = train(tmp_path / "run", data, steps=1, lr=1e-12, warmup=0, **settings).out
    student, languages = unicoder.load(run), dataset.manifest.languages
    examples = ExampleStreams(dataset, objectives_named(["distill"]), languages, seed=1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(teacher)
    model = transformers.AutoModel.from_pretrained(teacher).eval()
    layer, distances = round(2 * model.config.num_hidden_layers / 3), []
    for each_id in Plan(examples, 10).ids(1).singles:
        sides = {languages[s.language]: s.tokens[1:-1] for s in examples[each_id].segments}
        read = languages_read(dataset.manifest, None)["-".join(sides)]
        encoded = tokenizer(dataset.tokenizer.decode(sides[read]), return_tensors="pt")
        theirs = model(**encoded, output_hidden_states=True).hidden_states[layer][0].mean(0)
        for language, ids in sides.items():
            ours = torch.tensor(student.embed_ids([ids], language, [1])[0, 0])
            distances.append(1 - F.cosine_similarity(ours, theirs.detach(), dim=0))
    assert metrics(run)[0]["loss/distill"] == pytest.approx(np.mean(distances), abs=2e-4)


def test_it_learns(one_rank):
    first, *_, last = metrics(one_rank.out)
    assert last["eval/loss/distill"] < 0.8 * first["eval/loss/distill"]


@pytest.mark.full
def test_the_ranks_do_not_change_the_training(data, teacher, one_rank, tmp_path):
    layout = {"ranks": 3, "stage": 3, "micro_batch_size": 2}
    assert_same_training(
        train(tmp_path / "run", data, **mixed(teacher), **layout).out, one_rank.out
    )


def test_a_run_keeps_its_vectors_and_resumes_without_the_teacher(data, teacher, one_rank, tmp_path):
    copy = shutil.copytree(teacher, tmp_path / "teacher")
    first = train(tmp_path / "run", data, steps=10, **mixed(copy))
    shutil.rmtree(copy)
    second = train(tmp_path / "run", data, **mixed(copy))
    assert "embeds" in first.log
    assert "embeds" not in second.log
    assert weights(second.out) == weights(one_rank.out)


@pytest.mark.parametrize("shortest_of", [pytest.param(1, marks=pytest.mark.full), 3])
def test_epochs_after_the_first_find_their_vectors(data, dataset, teacher, tmp_path, shortest_of):
    pairs = sum(group.sentences for group in dataset.manifest.groups if group.kind == "parallel")
    settings = {
        "objectives": "distill",
        "teacher": teacher,
        "eval_every": 0,
        "shortest_of": shortest_of,
    }
    job = train(tmp_path / "run", data, steps=3, batch_size=pairs // 2, **settings)
    assert f"embeds {pairs:,} sentences" in job.log


def test_a_changed_teacher_and_a_damaged_chunk_are_refused(data, teacher, foreign, tmp_path):
    copy, run = shutil.copytree(teacher, tmp_path / "teacher"), tmp_path / "run"
    train(run, data, steps=1, **mixed(copy))
    first, second, *_ = sorted((run / "teacher").iterdir())
    first.unlink()
    shutil.copytree(foreign["xlm-r"], copy, dirs_exist_ok=True)
    assert "is not the model that made" in refused(run, data, steps=2, **mixed(copy))
    shutil.copytree(teacher, copy, dirs_exist_ok=True)
    for piece in (run / "teacher").iterdir():
        piece.write_bytes(second.read_bytes()[:50])
    assert "is damaged; delete it" in refused(run, data, steps=2, **mixed(copy))


def test_a_dry_run_computes_no_vector(data, teacher, tmp_path):
    job = train(tmp_path / "run", data, dry_run=True, gpus=2, **mixed(teacher))
    assert "the teacher first embeds" in job.log
    assert not job.out.exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teacher": None}, "distill needs --teacher"),
        ({"objectives": "mlm"}, "add that to --objectives"),
        ({"teacher_lang": "sw"}, "--teacher-lang sw: the pairs are in"),
    ],
)
def test_settings_that_do_not_go_together(data, teacher, tmp_path, settings, message):
    assert message in refused(tmp_path / "run", data, **mixed(teacher) | settings)


def test_the_teacher_reads_the_language_that_it_is_told_to(dataset):
    assert languages_read(dataset.manifest, None)["en-fr"] == "en"
    assert languages_read(dataset.manifest, "fra")["en-fr"] == "fr"


@pytest.mark.parametrize(("width", "tolerance"), [(512, 1e-5), (300, 1e-5), (200, 0.2)])
def test_another_width_keeps_the_cosines(width, tolerance):
    vectors = np.random.default_rng(1).standard_normal((20, 300), np.float32) + 1
    unit, new = vectors / np.linalg.norm(vectors, axis=1, keepdims=True), projected(vectors, width)
    assert new.shape == (20, width)
    np.testing.assert_allclose(new @ new.T, unit @ unit.T, atol=tolerance)


def signal_at_the_first_chunk():
    original = teaching.projected

    def projected_then_signalled(*arguments):
        os.kill(os.getpid(), signal.SIGUSR1)
        return original(*arguments)

    teaching.projected = projected_then_signalled


def test_a_signal_stops_the_teacher_and_its_work_is_kept(data, teacher, one_rank, tmp_path):
    job = start(tmp_path / "run", data, first=signal_at_the_first_chunk, **mixed(teacher))
    assert job.wait() == [RESUMABLE], job.log
    assert len(list((job.out / "teacher").iterdir())) == 1
    assert weights(train(job.out, data, **mixed(teacher)).out) == weights(one_rank.out)


def test_a_users_own_folder_named_teacher_is_refused(data, teacher, tmp_path):
    own = shutil.copytree(teacher, tmp_path / "run/teacher")
    assert "did not write" in refused(tmp_path / "run", data, **mixed(own))


@pytest.mark.full
def test_resuming_takes_the_teacher_by_another_path_but_no_other(data, teacher, foreign, tmp_path):
    relative = mixed(teacher.name) | {"first": partial(os.chdir, teacher.parent), "steps": 1}
    run = train(tmp_path / "run", data, **relative).out
    Job(run, ["--resume", run, "--steps", 2]).finish()
    assert "is not the model that made" in refused(run, data, steps=3, **mixed(foreign["xlm-r"]))


@pytest.mark.parametrize(
    "layout",
    [
        {"ranks": 2, "stage": 1, "micro_batch_size": 25},
        pytest.param({"ranks": 3, "stage": 3, "micro_batch_size": 9}, marks=pytest.mark.full),
        pytest.param({"ranks": 2, "stage": 2, "micro_batch_size": 40}, marks=pytest.mark.full),
    ],
    ids=["sharded", "sharded unevenly", "whole"],
)
def test_word_alignment_and_similarity_losses_are_the_same_on_any_layout(
    data, teacher, tmp_path, layout
):
    settings = {"objectives": "contrastive", "contrastive_pairs": 40, "batch_size": 80}
    settings |= {"teacher": teacher, "link_weight": 1, "shortest_of": 3, "dropout": 0, "steps": 4}
    whole = train(tmp_path / "whole", data, micro_batch_size=80, **settings)
    assert_same_training(train(tmp_path / "parts", data, **settings, **layout).out, whole.out)


@pytest.mark.full
def test_a_run_keeps_its_teacher_and_its_card_names_it_once(data, teacher, foreign, tmp_path):
    settings = {"objectives": "contrastive", "batch_size": 32, "shortest_of": 3, "eval_every": 0}
    for steps in (1, 2):
        run = train(tmp_path / "run", data, steps=steps, teacher=teacher, **settings).out
    (card,) = history(str(run))
    assert f"Its teacher was `{teacher.name}`." in card
    assert "After step" not in card
    assert "holds a run with --teacher" in refused(run, data, steps=3, **settings)
    other = refused(run, data, steps=500, teacher=foreign["xlm-r"], **settings)
    assert "is not the model that made" in other


def test_the_word_alignment_loss_trains_beside_other_objectives_on_sharded_sets(data, tmp_path):
    """The later micro-batches then have no pair."""
    settings = {"objectives": "mlm,contrastive", "link_weight": 1, "steps": 2, "eval_every": 0}
    whole = train(tmp_path / "whole", data, **settings)
    assert_same_training(
        train(tmp_path / "parts", data, micro_batch_size=2, **settings).out, whole.out
    )
