"""The Python API, in the process that calls it."""

import inspect
import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import unicoder
from tests.job import metrics
from tests.labelled import write_animals
from tests.training import ROOT

STATE = """
import csv, json, logging, multiprocessing, os, signal, sys, warnings
import torch
from transformers.utils import logging as theirs
import unicoder

def state():
    numbers = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1
    root = logging.getLogger()
    return {
        "signals": [*map(signal.getsignal, numbers), signal.set_wakeup_fd(-1)],
        "environment": dict(os.environ),
        "logging": (root.level, root.manager.disable, list(root.handlers), theirs.get_verbosity()),
        "bars": (theirs.is_progress_bar_enabled(), theirs.set_tqdm_hook(None)),
        "warnings": list(warnings.filters),
        "torch": (torch.get_num_threads(), torch.get_rng_state().tolist()),
        "hooks": (sys.excepthook, csv.field_size_limit(), multiprocessing.get_start_method(True)),
        "deepspeed": "deepspeed" in sys.modules,  # and so no engine, which would tune malloc
        "ranks": torch.distributed.is_initialized(),
    }
"""
ONE_RUN = """
before = state()
small = dict(model="tiny", hidden=32, batch_size=8, eval_every=0)
unicoder.pretrain(data=sys.argv[1], out="run", steps=2, **small)
unicoder.inspect("run")
unicoder.load("run").embed(["Hi"], precision="auto")
print(json.dumps([name for name, value in state().items() if value != before[name]]))
"""
WHOLE_WAY = """
corpus, labels, foreign = sys.argv[1:]
small = dict(data="data", model="tiny", hidden=32, batch_size=16, warmup=2, eval_examples=8)
before = state()
unicoder.prepare(corpus, out="data", vocab_size=1000, langs=["en", "fr"], workers=1)
try:
    unicoder.pretrain(out="run", schedule="nothing", **small)
except unicoder.UserError as error:
    refusal = str(error)
state_of_run = unicoder.pretrain(out="run", steps=6, **small)
average = unicoder.evaluate("retrieval", model="run", data="data")["average"]
results = unicoder.finetune("classify", model="run", data=labels, out="tuned", epochs=1)
vectors = unicoder.load("run").embed(["Hi"], lang="en", precision="auto")
predicted = unicoder.load("tuned").predict(["Hi"], lang="en")
unicoder.load(foreign)
changed = [name for name, value in state().items() if value != before[name]]
print(json.dumps([changed, refusal, state_of_run, average, results, vectors.shape, predicted]))
"""


def test_training_and_loading_leave_the_callers_process_as_it_was(data, tmp_path):
    shown = subprocess.check_output([sys.executable, "-c", STATE + ONE_RUN, data], cwd=tmp_path)
    assert json.loads(shown) == []


@pytest.mark.full
def test_the_whole_way_in_one_process_which_is_left_as_it_was(corpus, foreign, tmp_path, cli):
    words = corpus, write_animals(tmp_path / "labels"), foreign["xlm-r"]
    shown = subprocess.check_output([sys.executable, "-c", STATE + WHOLE_WAY, *words], cwd=tmp_path)
    changed, refusal, state_of_run, average, results, shape, ((label, chance),) = json.loads(shown)
    assert changed == []
    assert "--schedule nothing" in refusal
    assert state_of_run == json.loads(cli("inspect", tmp_path / "run", "--json")[1])
    assert (state_of_run["step"], state_of_run["restarts"]) == (6, 0)
    assert results == json.loads((tmp_path / "tuned/results.json").read_text())
    here = unicoder.evaluate("retrieval", model=tmp_path / "run", data=tmp_path / "data")
    assert (average, shape) == (pytest.approx(here["average"]), [1, 32])
    (expected,) = unicoder.load(tmp_path / "tuned").predict(["Hi"], lang="en")
    assert (label, chance) == (expected[0], pytest.approx(expected[1], abs=1e-4))


THREADS = """
import json, os, sys, threading, time
import unicoder

outcomes, embed = [], unicoder.embed
def call():
    try:
        outcomes.append(embed("lines.txt", model=sys.argv[1], out="v.npy", lang="en")["vectors"])
    except unicoder.UserError as error:
        outcomes.append(str(error))

threads = [threading.Thread(target=call) for _ in range(2)]
for thread in threads:
    thread.start()
time.sleep(0.3)
os.environ["THE_APPLICATIONS_OWN"] = "1"
for thread in threads:
    thread.join()
print(json.dumps([outcomes, "THE_APPLICATIONS_OWN" in os.environ]))
"""


