"""The shipped scripts, unedited, under a real SLURM, from a folder that `unicoder init` made."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.corpora import contents
from tests.job import metrics, weights
from tests.labelled import write_animals
from tests.slurm.cluster import PATH, running, wait_for
from tests.training import ROOT, curve, flags, train

STEPS = 30
pytestmark = pytest.mark.xdist_group("slurm")


@pytest.fixture(scope="module")
def cluster():
    if not shutil.which("slurmctld", path=PATH):
        message = "no SLURM here: apt-get install slurmd slurmctld slurm-client munge"
        (pytest.fail if os.environ.get("REQUIRE_SLURM") else pytest.skip)(message)
    # Not under pytest's own folder: munge wants every parent of its socket open to all.
    with tempfile.TemporaryDirectory() as folder, running(Path(folder)) as slurm:
        yield slurm


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster("scancel", "--me")
    wait_for(lambda: not cluster("squeue", "--noheader"))


@pytest.fixture
def home(tmp_path, cli):
    folder = tmp_path / "my project"
    assert cli("init", folder)[0] == 0
    with (folder / "slurm" / "site.sh").open("a") as site:
        site.write("export OMP_NUM_THREADS=1\n")
    return folder


@pytest.fixture(scope="module")
def undisturbed(data, tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole") / "run", data, ranks=2, stage=1, steps=STEPS).out


def submit(slurm, home, data, *options, out="run", **settings):
    words = flags(data, **{"steps": STEPS, **settings})[2:]  # the script's own DeepSpeed file
    return slurm(
        "sbatch", "--parsable", *options, "slurm/pretrain.sbatch", *words, "--out", out, cwd=home
    )


def log_of(home, job):
    return (home / f"slurm-{job}.out").read_text()


def task(home, rank):
    """The process of one rank, and not a worker that it has forked."""
    for process in psutil.process_iter(["cwd", "cmdline", "environ"]):
        mine = process.info["cwd"] == str(home) and "python" in process.name()
        mine = mine and process.info["environ"].get("SLURM_PROCID") == str(rank)
        if mine and "python" not in process.parent().name():
            return process
    raise LookupError(rank)


def hold(home, run):
    """Freeze the job in mid-run, so that it cannot finish before the scheduler has acted."""
    wait_for((run / "starts.jsonl").exists)
    leader = task(home, 0)
    wait_for(lambda: len(metrics(run)) > 3)
    leader.suspend()
    return leader


def assert_came_back_once_and_lost_nothing(slurm, home, job, run, undisturbed):
    state = slurm.ended(job)
    assert (state["JobState"], state["Restarts"]) == ("COMPLETED", "1"), log_of(home, job)
    assert log_of(home, job).count("running: 2 ×") == 2
    assert "Traceback" not in log_of(home, job)
    assert weights(run) == weights(undisturbed)
    assert curve(run, "step", "loss") == curve(undisturbed, "step", "loss")
    assert not list(home.glob(".unicoder-*"))


def test_a_pre_empted_job_comes_back_by_itself(slurm, home, data, undisturbed):
    name = """a run's "name" $HOME *"""
    job = submit(slurm, home, data, out=name)
    hold(home, home / name)  # SLURM wakes it, with the signal
    slurm("sbatch", "-p", "high", "-N2", "--exclusive", "--wrap", "sleep 1", cwd=home)
    assert_came_back_once_and_lost_nothing(slurm, home, job, home / name, undisturbed)
    assert "stopped by a signal, and saved" in log_of(home, job)


@pytest.mark.full
def test_a_job_at_its_time_limit_comes_back_by_itself(slurm, home, data, undisturbed):
    job = submit(slurm, home, data)
    hold(home, home / "run")
    slurm("scontrol", "update", f"job={job}", "TimeLimit=5")  # the script's warning is now due
    wait_for(lambda: "requeuing" in log_of(home, job))
    slurm("scontrol", "update", f"job={job}", "TimeLimit=60")
    assert_came_back_once_and_lost_nothing(slurm, home, job, home / "run", undisturbed)
    assert "stopped by a signal, and saved" in log_of(home, job)


@pytest.mark.full
def test_a_job_that_loses_a_rank_comes_back_by_itself(slurm, home, data, undisturbed):
    job = submit(slurm, home, data, save_every=3, keep_checkpoints=1)
    leader = hold(home, home / "run")
    task(home, 1).send_signal(signal.SIGKILL)
    leader.resume()
    assert_came_back_once_and_lost_nothing(slurm, home, job, home / "run", undisturbed)
    assert "rank 1 on" in log_of(home, job)


def test_scancel_saves_and_does_not_requeue(slurm, home, data):
    job = submit(slurm, home, data, steps=100_000)
    wait_for(lambda: len(metrics(home / "run")) > 3)
    slurm("scancel", job)
    state = slurm.ended(job)
    assert (state["JobState"], state["Restarts"]) == ("CANCELLED", "0")
    assert "requeuing" not in log_of(home, job)
    assert len(list((home / "run").glob("checkpoints/step-*"))) == 1, log_of(home, job)


