import json
import shutil

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import AutoModelForMaskedLM, AutoTokenizer

import unicoder
from tests.corpora import write
from tests.foreign import XLM_LANGUAGES
from tests.job import metrics
from tests.training import full, refused, train
from unicoder.errors import UserError
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.tokenizer import parse_tokenizer
from unicoder.trainer.tokenizer.tokenizer_json import TokenizerJson
from unicoder.trainer.tokenizer.trimming import trimmed

SENTENCE = "L'été, the cat's owner (Zoë) didn't sleep."
CONTINUE = dict.fromkeys(["model", "layers", "hidden", "heads"])
STILL = {"steps": 1, "lr": 1e-12, "warmup": 0, **CONTINUE}  # a step that changes nothing
TOKENS, LANGUAGES = "embeddings.tokens.weight", "embeddings.languages.weight"
KEY = "roberta.encoder.layer.0.attention.self.key.weight"


def shards(cli, corpus, folder, source, *flags):
    code, report, said = cli(
        "prepare", corpus, "--out", folder, "--tokenizer", source, "--json", *flags
    )
    assert code == 0, said
    return json.loads(report)


@pytest.mark.parametrize("architecture", ["xlm", "xlm-r"])
def test_ids_states_and_logits_are_those_of_transformers(foreign, architecture):
    folder = foreign[architecture]
    ours, tokenizer = unicoder.load(folder), AutoTokenizer.from_pretrained(folder)
    (ids,) = ours.tokenizer.encode([SENTENCE], "en")
    assert ids == tokenizer(SENTENCE, add_special_tokens=False)["input_ids"]
    opening = tokenizer.cls_token_id  # for XLM </s>, as it was trained
    inputs = torch.tensor([[opening, *ids, tokenizer.sep_token_id]])
    languages = (
        {"langs": torch.full_like(inputs, XLM_LANGUAGES.index("en"))}
        if architecture == "xlm"
        else {}
    )
    theirs = AutoModelForMaskedLM.from_pretrained(folder)(
        inputs, **languages, output_hidden_states=True
    )
    for layer, expected in enumerate(theirs.hidden_states):
        states = torch.tensor(ours.token_states([ids], "en", [layer])[0][0])
        assert_close(states, expected[0, 1:-1], atol=1e-4, rtol=0)
    model = ours.model
    logits = F.linear(
        model.transform(states) if model.transform else states,
        model.get_parameter(TOKENS),
        model.output_bias,
    )
    assert_close(logits, theirs.logits[0, 1:-1], atol=1e-4, rtol=0)
    assert ours.tokenizer.specials.mask == tokenizer.mask_token_id


@pytest.mark.parametrize("architecture", ["xlm", "xlm-r"])
def test_a_typed_special_token_stays_text(foreign, architecture):
    tokenizer = SavedModel(str(foreign[architecture])).tokenizer
    (ids,) = tokenizer.encode(["a <mask> b </s> <special1> <pad>"], "en")
    assert set(ids) & tokenizer.specials.ids <= {tokenizer.specials.unknown}


def test_a_full_width_special_token_stays_text(foreign):
    stored = json.loads(SavedModel(str(foreign["xlm-r"])).tokenizer.content)
    tokenizer = TokenizerJson(json.dumps(stored | {"normalizer": {"type": "NFKC"}}).encode())
    (ids,) = tokenizer.encode(["a ＜s＞ b ＜/s＞ ＜pad＞"])
    assert set(ids) & tokenizer.specials.ids <= {tokenizer.specials.unknown}


def test_a_tokenizer_whose_ids_have_a_gap_is_refused():
    vocabulary = {"[CLS]": 0, "[PAD]": 1, "[SEP]": 2, "[UNK]": 3, "[MASK]": 4, "a": 9}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"}
    with pytest.raises(UserError, match="no piece with the id 5"):
        TokenizerJson(json.dumps({"model": model}).encode())


def test_a_later_format_of_xlms_tokenizer_is_refused(foreign):
    tokenizer = SavedModel(str(foreign["xlm"])).tokenizer
    later = json.dumps(json.loads(tokenizer.content) | {"format": 99}).encode()
    with pytest.raises(UserError, match="has format 99"):
        parse_tokenizer(tokenizer.file_name, later, "here")


@pytest.mark.parametrize("piece", ["▁thecat", "thecat"])
def test_a_new_piece_opens_a_word_only_if_it_says_so(foreign, dataset, piece):
    for tokenizer in (SavedModel(str(foreign["xlm-r"])).tokenizer, dataset.tokenizer):
        assert "".join(tokenizer.pieces[part] for part in tokenizer.encode_piece(piece)) == piece


