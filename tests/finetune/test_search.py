"""`finetune search` and `search`, with `ir-measures` as the oracle."""

import csv
import json
import random
import signal
from functools import partial

import ir_measures
import pytest
import torch
from safetensors.torch import load

import unicoder
from tests.corpora import write
from tests.evaluation.test_search import beir
from tests.finetune.test_runs import signal_at
from tests.foreign import save_sentence_model
from tests.job import Job, metrics, weights
from tests.labelled import read_labelled, tsv
from unicoder import UserError
from unicoder.trainer.formats.labelled_sets import Key
from unicoder.trainer.formats.search import read_search_data, rows_of
from unicoder.trainer.formats.text import Hints

# A query names a key, and its document has the value, so words in common are of no help.
KEYS = "cat dog house water day night mother father tree school".split()
VALUES = "chat chien maison eau jour nuit mère père arbre école".split()
FILLER = "the was in and she he to on it of".split()
QUICK = {"precision": "fp32", "loader_workers": 0, "batch_size": 16}
pytestmark = pytest.mark.xdist_group("search")


@pytest.fixture(scope="module")
def model(foreign, tmp_path_factory):
    folder, prompts = tmp_path_factory.mktemp("search"), {"query": "q: ", "document": "d: "}
    return save_sentence_model(folder, foreign["xlm-r"], "mean", prompts=prompts)


def pairs(seed, repeats):
    rng = random.Random(seed)
    return [
        (f"{key} {rng.choice(FILLER)}", " ".join([value, *rng.choices(FILLER, k=3)]))
        for key, value in [*zip(KEYS, VALUES, strict=True)] * repeats
    ]


def write_pairs(folder):
    sizes = {"train": 12, "dev": 1, "test": 1}
    return write(
        folder, {f"{s}.en.tsv": tsv("query document", pairs(s, n)) for s, n in sizes.items()}
    )


def test_it_learns_keeps_the_prompts_and_scores_as_evaluate_does(model, tmp_path):
    data, out = write_pairs(tmp_path / "data"), tmp_path / "run"
    before = unicoder.evaluate("search", model=model, data=data)["ndcg@10"]
    flags = {"lr": 3e-3, "steps": 60, "freeze_embeddings": False, **QUICK}
    after = unicoder.finetune("search", model=model, data=data, out=out, **flags)["test"]["en"]
    assert after > 90 > before + 20
    assert unicoder.evaluate("search", model=out, data=data)["ndcg@10"] == pytest.approx(
        after, abs=0.01
    )
    unicoder.export(out, out=tmp_path / "exported")
    stored = json.loads((tmp_path / "exported/config_sentence_transformers.json").read_text())
    assert stored["prompts"] == {"query": "q: ", "document": "d: "}


def test_training_that_harms_delivers_the_untrained_model(model, tmp_path):
    same = [(text, text) for _, text in pairs(0, 2)]
    data = write(write_pairs(tmp_path / "data"), {"dev.en.tsv": tsv("query document", same)})
    own = {"data": data, "out": tmp_path / "run", "lr": 0.3, "steps": 4, **QUICK}
    unicoder.finetune("search", model=model, **own)
    assert json.loads((tmp_path / "run/model/choice.json").read_text())["epoch"] == 0
    vectors = [unicoder.load(each).embed(["the cat"]) for each in (model, tmp_path / "run")]
    assert (vectors[0] == vectors[1]).all()


def test_a_pair_shares_its_batch_with_its_hardest_negatives(model, tmp_path, monkeypatch):
    from unicoder.trainer.finetune.training import Training

    batches, drawn = [], Training.drawn
    monkeypatch.setattr(Training, "drawn", lambda *own: batches.append(drawn(*own)) or batches[-1])
    rows = list({document: query for query, document in pairs(1, 6)}.items())
    files = {"train.en.tsv": tsv("document query", rows)}
    data = write(write_pairs(tmp_path / "data"), files)
    unicoder.finetune("search", model=model, data=data, out=tmp_path / "run", steps=1, **QUICK)
    first, *negatives = (item for _, item in batches[0][:4])
    write(tmp_path, {"q.txt": [first.first], "d.txt": [document for document, _ in rows]})
    unicoder.search(
        tmp_path / "q.txt", tmp_path / "d.txt", model=model, out=tmp_path / "hits.jsonl"
    )
    found = (
        json.loads(line)["passage"] for line in (tmp_path / "hits.jsonl").read_text().splitlines()
    )
    wrong = [document for document in found if dict(rows)[document] != first.first]
    assert [item.second for item in negatives] == wrong[:3]


