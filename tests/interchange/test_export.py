import json
import os
import subprocess
import sys

import numpy as np
import pytest
import tokenizers
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

import unicoder
from tests.job import Job, metrics
from tests.labelled import write_animals
from tests.models import small_model
from unicoder.model.convert import to_transformers
from unicoder.model.families import FAMILIES
from unicoder.trainer.export import exporter
from unicoder.trainer.model_files.model_folder import write_model

SENTENCES = ["The old fox ran home.", "Le chat dort, n'est-ce pas ?"]
# Run where our package cannot be imported. For each pair of folders, writes their vectors.
STRANGER = f"""
import sys
sys.modules["unicoder"] = None
import numpy, torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoModelForMaskedLM, AutoTokenizer

for folder in sys.argv[1:]:
    words = folder + "/transformers"
    _, problems = AutoModelForMaskedLM.from_pretrained(words, output_loading_info=True)
    assert not any(problems.values()), problems
    tokenizer, model = AutoTokenizer.from_pretrained(words), AutoModel.from_pretrained(words)
    with torch.no_grad():
        inputs = [tokenizer(sentence, return_tensors="pt") for sentence in {SENTENCES}]
        last = [model(**one).last_hidden_state[0].mean(0).numpy() for one in inputs]
    pooled = SentenceTransformer(folder + "/sentence-transformers").encode({SENTENCES})
    numpy.save(folder + "/vectors.npy", [last, pooled])
"""


@pytest.fixture(scope="module")
def ours(dataset, tmp_path_factory):
    """A model of each architecture, with our tokenizer and language embeddings."""
    folder = tmp_path_factory.mktemp("ours")
    for architecture in FAMILIES:
        model = small_model(architecture, vocabulary=len(dataset.tokenizer))
        write_model(folder / architecture, model.config, dataset.tokenizer, model.state_dict())
    return folder


def test_exports_give_our_vectors_in_a_process_without_our_package(ours, foreign, cli, tmp_path):
    sources = [
        *((folder, "bb") for folder in ours.iterdir()),
        *((f, "en") for f in foreign.values()),
    ]
    folders = [tmp_path / str(number) for number in range(len(sources))]
    for (source, lang), folder in zip(sources, folders, strict=True):
        for kind in ("transformers", "sentence-transformers"):
            code, _, said = cli(
                "export", source, "--out", folder / kind, "--format", kind, "--lang", lang
            )
            assert code == 0, said
            assert f"library_name: {kind}" in (folder / kind / "README.md").read_text()
    subprocess.run([sys.executable, "-c", STRANGER, *folders], cwd=tmp_path, check=True)
    for (source, lang), folder in zip(sources, folders, strict=True):
        model = unicoder.load(source)
        expected = [
            model.embed(SENTENCES, lang, layer) for layer in (model.model.config.layers, None)
        ]
        np.testing.assert_allclose(np.load(folder / "vectors.npy"), expected, atol=1e-4)


@pytest.mark.parametrize("architecture", ["xlm", "xlm-r"])
def test_import_then_export_returns_the_same_weights(foreign, cli, tmp_path, architecture):
    assert cli("export", foreign[architecture], "--out", tmp_path / "out")[0] == 0
    before, after = (
        load_file(f / "model.safetensors") for f in (foreign[architecture], tmp_path / "out")
    )
    torch.testing.assert_close(after, before, atol=0, rtol=0)
    assert (
        unicoder.load(tmp_path / "out").model.config
        == unicoder.load(foreign[architecture]).model.config
    )


def test_our_tokenizer_gives_the_same_ids_in_transformers(ours, corpus, dataset, cli, tmp_path):
    cli("export", ours / "xlm", "--out", tmp_path / "out")
    lines = [
        line for path in corpus.glob("*/*.[a-z][a-z]") for line in path.read_text().splitlines()
    ]
    lines += ["می\u200cخواهم 🙂 ﬁn ２", ""]
    theirs = AutoTokenizer.from_pretrained(tmp_path / "out")(lines, add_special_tokens=False)[
        "input_ids"
    ]
    assert len(lines) > 1000
    assert theirs == dataset.tokenizer.encode(lines)


@pytest.mark.parametrize(
    ("architecture", "kind"),
    [("megatron", "transformers"), ("xlm-r", "transformers"), ("xlm", "sentence-transformers")],
)
def test_language_embeddings_are_never_dropped_silently(ours, cli, tmp_path, architecture, kind):
    code, _, error = cli("export", ours / architecture, "--out", tmp_path / "out", "--format", kind)
    assert (code, "Fold one in with --lang (aa, bb, cc)" in error) == (2, True)


