"""A command changes or removes only what an earlier run of it wrote."""

import os
import resource
import shutil

import pytest

from tests.corpora import write
from tests.job import Job
from tests.labelled import write_animals
from tests.training import refused, start, train
from unicoder.trainer.base.outputs import RECORD, OutputFile
from unicoder.trainer.model_files.model_folder import writing_tensors
from unicoder.trainer.runtime.checkpoint import saved_steps

OF_A_RUN = """config.yaml starts.jsonl metrics.jsonl origin.json .lock model/config.json
tensorboard/events.out.tfevents.1.00000 checkpoints/step-000000001/checkpoint.json""".split()
OF_FINE_TUNING = """best/config.json predictions/fr.jsonl results.md results.json results.png
report.json training.json .finetune.lock checkpoints/mine.pt""".split()
OF_THE_REST = """manifest.json train/mono/en-00000.tar sources/sources.json tokenizer.model
export.json README.md config.json model.safetensors recipe.yaml slurm/launch.sh .download.lock
corpus/mono/en/phrases.txt labelled/train.en.tsv out.npy out.tsv""".split()


def in_the_full_suite(*values):
    return [pytest.param(value, marks=pytest.mark.full) for value in values]


def plant(folder, names):
    return snapshot(write(folder, {name: [f'{{"theirs": "{name}"}}'] for name in names}))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fine_tune(out, model, data, *more):
    words = "classify", "--model", model, "--data", data, "--epochs", 1, "--loader-workers", 0
    return Job(out, [*words, *more], command="finetune")


