"""The README's path on a GPU, from `prepare` to `predict`."""

import json

import numpy as np
import pytest
import torch

import unicoder
from tests.job import Job, metrics, weights

pytestmark = pytest.mark.usefixtures("trainer")
TEXTS = ["The cat sleeps.", "She was in the house by the river, and he was not.", "No."]
FAST = {"hidden": 128, "heads": 2, "lr": 1e-3}


def losses(out, data, **settings):
    from tests.training import train

    return torch.tensor([line["loss"] for line in metrics(train(out, data, **settings).out)])


@pytest.mark.parametrize(
    "settings",
    [
        {"architecture": "bert", "activation_checkpointing": True},
        {"architecture": "modernbert", "sequence_length": 2048, "stage": 2},
        {"objectives": "contrastive,tlm", "contrastive_pairs": 6, "micro_batch_size": 4},
    ],
    ids=["bert, recomputed", "long modernbert", "divided sets"],
)
def test_muon_in_bf16_follows_the_cpu(data, tmp_path, settings):
    on_cpu = {"env": {"CUDA_VISIBLE_DEVICES": ""}, "kernels": "plain"}
    exact = losses(tmp_path / "cpu", data, **FAST, **settings, **on_cpu, steps=8)
    ours = losses(tmp_path / "gpu", data, **FAST, **settings, precision="bf16", steps=8)
    assert ours[-1] < ours[0]
    torch.testing.assert_close(ours, exact, atol=0.1, rtol=0)


def test_xlm_r_is_adapted_with_a_teacher_and_exported(corpus, foreign, cli, tmp_path):
    source, data = foreign["xlm-r"], tmp_path / "data"
    assert cli("prepare", corpus, "--out", data, "--tokenizer", source, "--langs", "en,fr")[0] == 0
    flags = (
        f"--data {data} --init-from {source} --teacher {source} --objectives contrastive,distill"
    )
    flags += " --batch-size 32 --contrastive-pairs 16 --steps 30 --lr 1e-3 --warmup 2"
    flags += " --loss-weights distill=20 --link-weight 1"
    Job(tmp_path / "run", [*flags.split(), "--dry-run"]).finish()
    first, *_, last = metrics(Job(tmp_path / "run", flags.split()).finish().out)
    assert last["loss/distill"] < first["loss/distill"]
    assert cli("evaluate", "retrieval", "--model", tmp_path / "run", "--data", data)[0] == 0
    assert cli("export", tmp_path / "run", "--out", tmp_path / "exported")[0] == 0
    exact = unicoder.load(tmp_path / "run", device="cpu").embed(TEXTS)
    (tmp_path / "lines.txt").write_text("\n".join(TEXTS))
    for precision, least in (("fp32", 0.99999), ("bf16", 0.999)):
        out = tmp_path / f"{precision}.npy"
        words = "--model", tmp_path / "exported", "--precision", precision, "--out", out
        assert cli("embed", tmp_path / "lines.txt", *words)[0] == 0
        cosines = torch.cosine_similarity(torch.tensor(np.load(out)), torch.tensor(exact))
        assert cosines.min() > least


def test_a_classifier_learns_and_predicts(data, cli, tmp_path):
    from tests.labelled import write_animals
    from tests.training import train

    model, out = train(tmp_path / "run", data, precision=None, save_every=5).out, tmp_path / "tuned"
    flags = ["classify", "--model", model, "--data", write_animals(tmp_path / "labels")]
    Job(out, [*flags, "--lr", 1e-3, "--steps", 60], command="finetune").finish()
    assert json.loads((out / "results.json").read_text())["test"]["en"] > 90
    assert weights(out) != weights(model)
    (tmp_path / "pairs.txt").write_text(f"7 sleeps\t{'dog ' * 8}\n")
    code, printed, _ = cli("predict", tmp_path / "pairs.txt", "--model", out, "--lang", "en")
    assert (code, printed.split()[0]) == (0, "Dog")


def test_a_translator_generates(tmp_path):
    from tests.finetune.test_translate import save_translator
    from unicoder.trainer.translation.translator import Translator

    save_translator(tmp_path, "m2m")
    translator = Translator(str(tmp_path), "sw", "zh", 1)
    assert translator._model.device.type == ("cuda" if torch.cuda.is_available() else "cpu")
    assert len(translator(["a cat", "sat"])) == 2
