"""`unicoder adapt`, and the recipes that share its safety, on a language that is a cipher."""

import json
import shutil
import signal
from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer

import unicoder
from tests.corpora import short_dan, write
from tests.job import Job, metrics, weights
from tests.training import ROOT, assert_same_training, full
from unicoder import UserError

TABLE = "embeddings.tokens.weight"
QUICK = {"steps": 8, "precision": "fp32", "loader_workers": 0, "log_every": 1}


def start(out, corpus, model, *more, ranks=1, stage=0, first=None):
    flags = [word for k, v in QUICK.items() for word in (f"--{k.replace('_', '-')}", v)]
    config = "--deepspeed_config", ROOT / f"ds_configs/zero{stage}.json"
    words = [corpus, "--model", model, *flags, *config, *more]
    return Job(out, words, ranks, first, command="adapt")


def report_of(run):
    return json.loads((run / "report.json").read_text())


@pytest.fixture(scope="module")
def adapted(models, georgian, tmp_path_factory):
    return start(tmp_path_factory.mktemp("a") / "run", georgian, models["sentences"]).finish()


@pytest.mark.parametrize("name", ["wordpiece", *map(full, ["unigram", "bpe", "bytes", "dense"])])
def test_any_encoder_learns_the_language_and_loads_in_stock_libraries(
    models, georgian, pairs, tmp_path, name
):
    run, (english, new) = tmp_path / "run", zip(*pairs[:50], strict=True)
    report = unicoder.adapt(georgian, model=models[name], out=run, **QUICK)
    assert [(tag, own["new"]) for tag, own in report["languages"].items()] == [
        ("ka", True),
        ("en", False),
    ]
    figures = report["languages"]["ka"]
    assert figures["retrieval"]["before"] < 10 < 30 < figures["retrieval"]["after"]
    assert figures["unknown_percent"]["after"] == 0
    assert figures["tokens_a_word"]["after"] < 1.3  # byte-level BPE splits a first word

    unicoder.export(run, out=tmp_path / "out", format="sentence-transformers")
    before, after = map(
        transformers.AutoTokenizer.from_pretrained, (models[name], tmp_path / "out")
    )
    assert after(english)["input_ids"] == before(english)["input_ids"]
    theirs = SentenceTransformer(str(tmp_path / "out"), device="cpu").encode(list(new))
    np.testing.assert_allclose(unicoder.load(run).embed(new), theirs, atol=1e-4)


def test_a_sentence_encoder_keeps_its_shape_and_its_space(adapted, models, pairs):
    source, ours = unicoder.load(models["sentences"]), unicoder.load(adapted.out)
    for name in ("layers", "sentence_layer", "sentences", "positions"):
        assert getattr(ours.model.config, name) == getattr(source.model.config, name)
    texts = ["The old fox ran home.", "A child was reading by the river. " * 9]
    assert (source.embed(texts) * ours.embed(texts)).sum(1).min() > 0.98
    before, after = source.model.state_dict(), ours.model.state_dict()
    moved = {name for name in before if not before[name].equal(after[name][: len(before[name])])}
    assert all(name.startswith("encoder.blocks.0.") for name in moved)


def test_the_report_is_a_table_and_a_picture_and_the_card_has_its_outcome(adapted, tmp_path):
    retrieval = report_of(adapted.out)["languages"]["ka"]["retrieval"]
    shown = f"{retrieval['before']:.1f} → {retrieval['after']:.1f}"
    assert shown in adapted.log
    assert shown in (adapted.out / "report.md").read_text()
    assert (adapted.out / "report.png").read_bytes().startswith(b"\x89PNG")
    assert "not used: 1 source(s) in one language" in adapted.log
    assert "negatives" not in adapted.log
    unicoder.export(adapted.out, out=tmp_path / "out")
    assert f"to {retrieval['after']:.1f}%" in (tmp_path / "out/README.md").read_text()