@pytest.fixture(scope="module")
def tuned(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    return fine_tune(folder / "run", trained.out, write_animals(folder / "data")).finish().out


@pytest.fixture
def lines(tmp_path):
    return write(tmp_path, {"lines.txt": ["A cat."]}) / "lines.txt"


def test_every_command_leaves_a_folder_of_other_files_as_it_is(
    cli, corpus, data, trained, tuned, lines, tmp_path
):
    out = tmp_path / "theirs"
    before = plant(out, [*OF_A_RUN, *OF_FINE_TUNING, *OF_THE_REST])
    model, translating = ("--model", tuned, "--lang", "en"), ("--source", "en", "--target", "fr")
    pair = "--model", tuned, "--langs", "en,fr"
    for words in (
        ["prepare", corpus, "--out", out],
        ["prepare", corpus, "--out", out, "--fresh"],
        ["export", tuned, "--lang", "en", "--out", out],
        ["embed", lines, *model, "--out", out / "out.npy"],
        ["predict", lines, *model, "--out", out / "out.tsv"],
        ["translate", lines, "--translator", "none", *translating, "--out", out / "out.tsv"],
        ["mine", lines, lines, *pair, "--out", out / "out.tsv"],
        ["score", lines, lines, *pair, "--out", out / "out.tsv"],
        ["align", lines, lines, *pair, "--out", out / "results.md"],
        ["demo", "--out", out],
    ):
        code, _, said = cli(*words)
        assert (code, "choose another --out" in said) == (2, True), words
    assert "did not write" in refused(out, data)
    assert "did not write" in refused(out, data, dry_run=True)
    assert fine_tune(out, trained.out, tuned.parent / "data").wait() == [2]
    assert snapshot(out) == before
    assert cli("init", out)[0] == 0
    assert snapshot(out).items() >= before.items()


@pytest.mark.parametrize(
    "name",
    [OF_FINE_TUNING[0], *in_the_full_suite(*OF_FINE_TUNING[1:3], *OF_FINE_TUNING[-4:], *OF_A_RUN)],
)
def test_any_one_file_in_the_way_stops_fine_tuning_before_it_trains(trained, tuned, tmp_path, name):
    before = plant(tmp_path / "out", [name])
    job = fine_tune(tmp_path / "out", trained.out, tuned.parent / "data")
    assert (job.wait(), "running:" in job.log) == ([2], False)
    assert snapshot(tmp_path / "out").items() >= before.items()


@pytest.mark.parametrize("listed", [True, False], ids=["with its list", "as 0.1.0 left it"])
def test_what_the_user_adds_to_a_run_stays(data, tmp_path, listed):
    settings = {"save_every": 1, "keep_checkpoints": 1, "eval_every": 0, "recipe": "paper"}
    run = train(tmp_path / "run", data, steps=1, **settings).out
    if not listed:
        (run / RECORD).unlink()
    names = "notes.md", "checkpoints/step-000000001/scores.txt", "tensorboard/events.out.tfevents.x"
    added = {path: text for path, text in plant(run, names).items() if b"theirs" in text}
    train(run, data, steps=3, **settings)
    assert (snapshot(run).items() >= added.items(), saved_steps(run)) == (True, [1, 3])
    before = plant(run, ["model/README.md"])
    assert "holds model/README.md" in refused(run, data, steps=4)
    assert snapshot(run) == before


@pytest.mark.parametrize(
    "name", ["model", *in_the_full_suite("best", "checkpoints/keep-step-5000")]
)
def test_a_model_of_ours_that_the_user_put_there_is_the_users(trained, tuned, tmp_path, name):
    before = snapshot(shutil.copytree(trained.out / "model", tmp_path / "out" / name).parent)
    assert fine_tune(tmp_path / "out", tmp_path / "out" / name, tuned.parent / "data").wait() == [2]
    assert snapshot(tmp_path / "out").items() >= before.items()


def test_a_file_added_to_prepared_data_is_not_lost(cli, corpus, data, tmp_path):
    before = plant(shutil.copytree(data, tmp_path / "data"), ["train/mono/mine.tar"])
    assert "holds train/mono/mine.tar" in cli("prepare", corpus, "--out", tmp_path / "data")[2]
    assert snapshot(tmp_path / "data") == before


def test_fine_tuning_into_its_own_data_is_refused_the_first_time(trained, tmp_path):
    before = snapshot(data := write_animals(tmp_path / "data"))
    job = fine_tune(data, trained.out, data)
    assert (job.wait(), "would be read as data" in job.log, snapshot(data)) == ([2], True, before)


def test_a_file_is_replaced_only_while_it_is_as_we_wrote_it(cli, trained, lines, tmp_path):
    embed = "embed", lines, "--model", trained.out, "--lang", "en", "--out", tmp_path / "v.npy"
    assert [cli(*embed)[0], cli(*embed, "--layer", 0)[0]] == [0, 0]
    (tmp_path / "v.npy").write_text("edited")
    assert ("--overwrite" in cli(*embed)[2], (tmp_path / "v.npy").read_text()) == (True, "edited")
    assert [cli(*embed, "--overwrite")[0], cli(*embed)[0]] == [0, 0]


def test_of_two_commands_with_one_out_the_second_is_refused(trained, lines, tmp_path):
    words = "embed", lines, "--model", trained.out, "--lang", "en"
    with OutputFile(tmp_path / "v.npy", "embed").writing() as draft:
        second = Job(tmp_path / "v.npy", words[1:], command="embed")
        assert (second.wait(), "is being written by process" in second.log) == ([2], True)
        draft.write_text("the first one's")


def test_a_pipe_is_not_replaced_by_a_file(cli, data, tuned, lines, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    for words in (("embed", lines, "--model"), ("predict", lines, "--model"), ("export",)):
        assert cli(*words, tuned, "--lang", "en", "--out", pipe)[0] == 2
    assert (start(pipe, data).wait(), pipe.is_fifo()) == ([2], True)


def test_a_full_disk_is_an_os_error_when_the_tokenizer_meets_it(dataset, tmp_path):
    with pytest.raises(OSError, match="No space left"), writing_tensors(tmp_path):
        dataset.tokenizer.for_transformers().backend_tokenizer.save("/dev/full")


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))


def test_an_export_that_cannot_be_written_leaves_nothing(tuned, tmp_path):
    job = Job(tmp_path / "out", [tuned, "--lang", "en"], first=limit_file_size, command="export")
    assert (job.wait(), "File too large" in job.log, "Traceback" in job.log) == ([2], True, False)
    assert [path.suffix for path in tmp_path.iterdir()] == [".log"]
