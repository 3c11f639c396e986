"""BERT, ModernBERT and `sentence-transformers` models, against their own libraries."""

import json
import shutil
from itertools import cycle, product

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from torch.testing import assert_close

import unicoder
from tests import foreign as built
from tests.labelled import write_animals
from tests.models import small_model
from tests.training import full, train
from unicoder.errors import UserError
from unicoder.model.families import FAMILIES
from unicoder.trainer.corpus.vocabulary_edits import extended
from unicoder.trainer.model_files.model_folder import write_model
from unicoder.trainer.model_files.saved_model import SavedModel, tokenizer_of
from unicoder.trainer.tasks.classify import windows
from unicoder.trainer.tasks.task import Encoding
from unicoder.trainer.tokenizer.tokenizer_json import TokenizerJson
from unicoder.trainer.tokenizer.trimming import trimmed

TEXTS = ["L'été, the cat's owner didn't sleep.", "The old fox ran home. " * 9]
CONTINUE = dict.fromkeys(["model", "layers", "hidden", "heads"])
ENCODERS, SENTENCE_MODELS = ["bert", "modernbert", "mmbert"], ["labse", "e5", "max"]
TASKS = [None, "sentences", "scores", "tag", "qa"]
QUICK_EXPORTS = list(zip(FAMILIES, cycle(TASKS)))


@pytest.fixture(scope="module")
def models(corpus, foreign, tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("families"), built.latin_lines(corpus)
    built.save_bert(folder / "bert", lines)
    built.save_modernbert(folder / "modernbert", lines)
    built.save_modernbert(folder / "mmbert", lines, multilingual=True)
    built.save_sentence_model(folder / "labse", folder / "bert", "cls", dense=True)
    built.save_sentence_model(folder / "max", folder / "mmbert", "max")
    prompts = {"prompts": {"query": "query: ", "passage": "passage: "}}
    built.save_sentence_model(
        folder / "e5", foreign["xlm-r"], "mean", default_prompt_name="query", **prompts
    )
    return folder


@pytest.mark.parametrize("name", ENCODERS + SENTENCE_MODELS)
def test_ids_and_states_of_texts_and_pairs_are_those_of_transformers(models, name):
    ours, tokenizer = (
        unicoder.load(models / name),
        transformers.AutoTokenizer.from_pretrained(models / name),
    )
    theirs, layers = transformers.AutoModel.from_pretrained(models / name), ours.model.config.layers
    for texts in (TEXTS[:1], TEXTS, [TEXTS[1] * 20] if "bert" in name[1:] else TEXTS[1:]):
        inputs, example = (
            tokenizer(*texts, return_tensors="pt"),
            windows(texts, Encoding.of(ours, None))[0],
        )
        assert example.segments[0].tokens.tolist() == inputs["input_ids"][0].tolist()
        expected = theirs(**inputs, output_hidden_states=True).hidden_states
        ((_, _, states),) = ours.states([example], range(layers + 1))
        assert_close(torch.stack(states), torch.cat(expected), atol=2e-4, rtol=0)


@pytest.mark.parametrize("name", ENCODERS)
def test_words_have_the_ids_that_they_have_in_their_sentence_and_specials_stay_text(models, name):
    tokenizer, words = SavedModel(str(models / name)).tokenizer, ["The", "old", "fox", "ran"]
    (whole,) = tokenizer.encode([" ".join(words)])
    assert [token for ids in tokenizer.encode_words(words, None) for token in ids] == whole
    (ids,) = tokenizer.encode(["a [MASK] b [SEP] <mask> <eos> [unused1]"])
    assert set(ids) & tokenizer.specials.ids <= {tokenizer.specials.unknown}
    assert tokenizer_of(str(models / name / "tokenizer.json")).specials == tokenizer.specials


@pytest.mark.parametrize("name", ["labse", full("e5"), full("max")])
def test_a_sentence_model_keeps_its_own_vectors_through_training_and_out_again(
    models, corpus, tmp_path, name
):
    def assert_same_vectors(ours, theirs):
        ours, theirs = unicoder.load(ours), SentenceTransformer(str(theirs), device="cpu")
        for prompt in (None, *["passage"] * (name == "e5")):
            assert_close(
                ours.embed(TEXTS, prompt=prompt),
                theirs.encode(TEXTS, prompt_name=prompt),
                atol=1e-5,
                rtol=0,
            )
        return ours.embed(TEXTS)

    source, data, out = models / name, tmp_path / "data", tmp_path / "exported"
    before = assert_same_vectors(source, source)
    assert unicoder.load(source).embed(TEXTS, layer=1).shape == (2, 32)
    with pytest.raises(UserError, match="prompt none: it"):
        unicoder.load(source).embed(TEXTS, prompt="none")
    unicoder.prepare(corpus, out=data, tokenizer=source, langs=["en", "fr"], workers=1)
    settings = {"objectives": "mlm,contrastive", "contrastive_pairs": 4, "steps": 3, **CONTINUE}
    run = train(tmp_path / "run", data, init_from=source, **settings).out
    unicoder.export(run, out=out, format="sentence-transformers")
    assert abs(assert_same_vectors(run, out) - before).max() > 1e-3
    assert SavedModel(str(out)).config.sentences == SavedModel(str(source)).config.sentences
    old, new = (SavedModel(str(each)).weights() for each in (source, run))
    moved = [not torch.equal(old[key], new[key]) for key in old if key.startswith("sentence.")]
    assert moved == [True] * 3 * (name == "labse")


def test_a_module_that_we_cannot_reproduce_is_named(models, tmp_path):
    copy = shutil.copytree(models / "labse", tmp_path / "copy")
    modules = json.loads((copy / "modules.json").read_text())
    (copy / "modules.json").write_text(json.dumps([*modules, {"type": "a.LSTM", "path": "9"}]))
    with pytest.raises(UserError, match="its module LSTM is not supported"):
        unicoder.load(copy)


def test_the_first_berts_names_are_read(models, tmp_path):
    copy = shutil.copytree(models / "bert", tmp_path / "copy")
    older = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): tensor
        for name, tensor in load_file(models / "bert/model.safetensors").items()
    }
    save_file(older | {"cls.seq_relationship.bias": torch.ones(2)}, copy / "model.safetensors")
    assert_close(SavedModel(str(copy)).weights(), SavedModel(str(models / "bert")).weights())