@pytest.mark.parametrize(("stage", "sharing"), [(3, 1), (1, 2)])
@pytest.mark.full
def test_two_ranks_train_as_one_does(adapted, models, georgian, tmp_path, stage, sharing):
    words = tmp_path / "run", georgian, models["sentences"], "--tensor-parallel", sharing
    job = start(*words, ranks=2, stage=stage).finish()
    assert_same_training(job.out, adapted.out, 1e-3)
    ours, theirs = (load_file(each.out / "model/model.safetensors") for each in (job, adapted))
    torch.testing.assert_close(ours[TABLE], theirs[TABLE], atol=2e-3, rtol=0)


def signal_at_step_three():
    from unicoder.trainer.runtime.loop import Loop

    usual = Loop.step

    def step(self, number, load):
        if number == 3:
            signal.raise_signal(signal.SIGUSR1)
        return usual(self, number, load)

    Loop.step = step


def test_the_same_command_resumes_exactly_on_a_copy_of_the_corpus(
    adapted, models, georgian, tmp_path
):
    run, model = tmp_path / "run", models["sentences"]
    assert start(run, georgian, model, first=signal_at_step_three).wait() == [75]
    assert len(metrics(run)) == 3
    assert not (run / "model").exists()
    copy = shutil.copytree(georgian, tmp_path / "copy", copy_function=shutil.copy)
    assert "resuming from step 3" in start(run, copy, model).finish().log
    assert weights(run) == weights(adapted.out)


@pytest.mark.full
def test_the_minutes_set_the_steps_and_more_of_them_extend_the_run(models, georgian, tmp_path):
    settings = QUICK | {"steps": None, "model": models["sentences"], "out": tmp_path}
    assert unicoder.adapt(georgian, minutes=1e-6, **settings)["steps"] == 10
    plan = json.loads((tmp_path / "adapt.json").read_text())
    assert plan["seconds_a_step"] > 0
    times = {"seconds_a_step": 4.0, "setup_seconds": 0.0, "scoring_seconds": 0.0}
    (tmp_path / "adapt.json").write_text(json.dumps(plan | times))
    assert unicoder.adapt(georgian, minutes=1, **settings)["steps"] == 15


def test_blocks_that_would_move_the_known_vectors_are_not_delivered(models, georgian, tmp_path):
    report = unicoder.adapt(georgian, model=models["sentences"], out=tmp_path, lr=0.3, **QUICK)
    assert report["delivered"] == "the new rows alone"
    assert min(report["languages"]["en"]["cosine"].values()) == pytest.approx(1)


def test_the_source_is_delivered_if_nothing_is_better(adapted, pairs, tmp_path):
    """The pairs to train on are mismatched, and those of the dev file are true."""
    wrong = [(a, b) for (a, _), (_, b) in pairwise(pairs[100:])]
    files = {"train.en-ka.tsv": map("\t".join, wrong), "dev.en-ka.tsv": map("\t".join, pairs[:100])}
    corpus, out = write(tmp_path / "corpus", files), tmp_path / "run"
    report = unicoder.adapt(corpus, model=adapted.out, out=out, lr=0.03, keep="doubtful", **QUICK)
    assert report["delivered"] == "the source model"
    assert weights(out) == weights(adapted.out)


def test_a_run_is_resumed_only_with_its_own_model_corpus_and_command(
    adapted, models, georgian, pairs, trained, tmp_path
):
    run, own = shutil.copytree(adapted.out, tmp_path / "run"), models["sentences"]
    other = write(tmp_path / "other", {"a.en-ka.tsv": map("\t".join, pairs[1:])})
    for corpus, model, message in ((other, own, "corpus"), (georgian, models["dense"], "--model")):
        with pytest.raises(UserError, match=f"holds a run with another {message}"):
            unicoder.adapt(corpus, model=model, out=run, **QUICK)
    with pytest.raises(UserError, match="a run of `adapt`"):
        unicoder.pretrain(resume=run)
    assert weights(run) == weights(adapted.out)
    with pytest.raises(UserError, match="a run of another command"):
        unicoder.adapt(georgian, model=own, out=shutil.copytree(trained.out, tmp_path / "theirs"))


