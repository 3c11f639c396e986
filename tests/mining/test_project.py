"""Labels are carried between made-up languages, in which each word has one known translation."""

import json
import random
import re
import shlex

import pytest

import unicoder
from tests.corpora import LETTERS, write
from tests.labelled import read_labelled, squad, tsv
from unicoder import UserError
from unicoder.trainer.formats.labelled_sets import Key
from unicoder.trainer.tasks import marking_task

A, B = list(LETTERS)[:2]
QUICK = {"precision": "fp32", "loader_workers": 0, "lr": 3e-3, "steps": 40}
pytestmark = pytest.mark.xdist_group("project")


def word(number, language):
    return "".join(LETTERS[language][int(digit)] for digit in f"{number:03o}")


def text(numbers, language):
    return " ".join(word(number, language) for number in numbers)


def tagged(numbers, language):
    """The words under 10 are names, and a name may go on with the word 10."""
    tags = ("B-PER" if n < 10 else "I-PER" if n == 10 else "O" for n in numbers)
    return [*(f"{word(n, language)} {tag}" for n, tag in zip(numbers, tags, strict=True)), ""]


def sentence(rng):
    """Returns the words of a sentence, and those of its translation, whose halves change places."""
    first, second = (
        [rng.randrange(k, k + 5), *[10] * (not k), *rng.sample(range(20 + 9 * k, 60 + 9 * k), 3)]
        for k in (0, 5)
    )
    return first + second, second + first


PAIRS = [sentence(random.Random(seed)) for seed in range(120)]


def conll(sentences, language):
    return [line for numbers in sentences for line in tagged(numbers, language)]


@pytest.mark.parametrize("name", ["raw.txt", "words.conll", "words.txt"])
def test_entities_follow_their_words_and_a_lost_one_takes_its_sentence(bilingual, tmp_path, name):
    originals, translations = zip(*PAIRS[:6], strict=True)
    lossy = [[n for n in own if n > 10 or at != 2] for at, own in enumerate(translations)]
    given = [text(own, B) for own in lossy]
    if name != "raw.txt":
        given = [line for own in given for line in [*own.split(), ""]]
    write(tmp_path, {"in.conll": conll(originals, A), name: given})
    files, out = (tmp_path / "in.conll", tmp_path / name), tmp_path / "out.conll"
    result = unicoder.project(
        *files, model=bilingual, langs=[A, B], out=out, picture=tmp_path / "a.svg"
    )
    expected = conll([*translations[:2], *translations[3:]], B)
    assert out.read_text().replace("\t", " ").splitlines() == expected
    assert (result["left_out"], result["written"]) == (["3"], 5)
    assert "(PER) →" in (tmp_path / "a.svg").read_text()


def test_word_tags_go_to_every_word_and_json_has_the_characters(bilingual, tmp_path):
    source, target = PAIRS[0]
    lines = [f"{word(n, A)} CLASS{n % 3}" for n in source]
    write(
        tmp_path, {"pos.conll": lines, "ner.conll": tagged(source, A), "b.txt": [text(target, B)]}
    )
    for name in ("pos", "ner"):
        files, out = (tmp_path / f"{name}.conll", tmp_path / "b.txt"), tmp_path / f"{name}.jsonl"
        unicoder.project(*files, model=bilingual, langs=[A, B], out=out)
    assert json.loads((tmp_path / "pos.jsonl").read_text())["tags"] == [
        f"CLASS{n % 3}" for n in target
    ]
    record = json.loads((tmp_path / "ner.jsonl").read_text())
    assert [record["text"][a:b] for a, b, _ in record["entities"]] == [
        text(target[:1], B),
        text(source[:2], B),
    ]


def test_answers_are_found_in_the_translated_passage(bilingual, tmp_path):
    source, target = PAIRS[1]
    translated = squad({text(target, B): ["stale", "stale"]})
    write(
        tmp_path,
        {
            "a.json": squad({text(source, A): [text(source[1:4], A), word(source[5], A)]}),
            "b.json": translated,
        },
    )
    files, out = (tmp_path / "a.json", tmp_path / "b.json"), tmp_path / "train.json"
    unicoder.project(*files, model=bilingual, langs=[A, B], out=out)
    (paragraph,) = json.loads(out.read_text())["data"][0]["paragraphs"]
    answers = [text(source[1:4], B), word(source[5], B)]
    expected = [[{"text": own, "answer_start": text(target, B).index(own)}] for own in answers]
    assert [question["answers"] for question in paragraph["qas"]] == expected


def test_a_translation_of_another_length_is_refused(bilingual, tmp_path):
    write(tmp_path, {"a.conll": conll([PAIRS[0][0]] * 3, A), "b.txt": [text(PAIRS[0][1], B)] * 2})
    files, out = (tmp_path / "a.conll", tmp_path / "b.txt"), tmp_path / "out.conll"
    with pytest.raises(UserError, match="has 2 sentences, and the labelled file has 3"):
        unicoder.project(*files, model=bilingual, langs=[A, B], out=out)
    assert not out.exists()