@pytest.mark.full
def test_negatives_span_the_ranks_and_a_stopped_run_resumes(model, tmp_path):
    flags = "--steps 6 --epochs 1 --lr 1e-3 --batch-size 15 --precision fp32 --log-every 1"
    words = ["search", "--model", model, "--data", write_pairs(tmp_path / "data"), *flags.split()]
    whole = Job(tmp_path / "whole", words, command="finetune").finish().out
    spread = partial(
        Job, tmp_path / "run", [*words, "--micro-batch-size", 3], 2, command="finetune"
    )
    assert spread(partial(signal_at, 3, signal.SIGUSR1)).wait() == [75] * 2
    parts = spread().finish()
    assert "mining" not in parts.log
    losses = [[line["loss"] for line in metrics(run)] for run in (parts.out, whole)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)
    torch.testing.assert_close(load(weights(parts.out)), load(weights(whole)), atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "lines", "expected"),
    [
        ("docs.csv", ["title,text", "Rain,It rains."], [("Rain", "It rains.")]),
        ("docs.jsonl", ['{"title": "", "text": "It rains. We stay in. We read. It stops."}'], None),
        ("docs.txt", ["It rains. We stay in. We read. It stops.", "", "Too short."], None),
    ],
)
def test_documents_alone_give_pairs(tmp_path, name, lines, expected):
    (items,) = read_labelled(write(tmp_path, {name: lines}) / name, "search").sets.values()
    cloze = [(query, "We stay in. We read.") for query in ("It rains.", "It stops.")]
    assert [item[:2] for item in items] == (expected or cloze)
    assert len({item.group for item in items}) == 1  # so that no split has a part of another's


@pytest.mark.parametrize(("column", "kept"), [("query", ["Sun"]), ("title", ["Rain", "Sun"])])
def test_a_label_of_0_denies_relevance_but_not_beside_a_title(tmp_path, column, kept):
    lines = [f"{column},text,label", "Rain,It is wet.,0", "Sun,It is hot.,1"]
    file = write(tmp_path, {"train.en.csv": lines}) / "train.en.csv"
    (items,) = read_labelled(file, "search").sets.values()
    assert [item.first for item in items] == kept == [row[1] for row in rows_of(file) if row[1]]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.csv", ["Query;Text;Label", "wet;rain;TRUE", "wet;sun;FALSE", "wet;sea;1", "wet;sea;1"]),
        ("a.jsonl", ['{"query": "wet", "positive": ["rain", "sea"]}']),
        ("a.txt", ["query\tdocument", "wet\train", "wet\tsea"]),
    ],
)
def test_a_query_may_have_several_documents(tmp_path, name, lines):
    file = write(tmp_path, {name: lines}) / name
    (items,) = read_labelled(file, "search").sets.values()
    assert {(*item[:4], item.group) for item in items} == {
        ("wet", document, "1 1", "1", "1") for document in ("rain", "sea")
    }
    data = read_search_data([file], [], Hints())
    assert [{data.documents[key] for key in own} for own in data.qrels.values()] == [
        {"rain", "sea"}
    ]


def test_a_column_that_may_hold_queries_is_not_passed_over(tmp_path):
    file = write(tmp_path, {"a.csv": ["Search term,Text", "wet,It rains. We stay in."]}) / "a.csv"
    with pytest.raises(UserError, match="--columns search_term,text"):
        read_labelled(file, "search")
    assert rows_of(file, ["Search term", "Text"]) == [("", "wet", "It rains. We stay in.")]


def test_a_missing_translation_comes_with_its_command(model, tmp_path):
    data = write(write_pairs(tmp_path), {"test.fr.tsv": tsv("query document", pairs(5, 1))})
    with pytest.raises(
        UserError, match=r"unicoder translate .*--target fr .*--columns query,document"
    ):
        unicoder.finetune(
            "search", model=model, data=data, out=tmp_path / "r", setting="multilingual"
        )