def test_both_spellings_of_modernberts_config_mean_the_same(models, tmp_path):
    newer = json.loads((models / "mmbert/config.json").read_text())
    older = {k: v for k, v in newer.items() if k not in ("rope_parameters", "layer_types")}
    older |= {"local_rope_theta": 160_000, "global_attn_every_n_layers": 2}
    (tmp_path / "config.json").write_text(json.dumps(older))
    config = SavedModel(str(tmp_path)).config
    assert config == SavedModel(str(models / "mmbert")).config
    assert (config.rotary_bases, config.window, config.global_every) == ((160_000,) * 2, 6, 2)


def test_wordpiece_is_extended_and_trimmed(models):
    old, lines = SavedModel(str(models / "bert")).tokenizer, ["кошка спит дома", "кот спал"] * 9
    new = extended(old, lines, 20)
    assert new.pieces[: len(old)] == old.pieces
    assert old.specials.unknown in old.encode(lines)[0]
    assert old.specials.unknown not in new.encode(lines)[0]
    small = trimmed(old, TEXTS)
    spelt = [each.for_transformers()(*TEXTS).tokens() for each in (old, small)]
    assert (len(small) < 0.7 * len(old), spelt[0]) == (True, spelt[1])


def test_wordpiece_gains_the_characters_that_nfkc_would_change(models):
    old, lines = SavedModel(str(models / "bert")).tokenizer, ["น้ำ ทำงาน", "ﬁn ５ x²"] * 9
    ids = extended(old, lines, 20).encode(lines)
    assert old.specials.unknown not in ids[0] + ids[1]


