"""Every command reads what `prepare` reads, and writes what its output's name says."""

import csv
import json

import numpy as np
import pytest

import unicoder
from tests.corpora import workbook, write
from tests.job import Job
from tests.prose import EN, FR, PAIRS, table
from unicoder import UserError
from unicoder.model.config import ModelConfig
from unicoder.trainer.data.plan import ExampleId, ExampleStreams
from unicoder.trainer.inference.batching import language_row
from unicoder.trainer.objectives import objectives_named

PAIR_FILES = [
    {"a.en-fr.tsv": table(None, EN, FR, separator="\t")},
    {"a.xlsx": workbook(Text=[("English", "French"), *PAIRS])},
    {"a.json": [json.dumps([{"translation": {"eng": a, "fra": b}} for a, b in PAIRS])]},
]


@pytest.fixture(scope="module")
def tuned(foreign, tmp_path_factory):
    """A classifier, from training data and a competition's test file, which has no labels."""
    folder = tmp_path_factory.mktemp("competition")
    texts = [f"{text} {number}" for number in range(10) for text in EN]
    files = {
        "train.csv": table("text,label", texts, "ab" * 20),
        "test.csv": table("id,text", "wxyz", EN),
    }
    flags = "classify", "--model", foreign["xlm-r"], "--data", write(folder / "data", files)
    words = [*map(str, flags), "--out", str(folder / "run"), "--steps", "1", "--precision", "fp32"]
    Job(folder / "run", words, command="finetune").finish()
    return folder / "run"


def test_test_data_with_no_labels_is_predicted_and_not_scored(tuned):
    lines = (tuned / "predictions/en.unlabelled.jsonl").read_text().splitlines()
    found = [(line["id"], line["text"], line["predicted"]) for line in map(json.loads, lines)]
    labels = [label for label, _ in unicoder.load(tuned).predict(EN)]
    assert found == list(zip("wxyz", EN, labels, strict=True))
    assert "w" not in {json.loads(line)["id"] for line in (tuned / "predictions/en.jsonl").open()}


@pytest.mark.parametrize("items", [EN, [{"Text": text} for text in EN]])
def test_predict_labels_the_records_of_an_array(tuned, tmp_path, items):
    write(tmp_path, {"a.json": [json.dumps(items, indent=1)], "a.txt": EN})
    unicoder.predict(tmp_path / "a.json", model=tuned, out=tmp_path / "out.json")
    expected = unicoder.predict(tmp_path / "a.txt", model=tuned)
    assert json.loads((tmp_path / "out.json").read_text()) == expected


def test_predict_writes_a_table_with_the_inputs_columns(tuned, tmp_path):
    lines = ["Order No;Text;predicted", '1;"Good; very\ngood";x', "2;=1+1;y"]
    unicoder.predict(
        write(tmp_path, {"a.csv": lines}) / "a.csv", model=tuned, out=tmp_path / "b.csv"
    )
    with (tmp_path / "b.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["Order No", "Text", "predicted", "new_predicted", "probability"]
    assert [row[:3] for row in rows] == [["1", "Good; very\ngood", "x"], ["2", "'=1+1", "y"]]
    expected = unicoder.predict(tmp_path / "a.csv", model=tuned)
    assert [(row[3], float(row[4])) for row in rows] == [
        (p["label"], p["probability"]) for p in expected
    ]


@pytest.mark.parametrize("files", [*PAIR_FILES, {"a.csv": table("id,text", range(4), FR)}])
def test_embed_takes_a_tables_text_or_a_corpuss_side(tuned, tmp_path, files):
    (name,) = files
    unicoder.embed(write(tmp_path, files) / name, model=tuned, lang="fra", out=tmp_path / "v.npy")
    np.testing.assert_allclose(
        np.load(tmp_path / "v.npy"), unicoder.load(tuned).embed(FR), atol=1e-5
    )


def test_embed_refuses_a_name_that_would_lie_and_a_side_that_is_not_chosen(tuned, tmp_path):
    path = write(tmp_path, PAIR_FILES[1]) / "a.xlsx"
    with pytest.raises(UserError, match="that form is not written"):
        unicoder.embed(path, model=tuned, lang="en", out=tmp_path / "v.csv")
    with pytest.raises(UserError, match="translations in en, fr; choose one"):
        unicoder.embed(path, model=tuned, out=tmp_path / "v.npy")


@pytest.mark.parametrize(
    ("files", "langs"),
    [*((files, "") for files in PAIR_FILES), ({"test.en": EN, "test.fr": FR}, ""),
     ({"one": EN, "two": FR}, "en,fr"), ({"both.csv": table(None, FR, EN)}, "fr,en")],
)  # fmt: skip
def test_evaluate_scores_any_pairs_alike(tuned, tmp_path, files, langs):
    usual = write(tmp_path / "usual", {"t.fra-eng.eng": EN, "t.fra-eng.fra": FR})
    paths = [write(tmp_path, files) / name for name in files]
    found = unicoder.evaluate("retrieval", model=tuned, data=paths, langs=langs, layer="all")
    assert found == unicoder.evaluate("retrieval", model=tuned, data=usual, layer="all")
    assert list(found["layers"]["0"]["languages"]) == ["fr"]


def test_a_model_with_other_spellings_gives_each_language_its_row(dataset):
    stored = "zho", "rus", "hin", "fra", "eng"
    config = ModelConfig(1001, stored, "xlm", 1, 8, 1)
    assert [language_row(config, tag) for tag in ("fr", "English", "cmn_Hans")] == [3, 4, 0]
    examples = ExampleStreams(dataset, objectives_named(["mlm"]), stored, 0)
    rows = [examples[ExampleId(0, group, 0)].segments[0].language for group in range(5)]
    assert (rows, len(examples.language_ids)) == ([4, 3, 2, 1, 0], 5)  # en, fr, hi, ru, zh