def test_xlm_tokenises_by_the_language(foreign):
    tokenizer = SavedModel(str(foreign["xlm"])).tokenizer
    assert tokenizer.encode(["l'eau"], "fr") == tokenizer.encode(["l'eau"], "FR-ca")
    assert tokenizer.encode(["l'eau"], "fr") != tokenizer.encode(["l'eau"], "en")


@pytest.fixture
def copy(foreign, tmp_path):
    return shutil.copytree(foreign["xlm-r"], tmp_path / "copy")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda w: w.pop("lm_head.dense.bias"),
            "lacks weights, 1 in all, such as lm_head.dense.bias",
        ),
        (
            lambda w: w.update({"roberta.x": torch.ones(1)}),
            "unexpected weights, 1 in all, such as roberta.x",
        ),
        (lambda w: w.update({"lm_head.bias": torch.ones(1)}), r"output_bias is \[1\], not \[302\]"),
        (lambda w: w.update({KEY: torch.ones(16, 32)}), r"key.weight is \[16, 32\], not \[32, 32"),
    ],
    ids=["missing", "unexpected", "misshapen", "misshapen before stacking"],
)
def test_weights_that_do_not_fit_are_errors(copy, change, message):
    weights = load_file(copy / "model.safetensors")
    change(weights)
    save_file(weights, copy / "new")
    (copy / "new").replace(copy / "model.safetensors")
    with pytest.raises(UserError, match=message):
        unicoder.load(copy)


def test_only_the_models_own_file_gives_its_weights_and_its_version(copy):
    weights, version = SavedModel(str(copy)).weights(), SavedModel(str(copy)).version
    other = {name: tensor + 1 for name, tensor in load_file(copy / "model.safetensors").items()}
    save_file(other, copy / "model_old.safetensors")
    assert_close(SavedModel(str(copy)).weights(), weights)
    assert SavedModel(str(copy)).version == version
    (copy / "model_old.safetensors").replace(copy / "model.safetensors")
    assert SavedModel(str(copy)).version != version


def test_trimming_drops_an_added_token_that_is_never_used(foreign):
    theirs = AutoTokenizer.from_pretrained(foreign["xlm-r"])
    theirs.add_tokens(["<url>"])
    old = TokenizerJson(theirs.backend_tokenizer.to_str().encode())
    assert ("<url>" in old.pieces, "<url>" in trimmed(old, ["the cat"]).pieces) == (True, False)


class Intruder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_an_old_checkpoint_is_read_as_tensors_only(foreign, copy):
    weights = load_file(foreign["xlm-r"] / "model.safetensors")
    (copy / "model.safetensors").unlink()
    torch.save(weights, copy / "pytorch_model.bin")
    assert_close(SavedModel(str(copy)).weights(), SavedModel(str(foreign["xlm-r"])).weights())
    for content in ({"x": Intruder(copy / "ran")}, [torch.ones(1)], {"x": 1}):
        torch.save(content, copy / "pytorch_model.bin")
        with pytest.raises(UserError, match="more than tensors"):
            unicoder.load(copy)
    assert not (copy / "ran").exists()


def test_another_architecture_is_named_with_those_supported(copy):
    (copy / "config.json").write_text('{"model_type": "t5"}')
    with pytest.raises(UserError, match="architecture t5; supported are xlm, xlm-roberta, "):
        unicoder.load(copy)


def test_shards_of_another_tokenizer_are_refused_before_the_first_step(foreign, data, tmp_path):
    log = refused(tmp_path / "run", data, init_from=foreign["xlm-r"], **CONTINUE)
    assert f"prepare it again with --tokenizer {foreign['xlm-r']}" in log
    assert not metrics(tmp_path / "run")


def test_language_rows_are_matched_by_name_and_a_new_one_is_added(foreign, corpus, cli, tmp_path):
    text = (corpus / "mono/en/stories.txt").read_bytes()
    write(tmp_path / "corpus", {f"mono/{language}/a": text for language in ("fr", "en", "gu")})
    shards(cli, tmp_path / "corpus", tmp_path / "data", foreign["xlm"])
    run = train(tmp_path / "run", tmp_path / "data", init_from=foreign["xlm"], **STILL).out
    old, new = SavedModel(str(foreign["xlm"])).weights(), SavedModel(str(run))
    assert new.config.languages == (*XLM_LANGUAGES, "gu")
    expected = old | {LANGUAGES: torch.cat([old[LANGUAGES], old[LANGUAGES].mean(0, keepdim=True)])}
    assert_close(new.weights(), expected)