def test_no_library_prints_among_the_json(ours, tmp_path):
    words = "export", ours / "xlm", "--out", tmp_path / "out", "--json", "--lang", "aa"
    env = {name: value for name, value in os.environ.items() if name != "DS_ACCELERATOR"}
    done = subprocess.run([sys.executable, "-m", "unicoder", *words], capture_output=True, env=env)
    assert json.loads(done.stdout)["out"] == str(tmp_path / "out")
    assert b"WARNING" not in done.stderr


def test_an_export_that_differs_is_not_kept(ours, cli, tmp_path, monkeypatch):
    def forgetful(config, weights):
        return {k: v for k, v in to_transformers(config, weights).items() if "lin1.bias" not in k}

    monkeypatch.setattr(exporter, "to_transformers", forgetful)
    code, _, error = cli("export", ours / "xlm", "--out", tmp_path / "out")
    assert (code, "differs from it" in error, list(tmp_path.iterdir())) == (2, True, [])


def test_export_replaces_only_an_earlier_export(ours, cli, tmp_path):
    export, out = ("export", ours / "megatron", "--lang", "aa", "--out"), tmp_path / "out"
    for kind in ("transformers", "sentence-transformers", "transformers"):
        assert cli(*export, out, "--format", kind)[0] == 0
        assert len({path.stat().st_mode for path in out.rglob("*") if path.is_file()}) == 1
    assert "did not write" in cli(*export, ours)[2]
    assert cli(*export, out, "--format", "sentence-transformers")[0] == 0
    for name in (".gitattributes", "vocab.json", f"{next(out.glob('?_Pooling')).name}/notes.txt"):
        (out / name).write_text("mine")
        assert f"holds {name}" in cli(*export, out)[2]
        assert (out / name).read_text() == "mine"
        (out / name).unlink()
    (out / ".git").mkdir()
    assert ("holds .git" in cli(*export, out)[2], (out / ".git").exists()) == (True, True)


def test_an_export_that_was_edited_is_not_replaced(ours, cli, tmp_path):
    export = "export", ours / "megatron", "--lang", "aa", "--out", tmp_path / "out"
    assert cli(*export)[0] == 0
    (card := tmp_path / "out" / "README.md").write_text("My own model card.")
    assert "README.md has changed since it was exported" in cli(*export)[2]
    assert card.read_text() == "My own model card."


def test_an_export_of_xlms_tokenizer_warns_of_its_english_rules(foreign, cli, tmp_path):
    for _ in range(2):
        assert "rules of English" in cli("export", foreign["xlm"], "--out", tmp_path / "out")[2]
    assert "rules of English" in (tmp_path / "out/README.md").read_text()


def test_an_exported_vocabulary_can_be_trimmed(ours, corpus, cli, tmp_path):
    cli("export", ours / "xlm", "--out", tmp_path / "out")
    flags = "--out", tmp_path / "data", "--tokenizer", tmp_path / "out", "--langs", "en"
    assert cli("prepare", corpus, *flags, "--trim-vocab")[0] == 0
    files = tmp_path / "out/tokenizer.json", next((tmp_path / "data").rglob("tokenizer.json"))
    whole, trimmed = (tokenizers.Tokenizer.from_file(str(file)) for file in files)
    line = (corpus / "mono/en/stories.txt").read_text().splitlines()[0]
    assert trimmed.encode(line).tokens == whole.encode(line).tokens
    assert trimmed.get_vocab_size() < whole.get_vocab_size()


def test_the_card_tells_of_each_run_that_made_the_model(cli, corpus, foreign, tmp_path):
    source, data = foreign["xlm-r"], tmp_path / "data"
    counts = unicoder.prepare(corpus, out=data, tokenizer=source, extend_vocab=50, langs="en,fr")
    flags = "--init-from", source, "--data", data, "--objectives", "mlm,tlm", "--batch-size", 4
    run = Job(tmp_path / "run", [*flags, "--steps", 2, "--eval-examples", 5]).finish().out
    flags = "classify", "--model", run, "--data", write_animals(tmp_path / "animals"), "--steps", 1
    tuned = Job(tmp_path / "tuned", flags, command="finetune").finish().out
    assert cli("export", tuned, "--out", tmp_path / "out")[0] == 0

    card = (tmp_path / "out/README.md").read_text()
    first, second = card.partition("## Training\n\n")[2].split("\n\n")
    added = counts["vocab_size"] - len(unicoder.load(source).tokenizer)
    pairs, last = counts["groups"][-1]["sentences"], metrics(run)[-1]
    assert "from `xlm-r`" in first
    assert f"{added} were added" in first
    assert f"{pairs} sentence pairs, in en, fr" in first
    assert f"step 2, after {last['tokens']:,} tokens" in first
    assert f"retrieval was {last['eval/retrieval']:.1f}%" in first
    assert f"the epoch was {metrics(tuned)[-1]['eval/accuracy']:.1%}" in second
    assert str(tmp_path.parent) not in card
