"""Each task learns a toy problem, predicts from raw text, and exports to the stock class."""

import csv
import json
import random
import re
import signal
import unicodedata
from functools import partial

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import unicoder
from tests.corpora import write
from tests.finetune.test_runs import signal_at
from tests.job import Job, weights
from tests.labelled import tsv, write_animals
from tests.training import ROOT
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.words import word_spans
from unicoder.trainer.tasks import TASKS, classify, qa, tag
from unicoder.trainer.tasks.task import Encoding

FILLER = "the was in and she he to on it of".split()
NAMED = {"cat": "PET", "dog": "PET", "river": "PLACE"}
pytestmark = pytest.mark.xdist_group("tasks")


def sentences(count, seed):
    rng = random.Random(seed)
    for _ in range(count):
        words = rng.choices(FILLER, k=rng.randint(3, 12))
        words.insert(rng.randrange(len(words)), named := rng.choice(list(NAMED)))
        yield words, named


def files_of(task, count, seed):
    some = [(" ".join(words), words, named) for words, named in sentences(count, seed)]
    if task == "tag":
        return "conll", [
            line
            for _, words, _ in some
            for line in (*(f"{w} B-{NAMED[w]}" if w in NAMED else f"{w} O" for w in words), "")
        ]
    if task == "qa":
        answers = [
            [{"text": name, "answer_start": text.index(name)}] * (name != "river")
            for text, _, name in some
        ]
        passages = [
            {"context": text, "qas": [{"id": f"{seed}-{at}", "question": "Who?", "answers": own}]}
            for at, ((text, _, _), own) in enumerate(zip(some, answers, strict=True))
        ]
        return "json", json.dumps({"data": [{"paragraphs": passages}]}).encode()
    labels = {"cat": "pet;small", "dog": "pet", "river": "place"}
    scores = {"cat": 100, "dog": 200, "river": 300}
    rows = [
        (text, labels[name] if task == "multilabel" else scores[name] + at / 70)
        for at, (text, _, name) in enumerate(some)
    ]
    return "tsv", tsv("text label", rows)


def start(task, folder, model, out="run", more=(), **options):
    for split, count, seed in (("train", 300, 0), ("test", 40, 1)):
        suffix, content = files_of(task, count, seed)
        write(folder, {f"data/{split}.en.{suffix}": content})
    words = (
        task if task in ("tag", "qa") else "classify",
        "--model",
        model,
        "--data",
        folder / "data",
    )
    flags = "--lr 2e-3 --head-rate 3 --steps 80 --no-freeze-embeddings"
    flags += " --precision fp32 --loader-workers 0"
    return Job(folder / out, [*words, *flags.split(), *more], command="finetune", **options)


@pytest.fixture(scope="module", params=["tag", "qa", "scores", "multilabel"])
def tuned(request, trained, tmp_path_factory):
    return request.param, start(
        request.param, tmp_path_factory.mktemp("task"), trained.out
    ).finish()


def test_it_learns_and_names_its_measure(tuned):
    task, job = tuned
    assert json.loads((job.out / "results.json").read_text())["test"]["en"] > 90
    names = {"tag": "entity F1", "qa": "F1", "scores": "Pearson's r", "multilabel": "micro-F1"}
    assert json.loads((job.out / "report.json").read_text())["measure"] == names[task]
    assert "not learning" not in job.log


