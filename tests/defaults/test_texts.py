"""With no flag, all of a text counts, and a text that the model cannot read is refused."""

import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer

import unicoder
from tests.corpora import write
from tests.job import Job
from tests.labelled import tsv, write_animals
from unicoder import UserError
from unicoder.trainer.base import workers
from unicoder.trainer.model_files.saved_model import tokenizer_of
from unicoder.trainer.tasks import classify
from unicoder.trainer.tasks.task import Encoding

OPENING = "The old fox ran home. " * 150
LONG = [OPENING + "A child was reading. " * 100, OPENING + "The river is cold. " * 100, "Hello."]
NKO = [f"ߊ߲ ߕߘߍ߬ ߞߍߕߐ߫ ߗߍߓߏ߲ {'ߡ' * count}" for count in range(1, 41)]


@pytest.fixture(scope="module")
def tuned(encoders, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    table = tsv("text label", [(f"{n} {('cat', 'dog')[n % 2]}", "AB"[n % 2]) for n in range(40)])
    data = write(folder / "data", {"train.tsv": table})
    unicoder.finetune("classify", model=encoders["plain"], data=data, out=folder / "run", steps=2)
    return folder / "run"


def test_a_long_texts_vector_is_the_mean_of_its_windows(encoders, tmp_path):
    file, model = write(tmp_path, {"a.txt": LONG}) / "a.txt", unicoder.load(encoders["plain"])
    result = unicoder.embed(file, model=encoders["plain"], out=tmp_path / "v.npy")
    vectors, (ids,) = np.load(tmp_path / "v.npy"), model.tokenizer.encode([LONG[0].strip()])
    assert abs(vectors[0] - vectors[1]).max() > 0.01
    parts = np.array_split(ids, -(-len(ids) // 510))
    np.testing.assert_allclose(vectors[0], model.embed_ids(parts, None, [2])[0].mean(0), atol=1e-4)
    assert result["long_texts"] == 2


def test_a_sentence_encoder_cuts_as_its_library_does_and_counts(encoders, tmp_path):
    file = write(tmp_path, {"a.txt": LONG}) / "a.txt"
    result = unicoder.embed(file, model=encoders["sentences"], out=tmp_path / "v.npy")
    theirs = SentenceTransformer(str(encoders["sentences"]), device="cpu").encode(LONG)
    np.testing.assert_allclose(np.load(tmp_path / "v.npy"), theirs, atol=1e-4)
    assert result["long_texts"] == 2


def test_predict_reads_the_end_of_a_long_text(tuned, tmp_path, capfd):
    found = unicoder.predict(write(tmp_path, {"a.txt": LONG}) / "a.txt", model=tuned)
    first, second = unicoder.load(tuned).probabilities(LONG[:2], None)
    assert first[0] != second[0]
    assert [each.get("windows", 1) > 1 for each in found] == [True, True, False]
    assert "2 long text(s)" in capfd.readouterr().err


@given(st.integers(0, 60), st.integers(0, 60), st.integers(8, 30))
def test_the_windows_of_a_pair_hold_every_token_and_none_is_too_long(encoders, a, b, length):
    tokenizer = tokenizer_of(str(encoders["bert"] / "tokenizer.json"))
    (the,), (le,) = tokenizer.encode(["the", "le"])
    found = classify.windows(["the " * a, "le " * b], Encoding(None, tokenizer, None, 0, length))
    assert max(example.length for example in found) <= length
    tokens = np.concatenate([example.segments[0].tokens for example in found])
    for token, count in ((the, a), (le, b)):
        assert (tokens == token).sum() in (count, count * len(found))


@pytest.mark.full
def test_memory_follows_the_batch_and_not_the_file(encoders, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "CHUNK_CHARACTERS", 20_000, raising=False)
    peaks = []
    for count in (1, 250, 500):  # the first loads what is loaded once
        file = write(tmp_path, {"a.txt": [OPENING] * count}) / "a.txt"
        tracemalloc.start()
        unicoder.embed(file, model=encoders["sentences"], out=tmp_path / "v.npy")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_a_script_that_the_model_lacks_is_refused(encoders, tuned, tmp_path):
    english, model = [f"Fox number {n}." for n in range(40)], encoders["plain"]
    write(tmp_path, {"a.nqo": NKO, "a.en": english, "mixed.txt": english * 9 + NKO})
    sides, labels = (tmp_path / "a.en", tmp_path / "a.nqo"), write_animals(tmp_path / "labels")
    write(labels, {"test.nqo.tsv": tsv("text text_pair label", [(x, x, "Cat") for x in NKO])})
    calls = [
        lambda: unicoder.embed(tmp_path / "mixed.txt", model=model, out=tmp_path / "out.npy"),
        lambda: unicoder.predict(sides[1], model=tuned),
        lambda: unicoder.mine(*sides, langs="en,nqo", model=model, out=tmp_path / "out.tsv"),
        lambda: unicoder.score(*sides, langs="en,nqo", model=model, out=tmp_path / "out.tsv"),
        lambda: unicoder.align(*sides, langs="en,nqo", model=model, out=tmp_path / "out.txt"),
        lambda: unicoder.finetune(
            "classify", model=model, data=labels, out=tmp_path / "out", steps=1
        ),
        lambda: unicoder.load(model).embed(NKO),
    ]
    for call in calls:
        with pytest.raises(UserError, match=r"lacks the script of 40 of.*`unicoder adapt`"):
            call()
    assert not list(tmp_path.glob("out*"))


def test_a_stray_line_in_another_script_is_counted(encoders, tmp_path):
    file = write(tmp_path, {"a.txt": ["The fox.", "🙂 42"] * 100 + NKO[:1]}) / "a.txt"
    assert unicoder.embed(file, model=encoders["plain"], out=tmp_path / "v.npy")["unreadable"] == 1


def test_words_that_wordpiece_gives_up_on_are_unreadable(encoders):
    for texts in (["thefoxranhomeɓ", "achildwasreadingɗ"], ["fox" * 40, "hen" * 40]):
        with pytest.raises(UserError, match="2 of the 2"):
            unicoder.load(encoders["bert"]).embed(texts)


def test_any_iterable_of_texts_is_embedded(encoders):
    assert len(unicoder.load(encoders["plain"]).embed(map(str.strip, ["a ", "b "]))) == 2


@pytest.mark.parametrize("value", [float("nan"), None, 3, b"Hi", ["Hi", None]])
def test_what_is_no_text_is_refused_by_its_row(tuned, value):
    model = unicoder.load(tuned)
    for method in (model.embed, model.predict, model.probabilities):
        with pytest.raises(UserError, match="row 1 "):
            method(["Hi", value], "en")


@pytest.mark.parametrize("name", ["plain", "sentences"])
def test_a_literal_prompt_goes_before_each_text(encoders, tmp_path, name):
    file, model = write(tmp_path, {"a.txt": ["a fox"]}) / "a.txt", unicoder.load(encoders[name])
    unicoder.embed(file, model=encoders[name], out=tmp_path / "v.npy", prompt="query: ")
    np.testing.assert_allclose(
        np.load(tmp_path / "v.npy"), model.embed(["query: a fox"]), atol=1e-5
    )
    with pytest.raises(UserError, match="no prompts"):
        model.embed(["a fox"], prompt="qeury")


def test_a_teacher_takes_a_literal_prompt(encoders, data, tmp_path):
    def first_loss(name, **prompt):
        shape = {"model": "tiny", "hidden": 32, "steps": 1, "batch_size": 4, "eval_every": 0}
        taught = {"objectives": "distill", "teacher": encoders["sentences"], **prompt}
        unicoder.pretrain(data=data, out=tmp_path / name, loader_workers=0, **shape, **taught)
        return json.loads((tmp_path / name / "metrics.jsonl").read_text())["loss"]

    assert first_loss("with", teacher_prompt="query: ") != first_loss("without")


@pytest.mark.parametrize(("command", "out"), [("embed", "out.npy"), ("predict", "out.jsonl")])
def test_two_ranks_write_what_one_process_does(cli, tuned, tmp_path, command, out):
    file = write(tmp_path, {"a.txt": [*LONG, "", *LONG]}) / "a.txt"
    alone, flags = tmp_path / f"alone-{out}", [file, "--model", tuned]
    assert cli(command, *flags, "--out", alone)[0] == 0
    job = Job(tmp_path / out, flags, 2, command=command).finish()
    assert job.out.read_bytes() == alone.read_bytes()
    assert "4 text(s) of over" in job.log or "4 long text(s)" in job.log
    assert not list(tmp_path.glob(".*work*"))