@pytest.mark.parametrize("name", ["bert", full("modernbert")])
def test_a_classifier_of_pairs_goes_out_and_reopens(models, tmp_path, name):
    run, out = tmp_path / "run", tmp_path / "out"
    data = write_animals(tmp_path / "labels")
    results = unicoder.finetune(
        "classify", model=models / name, data=data, out=run, steps=30, lr=2e-3
    )
    assert results["test"]["en"] > 90
    unicoder.export(run, out=out)
    reopened = unicoder.load(out)
    assert reopened.model.config.paired
    assert_close(
        reopened.probabilities([TEXTS], None), unicoder.load(run).probabilities([TEXTS], None)
    )


@pytest.mark.parametrize(
    ("architecture", "task"),
    [case if case in QUICK_EXPORTS else full(*case) for case in product(FAMILIES, TASKS)],
)
def test_every_export_reopens(dataset, tmp_path, architecture, task):
    head = {
        "scores": {"labels": ("score",), "problem_type": "regression"},
        "tag": {"labels": ("O", "B-X", "I-X"), "head": "tagger"},
        "qa": {"labels": ("start", "end"), "head": "span"},
    }.get(task, {})
    model = small_model(architecture, vocabulary=len(dataset.tokenizer), config=head)
    write_model(tmp_path / "own", model.config, dataset.tokenizer, model.state_dict())
    kind = "sentence-transformers" if task == "sentences" else "transformers"
    unicoder.export(tmp_path / "own", out=tmp_path / "out", lang="bb", format=kind)
    ours, reopened = unicoder.load(tmp_path / "own"), unicoder.load(tmp_path / "out")
    assert_close(reopened.embed(TEXTS), ours.embed(TEXTS, "bb"), atol=1e-4, rtol=0)
    for name, value in head.items():
        assert getattr(reopened.model.config, name) == value
    for name, weight in model.state_dict().items():
        if name.startswith(("classifier.", "tagger.", "span.")):
            assert_close(reopened.model.get_parameter(name), weight)


@pytest.mark.parametrize("architecture", ["megatron", "xlm"])
@pytest.mark.parametrize("edit", [{}, {"post_processor": None}], ids=["whole", "no template"])
def test_a_model_on_another_familys_tokenizer_is_exported(models, tmp_path, architecture, edit):
    stored = json.loads((models / "bert/tokenizer.json").read_text())
    tokenizer = TokenizerJson(json.dumps(stored | edit).encode())
    model = small_model(architecture, vocabulary=len(tokenizer), config={"labels": ("a", "b")})
    write_model(tmp_path / "own", model.config, tokenizer, model.state_dict())
    assert unicoder.export(tmp_path / "own", out=tmp_path / "out", lang="aa")["difference"] < 1e-4


def test_a_classifier_of_the_mean_state_gives_its_librarys_probabilities(models, tmp_path):
    copy = shutil.copytree(models / "modernbert", tmp_path / "copy")
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(
        copy, classifier_pooling="mean"
    )
    torch.nn.init.normal_(theirs.classifier.weight)
    theirs.save_pretrained(copy)
    inputs = transformers.AutoTokenizer.from_pretrained(copy)(
        TEXTS, padding=True, return_tensors="pt"
    )
    expected = theirs(inputs.input_ids, inputs.attention_mask).logits.softmax(1).detach().numpy()
    unicoder.export(copy, out=tmp_path / "out")
    for model in (copy, tmp_path / "out"):
        assert_close(unicoder.load(model).probabilities(TEXTS, None), expected, atol=1e-4, rtol=0)


def test_a_head_that_we_lack_is_passed_over_and_an_untrained_one_is_owned_up_to(models, tmp_path):
    copy = shutil.copytree(models / "modernbert", tmp_path / "copy")
    theirs = transformers.AutoModelForMultipleChoice.from_pretrained(copy)
    theirs.save_pretrained(copy)
    assert_close(
        unicoder.load(copy).embed(TEXTS), unicoder.load(models / "modernbert").embed(TEXTS)
    )
    unicoder.export(copy, out=tmp_path / "out")
    card = (tmp_path / "out/README.md").read_text()
    assert ("head has never been trained" in card, "logits" in card) == (True, False)