def test_it_predicts_from_raw_text_with_offsets(tuned, cli, tmp_path):
    (task, job), text = tuned, "she  was in the cat and he"
    line = f"Who?\t{text}" if task == "qa" else text
    file = write(tmp_path, {"lines.txt": [line]}) / "lines.txt"
    found = json.loads(cli("predict", file, "--model", job.out, "--lang", "en")[1])
    assert unicoder.load(job.out).predict([line.split("\t")], "en")[0] | {"line": 1} == found
    if task == "scores":
        assert found["score"] == pytest.approx(100, abs=40)
    elif task == "multilabel":
        assert found["labels"] == ["pet", "small"]
    else:
        (span,) = found["entities"] if task == "tag" else [found]
        assert (span["start"], span["end"], text[16:19]) == (16, 19, "cat")
    if task == "qa":
        assert unicoder.load(job.out).predict([("Who?", "in the river")], "en")[0]["answer"] == ""
        record = {"id": "q7", "question": "Who?", "context": f" \n{text}"}
        file = write(tmp_path, {"ask.jsonl": [json.dumps(record)]}) / "ask.jsonl"
        words = "predict", file, "--model", job.out, "--lang", "en"
        assert json.loads(cli(*words)[1])["id"] == "q7"
        for name, form in (("out.csv", "excel"), ("out.tsv", "excel-tab")):
            cli(*words, "--out", tmp_path / name)
            with (tmp_path / name).open(newline="") as table:
                (row,) = csv.DictReader(table, dialect=form)
            assert row["context"][int(row["start"]) : int(row["end"])] == "cat"


def test_its_export_loads_in_the_stock_class_with_our_outputs(tuned, tmp_path):
    task, job = tuned
    assert unicoder.export(job.out, out=tmp_path / "out", lang="en")["difference"] < 1e-4
    kind = {"tag": "TokenClassification", "qa": "QuestionAnswering"}.get(
        task, "SequenceClassification"
    )
    model, report = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(
        tmp_path / "out", output_loading_info=True
    )
    assert not report["missing_keys"]
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")(
        "the dog", return_tensors="pt"
    )
    if task == "scores":
        (ours,) = unicoder.load(job.out).predict(["the dog"], "en")
        assert model(**inputs).logits.item() == pytest.approx(ours["score"], abs=1e-2)


@pytest.mark.parametrize(
    ("task", "stage"),
    [
        ("tag", 3),
        *(pytest.param(*case, marks=pytest.mark.full) for case in [("qa", 2), ("scores", 1)]),
    ],
)
def test_two_ranks_that_stop_and_resume_end_as_one_process_does(trained, tmp_path, task, stage):
    from safetensors.torch import load

    short = "--steps", 6, "--epochs", 1, "--max-length", 12  # so that texts take several windows
    whole = start(task, tmp_path, trained.out, "whole", short).finish().out
    spread = *short, "--deepspeed_config", f"ds_configs/zero{stage}.json", "--micro-batch-size", 5
    stopping = partial(signal_at, 3, signal.SIGUSR1)
    assert (
        start(task, tmp_path, trained.out, more=spread, ranks=2, first=stopping).wait() == [75] * 2
    )
    parts = start(task, tmp_path, trained.out, more=spread, ranks=2).finish().out
    ours, expected = load(weights(parts)), load(weights(whole))
    for name in (name for name in expected if name.endswith("weight")):
        torch.testing.assert_close(ours[name], expected[name], atol=2e-4, rtol=0)


@given(count=st.integers(1, 60), length=st.integers(8, 40))
def test_windows_tag_every_word_once_at_its_first_piece_that_is_no_space(dataset, count, length):
    words = [f"{'the' if at % 3 else '校'}{'x' * (at % 4)}" for at in range(count)]
    pieces = dataset.tokenizer.pieces
    spelt = [[pieces[id] for id in ids] for ids in dataset.tokenizer.encode(words)]
    assert spelt[0] == ["▁", "校"]

    def targets(*tags):
        cut = tag.windows(words, Encoding(None, dataset.tokenizer, "en", 0, length), *tags)
        assert max(example.length for example in cut) <= length
        return [
            (pieces[each.segments[0].tokens[place]], label)
            for each in cut
            for place, label in zip(each.target_places, each.target_tokens, strict=True)
        ]

    assert [piece for piece, _ in targets()] == [own[own[0] == "▁"] for own in spelt]
    taught = [(piece, at) for at, own in enumerate(spelt) for piece in own[: 1 + (own[0] == "▁")]]
    assert targets(range(count)) == taught
    assert targets(range(count), True) == [(p, at) for at, own in enumerate(spelt) for p in own]


