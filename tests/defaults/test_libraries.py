"""With no flag, a model gives what its own library gives, here and once it is exported."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer

import unicoder
from tests.corpora import write
from unicoder import UserError

TEXTS = ["ΟΔΟΣ", "The old fox ran home. A child was reading by the river. " * 5]


def edited(source, folder, name, **keys):
    path = shutil.copytree(source, folder) / name
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | keys))
    return folder


def with_head(source, folder, kind, **options):
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(source, **options)
    for name, parameter in model.named_parameters():
        parameter.data += torch.randn_like(parameter) * name.startswith(("classifier.w", "qa_"))
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    return folder


def test_a_sentence_encoder_is_exported_as_one(encoders, tmp_path):
    unicoder.export(encoders["sentences"], out=tmp_path / "out")
    before, after = (
        SentenceTransformer(str(each), device="cpu").encode(TEXTS)
        for each in (encoders["sentences"], tmp_path / "out")
    )
    np.testing.assert_allclose(after, before, atol=1e-5)


def test_its_length_limit_travels_to_transformers(encoders, tmp_path):
    unicoder.export(encoders["sentences"], out=tmp_path / "out", format="transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert len(tokenizer(TEXTS[1], truncation=True)["input_ids"]) == 24


@pytest.mark.parametrize(
    ("file", "keys"),
    [
        ("config_sentence_transformers.json", {"truncate_dim": 8}),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {"max_length": 8}}}),
        ("sentence_bert_config.json", {"tokenizer_args": {"model_max_length": 8}}),
        ("tokenizer_config.json", {"truncation_side": "left"}),
        ("4_Normalize/config.json", {"module_input_name": "token_embeddings"}),
        ("2_Dense/config.json", {"module_output_name": "other"}),
    ],
)
def test_a_key_that_would_change_the_vectors_is_refused_by_name(encoders, tmp_path, file, keys):
    with pytest.raises(UserError, match=next(iter(keys))):
        unicoder.load(edited(encoders["sentences"], tmp_path / "model", file, **keys))


@pytest.mark.parametrize(
    ("file", "keys"),
    [
        ("sentence_xlm-roberta_config.json", {"max_seq_length": 8}),
        ("sentence_bert_config.json", {"do_lower_case": True}),
    ],
)
def test_other_keys_give_that_librarys_vectors(encoders, tmp_path, file, keys):
    model = edited(encoders["sentences"], tmp_path / "model", file, **keys)
    if "bert_" not in file or "roberta" in file:
        (model / "sentence_bert_config.json").unlink()
    theirs = SentenceTransformer(str(model), device="cpu").encode(TEXTS)
    np.testing.assert_allclose(unicoder.load(model).embed(TEXTS), theirs, atol=1e-5)


@pytest.mark.parametrize("function", [None, "torch.nn.modules.linear.Identity"])
def test_a_reranker_scores_as_a_cross_encoder(encoders, tmp_path, function):
    model = with_head(encoders["bert"], tmp_path / "plain", "SequenceClassification", num_labels=1)
    named = {"sbert_ce_default_activation_function": function}
    model, pair = (
        edited(model, tmp_path / "model", "config.json", **named),
        ("a fox", "The fox ran."),
    )
    (expected,) = CrossEncoder(str(model), device="cpu").predict([pair])
    unicoder.export(model, out=tmp_path / "out")
    file = write(tmp_path, {"a.txt": ["\t".join(pair)]}) / "a.txt"
    for each in (model, tmp_path / "out"):
        assert unicoder.predict(file, model=each)[0]["score"] == pytest.approx(expected, abs=1e-3)


def test_a_modernbert_classifier_on_the_mean_keeps_its_head(encoders, tmp_path):
    kind = "SequenceClassification"
    model = with_head(encoders["bytes"], tmp_path, kind, classifier_pooling="mean")
    (theirs,) = transformers.pipeline("text-classification", str(model))(TEXTS[1])
    ours = unicoder.load(model).predict(TEXTS[1:])
    assert ours == [(theirs["label"], pytest.approx(theirs["score"], abs=1e-4))]


def example_of(model, out):
    unicoder.export(model, out=out)
    code, names = re.search("```python(.*?)```", (out / "README.md").read_text(), re.DOTALL)[1], {}
    exec(code.replace("PATH", str(out)), names)
    return names


@pytest.mark.parametrize("name", ["plain", "bert", "bytes"])
def test_the_example_on_a_taggers_card_gives_what_predict_does(encoders, tmp_path, name):
    tags = dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]))
    model = with_head(encoders[name], tmp_path / "model", "TokenClassification", id2label=tags)
    text = "On Monday, Anna Lee's fox (aged 3.5) ran to Paris; then it slept."
    (ours,) = unicoder.load(model).predict([text])
    theirs = example_of(model, tmp_path / "out")["tag"](text)
    assert theirs == [{key: each[key] for key in theirs[0]} for each in ours["entities"]]


def test_the_example_on_an_answering_models_card_gives_what_predict_does(encoders, tmp_path):
    model = with_head(encoders["plain"], tmp_path / "model", "QuestionAnswering")
    answer, ours = example_of(model, tmp_path / "out")["answer"], unicoder.load(model)
    for pair in (("Who ran?", TEXTS[1]), ("Where is the child?", "By the river, in the wood.")):
        assert answer(*pair) == ours.predict([pair])[0]["answer"]
