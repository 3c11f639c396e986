import shutil

import pytest
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from tests.fault_drill import drill
from tests.job import metrics, weights
from tests.training import assert_same_training, curve, full, refused, train, write_config
from unicoder.trainer.corpus.options import Options, Sizes
from unicoder.trainer.corpus.prepare import prepare
from unicoder.trainer.model_files.model_folder import find_model
from unicoder.trainer.runtime.checkpoint import folder_of, saved_steps

LOGGED = "step", "loss", "lr", "grad_norm", "tokens"


@pytest.fixture(scope="module")
def six_steps(data, tmp_path_factory):
    return train(
        tmp_path_factory.mktemp("six") / "run",
        data,
        steps=6,
        save_every=1,
        decay="inverse-sqrt",
        alpha=0,
        mask_rate=0.15,
    ).out


@pytest.fixture
def run(six_steps, tmp_path):
    return shutil.copytree(six_steps, tmp_path / "run")


@pytest.mark.parametrize(
    "layout",
    [
        {"ranks": 1, "stage": 0},
        full({"ranks": 2, "stage": 1, "precision": "bf16", "micro_batch_size": 2}),
        full({"ranks": 2, "stage": 2, "tensor_parallel": 2}),
        full({"ranks": 3, "stage": 3}),
        full({"ranks": 2, "stage": "zero3_offload", "precision": "bf16"}),
    ],
    ids=lambda layout: " ".join(f"{key}={value}" for key, value in layout.items()),
)
def test_eight_steps_extended_to_ten_are_ten_bit_for_bit_with_dropout(data, tmp_path, layout):
    layout = layout | {"dropout": 0.1, "planned_steps": 10, "warmup": 2}
    whole = train(tmp_path / "whole", data, steps=10, **layout).out
    for steps in (8, 10):
        parts = train(tmp_path / "parts", data, steps=steps, **layout)
    assert "from step 4" in parts.log
    assert curve(parts.out, *LOGGED) == curve(whole, *LOGGED)
    assert weights(parts.out) == weights(whole)


@pytest.mark.full
def test_a_run_moves_between_ranks_stages_and_tensor_parallel_sizes(data, reference, tmp_path):
    for steps, layout in {
        4: {"ranks": 2, "stage": 1},
        8: {"ranks": 1, "stage": 1},
        12: {"ranks": 3, "stage": 3},
        16: {"ranks": 2, "stage": 2, "tensor_parallel": 2},
        20: {"ranks": 1, "stage": 0},
    }.items():
        job = train(tmp_path / "run", data, steps=steps, dropout=0, **layout)
    assert "changed ranks: 2 → 1" in job.log
    assert_same_training(job.out, reference)


@pytest.mark.full
def test_kills_at_random_moments(data, tmp_path):
    assert drill(data, tmp_path, kills=5, seed=1)["saving"] > 0


def test_the_last_three_checkpoints_are_kept(run):
    assert saved_steps(run) == [4, 5, 6]


@pytest.mark.parametrize("name", ["adam-mean-0000.safetensors", full("checkpoint.json")])
def test_a_damaged_checkpoint_gives_way_and_no_step_is_logged_twice(data, run, six_steps, name):
    path = folder_of(run, 6) / name
    path.write_bytes(path.read_bytes().replace(b"6", b"7"))
    log = train(run, data, steps=6, save_every=1).log
    assert "warning: the checkpoint of step 6 is damaged" in log
    assert "from step 5" in log
    assert weights(run) == weights(six_steps)
    assert curve(run, *LOGGED) == curve(six_steps, *LOGGED)
    events = [
        e
        for file in sorted(run.glob("tensorboard/events*"))
        for e in EventFileLoader(str(file)).Load()
    ]
    assert [e.step for e in events for v in e.summary.value if v.tag == "loss"] == [
        1,
        2,
        3,
        4,
        5,
        6,
    ]


def test_with_every_checkpoint_damaged_nothing_is_overwritten(data, run):
    for path in run.glob("checkpoints/*/model-0000.safetensors"):
        path.unlink()
    assert "every checkpoint" in refused(run, data)
    assert (saved_steps(run), len(metrics(run))) == ([4, 5, 6], 6)


def test_a_checkpoint_of_a_later_release_is_left_alone(data, run):
    path = folder_of(run, 6) / "checkpoint.json"
    path.write_text(path.read_text().replace('"format": 1', '"format": 99'))
    assert "upgrade unicoder-trainer" in refused(run, data)
    assert saved_steps(run) == [4, 5, 6]


def test_a_finished_run_is_left_as_it_is(data, run, six_steps):
    assert "finished at step 6" in train(run, data, steps=6).log
    assert "already past --steps 3" in train(run, data, steps=3).log
    assert (metrics(run), weights(run)) == (metrics(six_steps), weights(six_steps))


def test_an_extended_run_gives_its_latest_weights(data, run):
    assert find_model(run) == run / "model"
    earlier = shutil.copytree(run / "model", run.parent / "earlier")
    shutil.copytree(earlier, train(run, data, steps=7).out / "model", dirs_exist_ok=True)
    assert find_model(run) == folder_of(run, 7)


def test_a_changed_setting_is_honoured_and_reported(data, run, tmp_path):
    config = write_config(tmp_path / "ds.json", gradient_clipping=1)
    log = train(run, data, steps=16, lr=1e-3, stage=config).log
    assert "changed lr: 0.003 → 0.001" in log
    assert "changed gradient_clipping: 5.0 → 1.0" in log
    assert metrics(run)[-1]["lr"] == pytest.approx(1e-3 / 2)


@pytest.mark.parametrize("change", [{"hidden": 64}, full({"seed": 2}), full({"objectives": "mlm"})])
def test_a_setting_that_cannot_change_is_refused_by_name(data, run, change):
    assert f"another --{next(iter(change))} (" in refused(run, data, ranks=2, **change)


@pytest.mark.full
def test_data_prepared_again_is_refused_naming_what_differs(corpus, dataset, run, tmp_path):
    changed = shutil.copytree(corpus, tmp_path / "corpus")
    (changed / "mono/fr/more.txt").write_text("Une phrase de plus.\n")
    sizes = Sizes(vocabulary=1001, block_tokens=1500, shard_bytes=5000)
    prepare(Options(changed, tmp_path / "text", sizes, tokenizer=dataset.tokenizer))
    assert "differs in: mono fr. Add --new-data" in refused(run, tmp_path / "text")
    assert "changed data: mono fr" in train(run, tmp_path / "text", new_data=True, steps=7).log

    prepare(Options(changed, tmp_path / "pieces", Sizes(vocabulary=900)))
    log = refused(run, tmp_path / "pieces", new_data=True)
    assert f"its ids mean other words; prepare it again with --tokenizer {run}" in log
