import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

import unicoder
from scripts import flags_page
from tests.corpora import write
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.data.packing import pack
from unicoder.trainer.evaluation.retrieval import accuracy
from unicoder.trainer.model_files.model_folder import write_model


def test_help_imports_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "unicoder", "pretrain", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--tensor-parallel" in shown.stdout
    assert not re.search(r"\| +(torch|numpy|deepspeed)$", shown.stderr, re.MULTILINE)


def test_the_page_of_flags_is_current():
    assert flags_page.PAGE.read_text(encoding="utf-8") == flags_page.page(), "run `make docs`"


def test_doctor_names_the_kernels_and_what_is_missing(cli):
    report = json.loads(cli("doctor", "--json")[1])
    assert report["kernels"] == "cpp"
    assert "github.com/NVIDIA/apex" in report["kernels/apex"]


def test_init_keeps_what_the_user_has_edited(cli, tmp_path):
    write(tmp_path, {"slurm/site.sh": ["module load mine"]})
    assert cli("init", tmp_path)[0] == 0
    assert (tmp_path / "slurm/site.sh").read_text() == "module load mine\n"
    assert len(list(tmp_path.glob("ds_configs/*.json"))) == 6


def test_inspect_data(cli, data):
    shown = cli("inspect", data)[1]
    assert re.search(r"parallel en-fr .* 20\.0%", shown)
    assert all(f"\n{name}\n" in shown for name in ("mlm", "tlm", "wr", "pc", "xmlm"))
    assert "<mask>" in json.loads(cli("inspect", data, "--json")[1])["examples"]["mlm"][0]


@pytest.mark.full
def test_inspect_on_a_terminal_that_has_only_ascii(data):
    env = {**os.environ, "PYTHONIOENCODING": "ascii"}
    shown = subprocess.check_output([sys.executable, "-m", "unicoder", "inspect", data], env=env)
    assert rb"\u09" in shown  # Hindi


def test_inspect_a_run(cli, trained):
    state = json.loads(cli("inspect", trained.out, "--json")[1])
    assert [state[key] for key in ("step", "checkpoints", "restarts", "seconds_left")] == [
        10,
        [10],
        0,
        0,
    ]
    assert "10 of 10, finished" in cli("inspect", trained.out)[1]


def test_embed_writes_each_lines_mean_state_in_order(cli, trained, tmp_path):
    lines = ["The cat slept.", "", "A much longer line about a dog. " * 20, "Hi"]
    write(tmp_path, {"lines": lines})
    flags = "--model", trained.out, "--lang", "EN", "--layer", 2, "--out", tmp_path / "v.npy"
    assert cli("embed", tmp_path / "lines", *flags)[0] == 0
    vectors, loaded = np.load(tmp_path / "v.npy"), unicoder.load(trained.out)
    assert vectors.dtype == np.float32
    for vector, ids in zip(vectors, loaded.tokenizer.encode(lines), strict=True):
        alone = pack([Example((segment(0, 0, np.array(ids[:510], np.int32), 2),))])
        torch.testing.assert_close(
            torch.tensor(vector), loaded.model.encode(alone).mean(0), atol=1e-5, rtol=0
        )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "its languages are en, fr, hi, ru, zh"),
        (["--lang", "de"], "has no de"),
        (["--lang", "en", "--layer", "3"], "0 (the embeddings) to 2"),
    ],
)
def test_embed_refuses_what_it_cannot_do(cli, trained, tmp_path, flags, message):
    write(tmp_path, {"lines": ["Hi"]})
    code, _, error = cli(
        "embed", tmp_path / "lines", "--model", trained.out, "--out", tmp_path / "v", *flags
    )
    assert (code, message in error, (tmp_path / "v").exists()) == (2, True, False)


def test_retrieval_accuracy_is_the_mean_of_both_directions():
    first = np.array([[1, 0], [1, 0.2]], np.float32)
    second = np.array([[9, 0], [0, 1]], np.float32)  # both of the first find row 0
    assert accuracy(first, second) == (50 + 100) / 2


def test_retrieval_on_tatoeba_files_and_on_held_out_pairs(cli, trained, data, tmp_path):
    same = [f"The {animal} slept in the house." for animal in ("cat", "dog", "fox", "bird")]
    files = {
        f"tatoeba.{code}-eng.{side}": same
        for code in ("fra", "cmn", "deu")
        for side in (code, "eng")
    }
    write(tmp_path, files | {"tatoeba.cmn-eng.cmn": same[1:] + same[:1]})
    loaded = unicoder.load(trained.out)
    loaded.model.embeddings.languages.weight.data.zero_()  # so that equal lines get equal vectors
    write_model(
        tmp_path / "model", loaded.model.config, loaded.tokenizer, loaded.model.state_dict()
    )
    evaluate = "evaluate", "retrieval", "--json", "--model", tmp_path / "model", "--data"
    _, shown, said = cli(*evaluate, tmp_path)
    # Any weights give equal lines equal vectors, so the untrained model does as well.
    assert json.loads(shown) == {"languages": {"fr": 100, "zh": 0}, "average": 50, "untrained": 50}
    assert "the model has no de" in said
    write(tmp_path, {f"other.en-fr.{side}": ["One more line."] for side in ("en", "fr")})
    write(tmp_path, {"other.en-zh.en": ["One more line."], "other.en-zh.zh": ["One more line."]})
    assert json.loads(cli(*evaluate, tmp_path)[1])["languages"] == {"fr": 100, "zh": 20}
    assert len(json.loads(cli(*evaluate, data)[1])["languages"]) == 5


@pytest.mark.parametrize(
    "command",
    [
        "inspect X",
        "prepare X",
        "embed X --model X --out v",
        "evaluate retrieval --model X --data X",
    ],
)
def test_a_missing_path_is_a_users_error(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    code, _, error = cli(*command.replace("X", "./nowhere").split())
    assert (code, error.startswith("error: "), "nowhere" in error) == (2, True, True)