@pytest.mark.full
def test_a_job_that_keeps_crashing_gives_up(slurm, home, data):
    (home / "slurm" / "site.sh").write_text("PYTHON=false\n")
    state = slurm.ended(job := submit(slurm, home, data))
    assert (state["JobState"], state["Restarts"]) == ("FAILED", "2")
    assert "3 crashes with no progress" in log_of(home, job)


@pytest.mark.full
def test_with_no_data_the_bare_script_says_how_to_prepare_it(slurm, home, corpus):
    job = slurm("sbatch", "--parsable", "slurm/pretrain.sbatch", cwd=home)
    state = slurm.ended(job)
    assert (state["ExitCode"], state["Restarts"]) == ("2:0", "0")
    assert log_of(home, job).count("unicoder prepare CORPUS --out data/shards") == 1

    job = slurm(
        "sbatch", "--parsable", "slurm/prepare.sbatch", corpus, "--vocab-size", 900, cwd=home
    )
    assert slurm.ended(job)["JobState"] == "COMPLETED", log_of(home, job)
    assert json.loads((home / "data/shards/manifest.json").read_text())["vocab_size"] == 900


@pytest.mark.full
def test_a_job_array_prepares_what_one_process_would(slurm, home, corpus, cli):
    flags = corpus, "--vocab-size", 900, "--workers", 1
    array = "--array=1-2", "--cpus-per-task=1", "--mem=1G"
    slurm("sbatch", "--wait", *array, "slurm/prepare.sbatch", *flags, cwd=home)
    logs = [path.read_text() for path in home.glob("slurm-*_?.out")]
    assert [sum(text in log for log in logs) for text in ("wrote", "training the tok")] == [2, 1]
    cli("prepare", *flags, "--out", home / "alone")
    assert contents(home / "data/shards") == contents(home / "alone")


@pytest.mark.full
def test_a_job_array_mines_what_one_process_would(slurm, home, corpus, trained, cli):
    texts = (next(corpus.glob(f"mono/{language}/*")) for language in ("en", "fr"))
    flags = *texts, "--langs", "en,fr", "--model", trained.out, "--min-score", 0, "--out"
    array = "--array=1-2", "--cpus-per-task=1", "--mem=1G"
    slurm("sbatch", "--wait", *array, "slurm/mine.sbatch", *flags, "pairs.tsv", cwd=home)
    logs = [path.read_text() for path in home.glob("slurm-*_?.out")]
    assert [sum(text in log for log in logs) for text in ("pairs reach", "searching")] == [2, 1]
    cli("mine", *flags, home / "alone.tsv")
    assert (home / "pairs.tsv").read_text() == (home / "alone.tsv").read_text()


@pytest.mark.full
def test_fine_tuning_is_requeued_and_ends_with_its_table(slurm, home, trained):
    flags = "classify", "--model", trained.out, "--data", write_animals(home / "animals")
    more = "--epochs", 40, "--loader-workers", 0
    job = slurm("sbatch", "--parsable", "slurm/finetune.sbatch", *flags, *more, cwd=home)
    wait_for(lambda: metrics(home / "runs/finetune"))
    slurm("scancel", "--signal=USR1", job)
    state = slurm.ended(job)
    assert (state["JobState"], state["Restarts"]) == ("COMPLETED", "1"), log_of(home, job)
    assert "batch 32" in log_of(home, job)
    assert "fr" in json.loads((home / "runs/finetune/results.json").read_text())["test"]


@pytest.mark.full
def test_adapting_on_two_nodes_is_requeued_and_ends_with_its_report(slurm, home, corpus, trained):
    flags = corpus, "--model", trained.out, "--steps", 60, "--loader-workers", 0
    job = slurm("sbatch", "--parsable", "--nodes=2", "slurm/adapt.sbatch", *flags, cwd=home)
    wait_for(lambda: metrics(home / "runs/adapt"))
    slurm("scancel", "--signal=USR1", job)
    state = slurm.ended(job)
    assert (state["JobState"], state["Restarts"]) == ("COMPLETED", "1"), log_of(home, job)
    assert "running: 2 ×" in log_of(home, job)
    assert json.loads((home / "runs/adapt/report.json").read_text())["steps"] == 60


@pytest.mark.full
def test_two_jobs_share_a_node_with_a_task_for_each_gpu(slurm, home, data):
    with (home / "slurm" / "site.sh").open("a") as site:
        site.write("export CUDA_VISIBLE_DEVICES=4,5\n")  # as SLURM sets it for real GPUs
    options = "--nodes=1", "--nodelist=127.0.0.1", "--gres=gpu:2"
    jobs = [submit(slurm, home, data, *options, out=out, steps=100_000) for out in ("a", "b")]
    wait_for(lambda: metrics(home / "a") and metrics(home / "b"))
    for job in jobs:
        assert slurm.show(job)["JobState"] == "RUNNING"
        assert "running: 2 ×" in log_of(home, job)


