"""ONNX exports and trimmed vocabularies, served without our code and compared with it."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer

import unicoder
from tests import foreign as built
from tests.corpora import write
from tests.training import ROOT
from unicoder import UserError
from unicoder.trainer.export import onnx

TEXTS = ["The cat sat.", "My brother and his friend are at home today, all day.", "Oui"]
pytestmark = pytest.mark.xdist_group("onnx")
full = pytest.mark.full


@pytest.fixture(scope="module")
def encoders(corpus, foreign, tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("encoders"), built.latin_lines(corpus)
    bert = built.save_bert(folder / "bert", lines)
    return foreign | {
        "bert": bert,
        "modernbert": built.save_modernbert(folder / "modernbert", lines),
        "sentences": built.save_sentence_model(folder / "sentences", bert, "mean", dense=True),
    }


def served(folder, texts):
    batch = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(texts)
    inputs = {
        "input_ids": [e.ids for e in batch],
        "attention_mask": [e.attention_mask for e in batch],
    }
    return onnxruntime.InferenceSession(folder / "onnx/model.onnx").run(None, inputs)[0]


@pytest.mark.parametrize(
    ("name", "precision", "tolerance"),
    [
        ("sentences", "fp32", 1e-4),
        pytest.param("sentences", "fp16", 1e-2, marks=full),
        pytest.param("xlm-r", "int8", 0.1, marks=full),
        pytest.param("modernbert", "fp32", 1e-4, marks=full),
    ],
)
def test_vectors_are_ours_in_a_padded_batch(encoders, tmp_path, name, precision, tolerance):
    unicoder.export(encoders[name], out=tmp_path / "out", format="onnx", precision=precision)
    texts = [*TEXTS, " ".join(TEXTS * (9 if name == "sentences" else 3))]  # the first is cut
    ours = unicoder.load(encoders[name]).embed(texts)
    assert np.abs(served(tmp_path / "out", texts) - ours).max() < tolerance * np.abs(ours).max()


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("bert", "SequenceClassification"),
        pytest.param("xlm-r", "TokenClassification", marks=full),
        pytest.param("bert", "QuestionAnswering", marks=full),
    ],
)
def test_a_tasks_logits_are_those_of_transformers(encoders, tmp_path, name, kind):
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(encoders[name]).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoders[name])
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    unicoder.export(tmp_path / "model", out=tmp_path / "out", format="onnx", precision="fp32")
    pairs = [(TEXTS[0], TEXTS[1]), (TEXTS[2], TEXTS[0])]
    inputs = tokenizer(pairs, padding=True, return_tensors="pt", return_token_type_ids=True)
    with torch.no_grad():
        outputs = model(**inputs)
    theirs = outputs.logits if "logits" in outputs else torch.stack(outputs[:2], dim=2)
    real = inputs["attention_mask"].bool() if theirs.ndim == 3 else slice(None)
    found = torch.from_numpy(served(tmp_path / "out", pairs))
    torch.testing.assert_close(found[real], theirs[real], atol=1e-4, rtol=1e-3)


@full
def test_a_tagger_in_int8_is_close_to_transformers(encoders, tmp_path):
    torch.manual_seed(0)
    model = transformers.AutoModelForTokenClassification.from_pretrained(encoders["bert"]).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoders["bert"])
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    unicoder.export(tmp_path / "model", out=tmp_path / "out", format="onnx")
    theirs = model(**tokenizer(TEXTS[1], return_tensors="pt")).logits.detach().numpy()
    assert np.abs(served(tmp_path / "out", TEXTS[1:2]) - theirs).max() < 0.1 * np.abs(theirs).max()


def test_the_example_serves_a_trimmed_int8_export_without_torch(encoders, tmp_path):
    file, out = write(tmp_path, {"documents.txt": TEXTS}) / "documents.txt", tmp_path / "out"
    result = unicoder.export(encoders["sentences"], out=out, format="onnx", trim_vocab=file)
    card = (out / "README.md").read_text()
    assert f"{result['mean_cosine']:.4f}" in card and "a second" in card and "trimmed to" in card
    assert sorted(path.name for path in out.rglob("*")) == [
        "README.md", "export.json", "model.onnx", "onnx", "tokenizer.json",
    ]  # fmt: skip
    blocked = (
        "import runpy, sys; sys.modules.update(torch=None, transformers=None, unicoder=None); "
    )
    program = f"{blocked}runpy.run_path('{ROOT}/examples/serve_onnx.py')"
    shown = subprocess.check_output([sys.executable, "-c", program, out, file, TEXTS[1]], text=True)
    assert shown.splitlines()[0] == f"1.000\t{TEXTS[1]}"


@full
def test_an_export_that_is_too_far_from_the_model_is_not_kept(encoders, tmp_path, monkeypatch):
    monkeypatch.setitem(onnx.LEAST_COSINE, "int8", 1.01)
    with pytest.raises(UserError, match="not kept; try --precision fp32"):
        unicoder.export(encoders["sentences"], out=tmp_path / "out", format="onnx")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "name", ["modernbert", pytest.param("xlm-r", marks=full), pytest.param("bert", marks=full)]
)
def test_a_trimmed_model_gives_the_same_vectors_and_spells_all_else(encoders, tmp_path, name):
    file, out = write(tmp_path, {"text.csv": ["text", *TEXTS[:1]]}) / "text.csv", tmp_path / "out"
    unicoder.export(encoders[name], out=out, format="sentence-transformers", trim_vocab=file)
    ours, theirs = unicoder.load(encoders[name]), SentenceTransformer(str(out), device="cpu")
    np.testing.assert_allclose(theirs.encode(TEXTS[:1]), ours.embed(TEXTS[:1]), atol=1e-5)
    other = theirs.tokenizer(TEXTS[1], add_special_tokens=False)["input_ids"]
    assert len(other) > len(ours.tokenizer.encode(TEXTS[1:2])[0])
    assert theirs.tokenizer.unk_token_id not in other
    assert len(theirs.tokenizer) < 0.8 * len(ours.tokenizer)