def test_a_trec_run_scores_as_evaluate_and_finetune_do(model, tmp_path):
    rows = pairs(2, 3)
    queries = {f"q{at}": query for at, (query, _) in enumerate(rows[:12])}
    documents = {
        f"d{at}": f"{at} " + " ".join([text] * (1 + at % 7)) for at, (_, text) in enumerate(rows)
    }
    qrels = [(f"q{at}", f"d{at + step}", str(3 - step)) for at in range(12) for step in (0, 1, 2)]
    train = ["query-id\tcorpus-id\tscore", *(f"q{at}\td{at + 15}\t1" for at in range(12))]
    data = write(tmp_path / "data", beir(queries, documents, qrels) | {"qrels/train.tsv": train})
    assert len(read_labelled(data, "search").sets[Key("test", "en")]) == 36
    own = {"data": data, "out": tmp_path / "run", "steps": 1, **QUICK}
    tuned = unicoder.finetune("search", model=model, **own)["test"]["en"]
    files, run = (data / "queries.jsonl", data / "corpus.jsonl"), tmp_path / "run.trec"
    assert unicoder.search(*files, model=own["out"], out=run)["passages"] > len(documents)
    judged = [ir_measures.Qrel(query, document, int(grade)) for query, document, grade in qrels]
    measures = {
        "ndcg@10": ir_measures.nDCG @ 10,
        "recall@1": ir_measures.R @ 1,
        "recall@10": ir_measures.R @ 10,
    }
    theirs = ir_measures.calc_aggregate(
        measures.values(), judged, ir_measures.read_trec_run(str(run))
    )
    ours = unicoder.evaluate("search", model=own["out"], data=data)
    assert {name: 100 * theirs[each] for name, each in measures.items()}.items() <= ours.items()
    assert tuned == pytest.approx(ours["ndcg@10"], abs=0.01)


def test_a_long_document_is_found_by_its_last_passage(model, tmp_path, cli):
    end = "my mother has a cat ☃"
    documents = [
        "id,text",
        "a,he was at school",
        ",",
        f"b,{'the water ' * 40}{end * 3}",
        "c,the water",
    ]
    write(tmp_path, {"q.txt": ["", end], "d.csv": documents})
    prompts = "--query-prompt", "", "--document-prompt", ""
    words = "search", tmp_path / "q.txt", tmp_path / "d.csv", "--model", model, *prompts
    assert cli(*words, "--out", tmp_path / "hits.tsv", "--top", 5)[0] == 0
    with (tmp_path / "hits.tsv").open() as file:
        hits = list(csv.DictReader(file, dialect="excel-tab"))
    assert [(hit["query_id"], hit["rank"]) for hit in hits] == [("2", rank) for rank in "123"]
    assert (hits[0]["document_id"], hits[0]["passage"].endswith(end)) == ("b", True)
    write(tmp_path, {"d.csv": ["id,text", "a b,the cat"]})
    assert "line 2: a TREC run needs ids" in cli(*words, "--out", tmp_path / "hits.trec")[2]
    assert not (tmp_path / "hits.trec").exists()


def test_a_table_with_no_header_has_its_ids_first(model, tmp_path):
    file, out = write(tmp_path, {"a.tsv": ["100\tthe cat sat"]}) / "a.tsv", tmp_path / "hits.trec"
    unicoder.search(file, file, model=model, out=out, columns="2,2")
    assert out.read_text().split()[:3] == ["100", "Q0", "100"]


def test_one_table_gives_each_side_its_own_id_and_only_documents_their_title(model, tmp_path):
    lines = ["query_id,doc_id,title,query,text", "q1,d1,Cats,who sat,the cat sat"]
    file, out = write(tmp_path, {"pairs.csv": lines}) / "pairs.csv", tmp_path / "hits.jsonl"
    unicoder.search(file, file, model=model, out=out)
    hit = json.loads(out.read_text())
    found = [hit[name] for name in ("query_id", "document_id", "query", "passage")]
    assert found == ["q1", "d1", "who sat", "Cats the cat sat"]
