"""What `prepare` settles before it reads: each file's pairs, and the texts to keep out."""

import json

import pytest

import unicoder
from tests.corpora import write
from tests.prose import DE, EN, FR, table


def pairs_read(corpus, **flags):
    sources = unicoder.prepare(corpus, dry_run=True, **flags)["sources"]
    return [source["holds"].split()[1].rstrip(",") for source in sources]


def test_a_file_keeps_the_pivot_with_which_it_was_prepared(tmp_path):
    corpus, out = tmp_path / "corpus", tmp_path / "out"
    write(corpus, {"old.csv": table("de,en,fr", DE, EN, FR)})
    unicoder.prepare(corpus, out=out, pivot="de", workers=1)
    assert pairs_read(corpus, out=out) == ["de-en", "de-fr"]
    assert pairs_read(corpus, out=out, fresh=True) == ["de-en", "en-fr"]
    assert pairs_read(corpus, out=out, pivot="en") == ["de-en", "en-fr"]
    write(corpus, {"new.csv": table("de,en,fr", DE, EN, FR)})
    assert pairs_read(corpus, out=out) == ["de-en", "en-fr", "de-en", "de-fr"]


def test_the_pivot_is_one_of_the_languages_that_are_kept(tmp_path):
    write(tmp_path, {"a.csv": table("de,en,fr", DE, EN, FR)})
    assert pairs_read(tmp_path, out=tmp_path / "out", langs="fr,de") == ["de-fr"]


@pytest.mark.parametrize("content", [json.dumps([EN, FR]), json.dumps({"all": EN}, indent=1)])
def test_an_evaluation_set_may_be_any_json(tmp_path, content):
    tests = write(
        tmp_path / "tests", {"test.json": [content], "labels.jsonl": ["[0, 1]", "[1, 0]"]}
    )
    corpus = write(tmp_path / "corpus", {"mono/en/a.txt": [*EN, "This line alone is kept."]})
    (group,) = unicoder.prepare(corpus, out=tmp_path / "out", exclude=tests, workers=1)["groups"]
    assert group["sentences"] == 1