@pytest.mark.parametrize(
    ("files", "flags", "message"),
    [
        ({"mono/en/a.txt": 0}, {}, "has no sentence pairs"),
        ({"a.en-ka.tsv": 100}, {}, "only 5 pair"),
        ({"a.en-ka.tsv": 300}, {"new": "sw"}, "the pairs are in en, ka"),
        ({"a.en-ka.tsv": 300}, {"new": "en,ka"}, "a side that the model knows"),
        ({"a.en-ka.tsv": 300}, {"teacher": "x"}, "for a plain encoder"),
        ({"a.en-ka.tsv": 300}, {"layers": 2}, "--layers: unknown"),
        ({"a.en-ka.tsv": 300, "run/report.md": 0}, {}, "report.md, which this command did not"),
    ],
)
def test_bad_input_is_refused_before_training(models, pairs, tmp_path, files, flags, message):
    write(tmp_path, {k: [*map("\t".join, pairs[:n])] or ["Mine."] for k, n in files.items()})
    with pytest.raises(UserError, match=message):
        unicoder.adapt(tmp_path, model=models["sentences"], out=tmp_path / "run", **flags)
    assert not metrics(tmp_path / "run")


@pytest.fixture(scope="module")
def extended(models, georgian, tmp_path_factory):
    data = tmp_path_factory.mktemp("extended") / "data"
    with short_dan():
        unicoder.prepare(georgian, out=data, tokenizer=models["sentences"], extend_vocab=500)
    return data


@pytest.mark.parametrize("recipe", ["adapt", full("adapt-long")])
def test_the_recipes_keep_the_blocks_and_start_and_train_new_rows(
    models, extended, pairs, tmp_path, recipe
):
    source, settings = unicoder.load(models["sentences"]), {"recipe": recipe, "data": extended}
    tables = []
    for lr in (1e-12, 1e-4):
        out = tmp_path / str(lr)
        unicoder.pretrain(init_from=models["sentences"], out=out, lr=lr, **settings, **QUICK)
        ours = unicoder.load(out)
        tables.append(ours.model.state_dict()[TABLE])
    assert ours.model.config.layers == source.model.config.layers
    old, (started, learnt) = len(source.tokenizer), tables
    assert learnt[:old].equal(source.model.state_dict()[TABLE])
    assert len(started[old:].unique(dim=0)) == len(started) - old
    used = [token for token in ours.tokenizer.encode([pairs[0][1]])[0] if token >= old]
    assert used
    assert ((learnt - started)[used].abs().amax(1) > 1e-5).all()
    assert "loss/distill-long" in metrics(out)[-1]


def test_distill_runs_beside_contrastive_under_a_recipe(models, extended, tmp_path):
    taught = {"objectives": "contrastive,distill", "teacher": models["dense"]}
    own = {"init_from": models["unigram"], "recipe": "adapt", "data": extended, "out": tmp_path}
    unicoder.pretrain(**own, **taught, **QUICK)
    assert {"loss/contrastive", "loss/distill"} <= metrics(tmp_path)[-1].keys()


@short_dan()
def test_a_recipe_holds_the_known_side_even_if_the_other_is_named_first(models, pairs, tmp_path):
    corpus = write(tmp_path / "corpus", {"a.en-ab.tsv": map("\t".join, pairs)})
    unicoder.prepare(corpus, out=tmp_path / "data", tokenizer=models["sentences"], keep="tokenizer")
    own = {"init_from": models["sentences"], "data": tmp_path / "data", "out": tmp_path / "run"}
    assert "reads en" in unicoder.pretrain(recipe="adapt", dry_run=True, **own)["data"]


def test_data_that_the_user_prepared_in_the_runs_folder_is_not_replaced(
    models, georgian, data, tmp_path
):
    shutil.copytree(data, tmp_path / "data")
    for _ in range(2):
        with pytest.raises(UserError, match="holds data/"):
            unicoder.adapt(georgian, model=models["sentences"], out=tmp_path)


def test_an_extension_that_does_harm_keeps_the_earlier_model(adapted, models, georgian, tmp_path):
    run, longer = shutil.copytree(adapted.out, tmp_path / "run"), QUICK | {"steps": 9, "lr": 0.3}
    report = unicoder.adapt(georgian, model=models["sentences"], out=run, **longer)
    assert (report["steps"], report["delivered"]) == (9, "the model of the shorter run")
    assert weights(run) == weights(adapted.out)