@pytest.mark.parametrize(("label", "every_piece"), [("NOUN", True), ("B-PER", False)])
def test_only_entities_are_not_taught_at_every_piece(dataset, label, every_piece):
    item = Item("thexqxqx", "", label, "1", 1, "1")
    (example,) = tag.Tag(labels=(label,)).encode(
        item, Encoding(None, dataset.tokenizer, "en", 0, 32)
    )
    assert example.length > 5
    assert (len(example.target_places) == example.length - 2) == every_piece


@given(before=st.integers(0, 80), after=st.integers(0, 80), length=st.integers(24, 64))
def test_some_window_holds_the_answer_wherever_it_is(dataset, before, after, length):
    passage = "he " * before + "the cat" + "\nand" * after
    span = 3 * before, 3 * before + 7
    cut = qa.windows(("Who?", passage), Encoding(None, dataset.tokenizer, "en", 0, length), span)
    assert max(window.example.length for window in cut) <= length
    found = {
        passage[
            window.spans[first - window.first][0] : window.spans[last - window.first][1]
        ].strip()
        for window in cut
        for first, last in [window.example.target_places]
        if first
    }
    assert found == {"the cat"}


def test_words_are_found_in_any_script(dataset):
    def words(text):
        return [
            text[start:end]
            for start, end in word_spans(text, lambda word: dataset.tokenizer.locate(word, None)[1])
        ]

    expected = ["Dr", ".", "Müller", "'", "s", "3.5", "किताबें", ",", "北", "京", "👩‍👧", "🇫🇷"]
    assert words("Dr. Müller's 3.5 किताबें,  北京👩‍👧🇫🇷") == expected
    for unspaced in ("สมชายไปกรุงเทพ", "はマイケルとパリへ"):
        found = words(unspaced)
        assert ("".join(found), len(found) > 2) == (unspaced, True)
        assert not any(unicodedata.category(word[0]) == "Mn" for word in found)


def test_a_new_task_needs_only_its_class_and_its_line(trained, tmp_path, monkeypatch):
    class Shout(classify.Classify):
        fields = ("shout",)
        one_class = False

        def decode(self, output):
            return {"shout": super().decode(output)["label"].upper()}

        def measure(self, gold, predicted, lang):
            return super().measure([label.upper() for label in gold], predicted, lang)

    monkeypatch.setitem(TASKS, "shout", Shout())
    own = {"data": write_animals(tmp_path / "data"), "out": tmp_path / "run", "steps": 30}
    results = unicoder.finetune("shout", model=trained.out, lr=2e-3, loader_workers=0, **own)
    assert results["test"]["en"] > 90
    unicoder.export(tmp_path / "run", out=tmp_path / "exported", lang="en")
    for model in ("run", "exported"):
        found = unicoder.load(tmp_path / model).predict([("1 sleeps", "dog " * 8)], "en")
        assert found == [{"shout": "DOG"}]


@pytest.mark.full
def test_the_task_on_the_page_of_architecture_works_as_it_is_written(
    trained, tmp_path, monkeypatch
):
    page, names = (ROOT / "docs/architecture.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    monkeypatch.setitem(TASKS, "yes_no", names["YES_NO"])
    rows = [(f"{n} " + "cat " * 8, "yes") for n in range(40)]
    rows += [(f"{n} " + "dog " * 8, "no") for n in range(40)]
    files = {"train.en.tsv": tsv("text label", rows), "test.en.tsv": tsv("text label", rows[::9])}
    own = {"data": write(tmp_path / "data", files), "out": tmp_path / "run", "steps": 80}
    unicoder.finetune("yes_no", model=trained.out, lr=2e-3, loader_workers=0, **own)
    unicoder.export(tmp_path / "run", out=tmp_path / "exported", lang="en")
    found = unicoder.load(tmp_path / "exported").predict(["cat " * 8, "dog " * 8], "en")
    assert found == [{"answer": "yes"}, {"answer": "no"}]
