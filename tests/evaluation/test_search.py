"""`evaluate search`, against `sentence-transformers` and figures that are worked out by hand."""

import json
from math import log2

import pytest
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

import unicoder
from tests.corpora import write
from tests.foreign import latin_lines, save_sentence_model
from tests.labelled import squad
from unicoder import UserError
from unicoder.trainer.evaluation import search

ROWS = [("red fox", "a red fox ran"), ("blue", "the sea is blue"), ("red", "nothing in common")]


@pytest.fixture(scope="module")
def model(foreign, tmp_path_factory):
    folder, prompts = tmp_path_factory.mktemp("search"), {"query": "q: ", "document": "the d: "}
    return save_sentence_model(folder, foreign["xlm-r"], "mean", prompts=prompts)


def beir(queries, documents, qrels):
    return {
        "queries.jsonl": [json.dumps({"_id": k, "text": v}) for k, v in queries.items()],
        "corpus.jsonl": [json.dumps({"_id": k, "text": v}) for k, v in documents.items()],
        "qrels/test.tsv": ["query-id\tcorpus-id\tscore", *("\t".join(row) for row in qrels)],
        "qrels/train.tsv": ["query-id\tcorpus-id\tscore"],
    }


def test_a_model_scores_as_in_sentence_transformers(model, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "TEXTS_AT_ONCE", 7)
    lines = sorted({line[:24] for line in latin_lines(corpus) if line})[::2][:40]
    documents = {f"d{at}": line for at, line in enumerate(lines)}
    queries = {f"q{at}": " ".join(line.split()[1:]) for at, line in enumerate(lines[:30])}
    relevant = {f"q{at}": {f"d{at}", f"d{at + 1}"} for at in range(30)}
    qrels = [(query, document, "1") for query, own in relevant.items() for document in own]
    data = write(tmp_path, beir(queries, documents, qrels))
    ours = unicoder.evaluate("search", model=model, data=data)
    evaluator = InformationRetrievalEvaluator(queries, documents, relevant)
    theirs = evaluator(SentenceTransformer(str(model), device="cpu"))
    assert 5 < ours["ndcg@10"] < 95
    for name in search.MEASURES:
        assert ours[name] == pytest.approx(100 * theirs[f"cosine_{name}"])


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.tsv", ["query\tdocument", *map("\t".join, ROWS)]),
        ("a.csv", ["Our news", "", "Headline;Text", *map(";".join, ROWS), ";"]),
        ("a.jsonl", [json.dumps({"question": q, "passage": d}) for q, d in ROWS]),
    ],
)
def test_bm25_finds_what_shares_a_word_in_any_table(model, tmp_path, name, lines):
    found = unicoder.evaluate("search", model=model, data=write(tmp_path, {name: lines}) / name)
    assert found["bm25"] == pytest.approx(dict.fromkeys(search.MEASURES, 200 / 3))


def test_grades_count(model, tmp_path):
    documents = {"a": "fox fox", "b": "fox and some other words", "c": "hen"}
    files = beir({"q": "fox", "unjudged": "hen"}, documents, [("q", "a", "1"), ("q", "b", "3")])
    found = unicoder.evaluate("search", model=model, data=write(tmp_path, files))["bm25"]
    assert found["ndcg@10"] == pytest.approx(100 * (1 + 3 / log2(3)) / (3 + 1 / log2(3)))


def test_questions_in_one_language_search_passages_in_another(model, tmp_path, cli):
    english = {"Anna lives here.": ["Anna"], "The hen sleeps.": ["hen"]}
    french = {"Anna habite ici.": ["Anna"], "La poule dort.": ["poule"]}
    write(tmp_path, {"xquad.en.json": squad(english), "xquad.fr.json": squad(french)})
    for langs, recall in (("fr,en", 50), ("fr,fr", 100)):
        found = unicoder.evaluate("search", model=model, data=tmp_path, langs=langs)
        assert found["bm25"]["recall@1"] == recall
    assert (
        "BM25"
        in cli("evaluate", "search", "--model", model, "--data", tmp_path, "--langs", "en")[1]
    )
    with pytest.raises(UserError, match="--langs QUERIES,DOCUMENTS"):
        unicoder.evaluate("search", model=model, data=tmp_path)


def test_tables_in_two_languages_are_never_matched_by_their_order(model, tmp_path):
    table = ["query,document", *map(",".join, ROWS)]
    write(tmp_path, {"test.en.csv": table, "test.fr.csv": table})
    with pytest.raises(UserError, match="needs a column `id`"):
        unicoder.evaluate("search", model=model, data=tmp_path, langs="fr,en")


def test_a_script_without_spaces_is_searched_by_its_characters_and_their_pairs():
    assert search.terms("Ｔokyo東京 ɓata-lokaci") == ["tokyo", "東", "京", "東京", "ɓata", "lokaci"]