@pytest.mark.full
def test_calls_on_threads_undo_nothing_and_never_share_an_output(trained, tmp_path):
    (tmp_path / "lines.txt").write_text("The old fox ran home to the wood.\n" * 5000)
    shown = subprocess.check_output([sys.executable, "-c", THREADS, trained.out], cwd=tmp_path)
    outcomes, is_kept = json.loads(shown)
    assert is_kept
    assert 5000 in outcomes
    assert all(each == 5000 or "is being written by" in each for each in outcomes)
    assert len(np.load(tmp_path / "v.npy")) == 5000


STOPPED = """
import sys, unicoder
small = dict(batch_size=8, steps=9999, eval_every=0)
try:
    unicoder.pretrain(data=sys.argv[1], out="run", model="tiny", hidden=32, **small)
except BaseException as error:
    print(type(error).__name__)
"""


@pytest.mark.parametrize(
    ("number", "said"),
    [
        (signal.SIGINT, "KeyboardInterrupt"),
        pytest.param(signal.SIGKILL, "", marks=pytest.mark.full),
    ],
)
def test_a_run_saves_and_stops_when_its_caller_is_signalled_or_dies(data, tmp_path, number, said):
    words = [sys.executable, "-c", STOPPED, data]
    caller = subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
    while caller.poll() is None and not metrics(tmp_path / "run"):
        time.sleep(0.05)
    caller.send_signal(number)
    assert caller.communicate(timeout=120)[0].strip() == said
    assert list(tmp_path.glob("run/checkpoints/step-*"))


DRY_RUN = """
import os, signal, threading, time, unicoder

def interrupt_once_the_child_waits():
    with open("ds.json", "w"):  # a pipe, which opens when the child has opened its end
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(600)

signal.signal(signal.SIGINT, signal.default_int_handler)  # which a background job ignores
os.mkfifo("ds.json")
threading.Thread(target=interrupt_once_the_child_waits, daemon=True).start()
try:
    unicoder.pretrain(deepspeed_config="ds.json", dry_run=True)
except BaseException as error:
    print(type(error).__name__)
"""


def test_the_first_ctrl_c_ends_a_dry_run(tmp_path):
    shown = subprocess.check_output([sys.executable, "-c", DRY_RUN], cwd=tmp_path, timeout=60)
    assert shown.strip() == b"KeyboardInterrupt"


@pytest.mark.full
def test_the_notebook_runs_and_draws_its_plot(tmp_path):
    notebook = nbformat.read(ROOT / "examples/from_text_to_a_plot.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("command", unicoder.COMMANDS)
def test_a_commands_flags_are_its_functions_keywords(command, cli):
    function = getattr(unicoder, command)
    parameters = inspect.signature(function).parameters
    usage = cli(command, "--help")[1].partition("\n\n")[0]
    flags = {flag.replace("-", "_") for flag in re.findall(r"(?<=[\[ ])--(?!no-)([\w-]+)", usage)}
    keywords = {name for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}
    assert flags - {"json"} == keywords - {"json"}
    assert all(f"    {name}: " in function.__doc__ for name in parameters)
    assert f"`{command}(" in (ROOT / "docs/api.md").read_text()
    assert f"import {command} as {command}\n" in Path(unicoder.__file__).read_text()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: unicoder.prepare("c", vocab_sise=1), "did you mean vocab_size"),
        (lambda: unicoder.prepare("c", workers=0), "--workers: must be greater"),
        (lambda: unicoder.pretrain("shards"), "takes 'shards' by name only"),
        (lambda: unicoder.load("run", device="cuda:99"), "there is no cuda:99"),
        (lambda: unicoder.pretrain(stepz=1), "did you mean steps"),
        (lambda: unicoder.finetune("classify"), "--data: must be given"),
        (lambda: unicoder.evaluate("speed", model="m", data="d"), "'alignment' or 'search'"),
        (lambda: unicoder.embed(Path("nowhere"), model="m", out="v"), "nowhere"),
    ],
)
def test_a_mistake_raises_a_user_error(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(unicoder.UserError, match=message):
        call()
    assert not list(tmp_path.iterdir())


def test_a_rounded_copy_gives_nearly_the_same_vectors(trained):
    model, texts = unicoder.load(trained.out), ["The cat slept.", "A dog."]
    exact, rounded = (model.embed(texts, "en", precision=each) for each in ("fp32", "bf16"))
    assert 0 < np.abs(exact - rounded).max() < 0.05 * np.abs(exact).max()
    assert np.array_equal(model.embed(texts, "en"), exact)
    with pytest.raises(unicoder.UserError, match="has no labels"):
        model.predict(texts, "en")