@pytest.mark.parametrize(
    ("name", "content", "head"),
    [
        ("a.csv", ["text,label", "The context has no answers.,low"], None),
        ("a.jsonl", ['{"text": "It rains", "tokens": ["It", "rains"], "label": 1}'], None),
        ("a.json", squad({"It rains.": ["rains"]}), None),
        ("a.jsonl", ['{"tokens": ["context", "answers"], "tags": ["O", "O"]}'], "tagger"),
        ("a.jsonl", ['{"context": "It rains.", "question": "What?", "answers": []}'], "span"),
    ],
)
def test_only_tags_and_answers_are_translated_by_projection(tmp_path, name, content, head):
    task = marking_task(write(tmp_path, {name: content}) / name, tmp_path / "out.jsonl")
    assert (task and task.head) == head


def as_questions(sentences, language):
    content = squad(
        {text(own, language): [word(own[0], language)] for own in sentences}, text(sentences[0], A)
    )
    return re.sub(rb"Where is |\?", b"", content)  # which the model cannot spell


@pytest.mark.parametrize("task", ["tag", pytest.param("qa", marks=pytest.mark.full)])
def test_the_remedy_for_a_missing_translation_makes_every_setting_run(
    bilingual, tmp_path, cli, monkeypatch, task
):
    def translator(languages):
        words = {word(n, languages[0]): word(n, languages[1]) for n in range(200)}
        lost = word(25, languages[0])  # with which a sentence loses its names
        return lambda texts: [
            " ".join(words.get(w, w) for w in own.replace("?", " ?").split())
            if lost not in own
            else words[lost]
            for own in texts
        ]

    monkeypatch.setattr(
        "unicoder.trainer.translation.translator.Translator",
        lambda _, a, b, *rest: translator([a, b]),
    )
    make, suffix = (conll, "conll") if task == "tag" else (as_questions, "json")
    sets = {
        f"train.{A}": make([a for a, _ in PAIRS[:80]], A),
        f"test.{B}": make([b for _, b in PAIRS[80:]], B),
    }
    data = write(tmp_path / "data", {f"{name}.{suffix}": own for name, own in sets.items()})
    own = {"model": bilingual, "data": data, "out": tmp_path / "run", "setting": "all", **QUICK}
    with pytest.raises(UserError, match="lacks translations") as refusal:
        unicoder.finetune(task, **own)
    for line in str(refusal.value).splitlines()[1:-1]:
        assert cli(*shlex.split(line)[1:], "--aligner", bilingual)[0] == 0
    sets = read_labelled(data, task).sets
    originals = {item.id: item for item in sets[Key("train", A)]}
    assert 60 < len(sets[Key("train", B)]) < 80
    for item in sets[Key("train", B)] if task == "tag" else ():
        assert (item.label, len(item.first)) == (
            originals[item.id].label,
            len(originals[item.id].first),
        )
    results = unicoder.finetune(task, **own)
    assert list(results) == ["test", "translate-test", "translate-train", "multilingual"]
    assert task == "qa" or min(row[B] for row in results.values()) > 80


@pytest.mark.parametrize("task", ["tag", "classify"])
def test_parallel_text_gives_labelled_examples_in_the_target(bilingual, tmp_path, task):
    def labelled(sentences, language):
        rows = [(text(own, language), "low" if min(own) < 2 else "high") for own in sentences]
        return conll(sentences, language) if task == "tag" else tsv("text label", rows)

    originals, translations = zip(*PAIRS, strict=True)
    files = {
        f"test.{A}.txt": labelled(originals[60:70], A),  # whose translations are not trained on
        f"train.{A}.txt": labelled(originals[:60], A),
        f"test.{B}.txt": labelled(translations[100:], B),
    }
    pairs = [(text(a, A), text(b, B)) for a, b in PAIRS[60:105]]  # five of which are tested on
    write(tmp_path, {"pairs.tsv": tsv(f"{A} {B}", pairs)})
    own = {
        "model": bilingual,
        "data": write(tmp_path / "data", files),
        "out": tmp_path / "run",
        **QUICK,
    }
    results = unicoder.finetune(task, parallel=tmp_path / "pairs.tsv", **own)
    (trained,) = json.loads((tmp_path / "run/report.json").read_text())["trained"]
    assert (trained["train"], trained["dropped"]) == ({A: 54, B: 30}, 5)
    projected = json.loads((tmp_path / "run/projected.json").read_text())["sets"][B]
    source_only = unicoder.load(tmp_path / "run/others/source-only")
    original = {b: a for a, b in pairs}
    for first, _, label, *_ in projected[:10]:
        if task == "tag":
            names = re.findall(r"B-PER", label)
            assert len(names) == len(
                source_only.predict([original[first.replace("\t", " ")]])[0]["entities"]
            )
        else:
            assert label == source_only.predict([original[first]])[0][0]
    assert unicoder.finetune(task, parallel=tmp_path / "pairs.tsv", **own) == results
    write(tmp_path, {"pairs.tsv": tsv(f"{A} {B}", pairs[:20] + pairs[21:])})
    with pytest.raises(UserError, match="another --parallel"):
        unicoder.finetune(task, parallel=tmp_path / "pairs.tsv", **own)