@pytest.mark.full
def test_a_job_submitted_from_an_interactive_shell_is_one_job(slurm, home, data):
    words = shlex.join(map(str, flags(data, steps=2)[2:]))
    shell = "--ntasks-per-node=3", "--cpus-per-task=7", "--mem-per-cpu=1M", "--nodes=1", "--pty"
    command = shlex.join(
        ["srun", *shell, "bash", "-c", f"sbatch --parsable slurm/pretrain.sbatch {words} >id"]
    )
    slurm("script", "--quiet", "--return", "--command", command, "/dev/null", cwd=home)
    job = (home / "id").read_text().strip()
    assert slurm.ended(job)["JobState"] == "COMPLETED", log_of(home, job)
    assert log_of(home, job).count("running:") == log_of(home, job).count("running: 2 ×") == 1


def test_any_usual_way_of_asking_for_resources_works(slurm, home):
    """The trainer is a stand-in that reports what its task was given."""
    report = "echo task $SLURM_STEP_NUM_TASKS $SLURM_CPUS_PER_TASK $SLURM_GPUS_ON_NODE $BIND"
    (home / "python").write_text(f"#!/bin/sh\n{report}\n")
    (home / "python").chmod(0o755)
    (home / "slurm/site.sh").write_text(
        "srun() { BIND=$(grep -oP 'gpu-bind=\\K\\w+' <<<$*) command srun \"$@\"; }\n"
        "PYTHON=./python\n[[ $GPUS ]] && export CUDA_VISIBLE_DEVICES=0,1,2,3,4,5,6,7\n"
    )
    expected = {  # tasks, and the cores and GPUs that each sees
        "--mem=10G": "2 32 8",
        "--mem-per-gpu=1G": "2 32 8",
        "--cpus-per-task=6 --ntasks-per-node=2": "4 6 8",
        "--gpus-per-node=2": "2 32 2",
        "--gres=gpu:2": "2 32 2",
        "--gpus-per-task=1": "2 32 8",
        "--gpus-per-task=1 --export=ALL,GPUS=real": "16 4 8",
    }
    jobs = {
        asked: slurm("sbatch", "--parsable", *asked.split(), "slurm/pretrain.sbatch", cwd=home)
        for asked in expected
    }
    for job in jobs.values():
        slurm.ended(job)
    more = "--gpus-per-node=8", "--export=ALL,GPUS=real", "slurm/finetune.sbatch"
    jobs["fine-tuning on 8"], expected["fine-tuning on 8"] = (
        slurm("sbatch", "--parsable", "-c8", *more, cwd=home),
        "8 1 8",
    )
    slurm.ended(jobs["fine-tuning on 8"])
    found = {asked: set(log_of(home, job).splitlines()) for asked, job in jobs.items()}
    assert found == {asked: {f"task {given} none"} for asked, given in expected.items()}


def test_the_scripts_pass_shellcheck():
    scripts = [
        *ROOT.glob("slurm/*.sbatch"),
        ROOT / "slurm/launch.sh",
        ROOT / ".ci/run",
        ROOT / "scripts/install.sh",
    ]
    checked = subprocess.run([Path(sys.executable).with_name("shellcheck"), *scripts], check=False)
    assert checked.returncode == 0


@pytest.mark.full
def test_the_site_can_wrap_each_task_and_give_srun_options(slurm, home, data):
    """The wrapper stands in for Apptainer: like a container, it hides SLURM's own commands."""
    (home / "enter").write_text('touch "$1-$SLURM_PROCID-$MARK"; shift; PATH=/nowhere exec "$@"\n')
    with (home / "slurm" / "site.sh").open("a") as site:
        site.write('CONTAINER=(bash enter "an image")\nSRUN_OPTIONS=(--export=ALL,MARK=marked)\n')
    job = submit(slurm, home, data, steps=2)
    assert slurm.ended(job)["JobState"] == "COMPLETED", log_of(home, job)
    assert sorted(path.name for path in home.glob("an image-*")) == [
        "an image-0-marked",
        "an image-1-marked",
    ]
    (home / "an image-0-marked").unlink()
    job = slurm("sbatch", "--parsable", "slurm/prepare.sbatch", "--help", cwd=home)
    assert slurm.ended(job)["JobState"] == "COMPLETED", log_of(home, job)
    assert (home / "an image-0-marked").exists()


@pytest.mark.full
def test_the_doctor_trains_on_two_nodes_and_ends_with_a_verdict(slurm, home):
    """Its verdict on speed is left out, as other tests share the processor."""
    state = slurm.ended(job := slurm("sbatch", "--parsable", "slurm/doctor.sbatch", cwd=home))
    log = log_of(home, job)
    for check in ("folder", "kernels", "resuming", "training"):
        assert f"checked {check}: passed" in log, log
    assert ("GB/s" in log, "flags to use" in log, state["Restarts"]) == (True, True, "0")
    assert list((home / "runs").iterdir()) == []