@pytest.mark.parametrize(
    "layout",
    [{"stage": 0}, full({"stage": 1, "ranks": 2}), full({"stage": 3, "ranks": 2})],
    ids=str,
)
def test_what_is_frozen_or_unused_stays_and_has_no_moments(foreign, corpus, tmp_path, layout):
    source = shutil.copytree(foreign["xlm-r"], tmp_path / "source")
    unicoder.prepare(corpus, out=tmp_path / "data", tokenizer=source, langs="en,fr", workers=1)
    settings = (
        CONTINUE
        | layout
        | {"init_from": source, "objectives": "contrastive", "contrastive_pairs": 5}
    )
    settings |= {"freeze_embeddings": True, "layers": 2, "sentence_layer": 1}
    train(tmp_path / "run", tmp_path / "data", steps=2, **settings)
    shutil.rmtree(source)  # a run that has saved no longer needs it
    run = train(tmp_path / "run", tmp_path / "data", steps=4, **settings).out

    old, new = SavedModel(str(foreign["xlm-r"])).weights(), SavedModel(str(run)).weights()
    moved = {name for name in new if name in old and not torch.equal(old[name], new[name])}
    moved -= {"pair_classifier.weight"}
    moments = load_file(run / "checkpoints/step-000000004/adam-mean-0000.safetensors")
    assert not any("blocks.2" in name for name in new)
    assert moved == set(moments)
    assert "encoder.blocks.0.attention.qkv.weight" in moved
    assert not any(
        name.startswith((TOKENS, "encoder.blocks.1", "transform", "output")) for name in moved
    )


def test_extending_a_vocabulary_removes_unknown_tokens_and_keeps_the_old_ids(
    foreign, corpus, cli, tmp_path
):
    source, data = foreign["xlm-r"], tmp_path / "data"
    (group,) = shards(cli, corpus, data, source, "--langs", "hi", "--keep", "tokenizer")["groups"]
    assert group["unknown_tokens"] > 0.3 * group["tokens"]
    (group,) = shards(cli, corpus, data, source, "--langs", "hi,", "--extend-vocab", 100)["groups"]
    assert group["unknown_tokens"] == 0
    old = SavedModel(str(source))
    assert Dataset(str(data)).tokenizer.pieces[:302] == old.tokenizer.pieces

    shards(cli, corpus, data, source, "--langs", "en", "--extend-vocab", 20, "--overwrite")
    shards(cli, corpus, tmp_path / "more", data, "--langs", "fr")
    new = SavedModel(str(train(tmp_path / "run", tmp_path / "more", init_from=source, **STILL).out))
    old_rows, rows = old.weights()[TOKENS], new.weights()[TOKENS]
    assert_close(rows[:302], old_rows)
    words = (piece for piece in new.tokenizer.pieces[302:] if piece[0] == "▁")
    word = max((word for word in words if word[1:].isalpha()), key=len)
    parts = [t for t in old.tokenizer.encode([word[1:]])[0] if old.tokenizer.pieces[t] != "▁"]
    assert_close(rows[new.tokenizer.pieces.index(word)], old_rows[parts].mean(0))


@pytest.mark.parametrize("kind", ["xlm-r", full("ours")])
def test_a_trimmed_model_is_smaller_and_embeds_the_corpus_as_before(
    foreign, trained, corpus, cli, tmp_path, kind
):
    source = foreign.get(kind, trained.out)
    shards(cli, corpus, tmp_path / "data", source, "--langs", "en", "--trim-vocab")
    run = train(tmp_path / "run", tmp_path / "data", init_from=source, **STILL).out
    old, new = unicoder.load(source), unicoder.load(run)
    assert len(new.tokenizer) == new.model.config.vocab_size < 0.9 * len(old.tokenizer)
    assert new.tokenizer.pieces[new.tokenizer.specials.mask] == "<mask>"
    lines = (corpus / "mono/en/stories.txt").read_text().splitlines()
    assert_close(new.embed(lines, "en"), old.embed(lines, "en"))


def test_our_own_vocabulary_can_be_extended(trained, cli, tmp_path):
    lines = ["બિલાડી ઘરમાં સૂતી હતી", "કૂતરો ઘરમાં હતો", "સૂતી હતી બિલાડી"]
    write(tmp_path / "corpus", {"mono/gu/a": lines})
    shards(cli, tmp_path / "corpus", tmp_path / "data", trained.out, "--extend-vocab", 50)
    old, new = SavedModel(str(trained.out)).tokenizer, Dataset(str(tmp_path / "data")).tokenizer
    assert new.pieces[: len(old)] == old.pieces
    assert len(new.encode(lines)[0]) == 4 < len(old.encode(lines)[0])
    assert new.decode(new.encode(lines)[0]) == lines[0]
