"""What `prepare` settles before it reads: each file's pairs, and the texts to keep out."""

import json

import pytest

from tests.corpora import write
from tests.prose import DE, EN, FR, table
from unicoder.trainer.corpus.assembly import SOURCES, Origins, name_of
from unicoder.trainer.corpus.cleaning import text_hash
from unicoder.trainer.corpus.exclusion import excluded_hashes
from unicoder.trainer.corpus.prepare import _stamp
from unicoder.trainer.corpus.survey import survey


def test_a_file_keeps_the_pivot_with_which_it_was_prepared(tmp_path):
    corpus, out = tmp_path / "corpus", tmp_path / "out"
    write(corpus, {"old.csv": table("de,en,fr", DE, EN, FR)})

    def stamps(**options):
        found, _ = survey(corpus, (), out, **options)
        return [(name_of(source.languages), _stamp(source, corpus, ())) for source in found.sources]

    stored = stamps(pivot="de")
    (out / SOURCES).mkdir(parents=True)
    Origins("", "", {family: [stamp] for family, stamp in stored}).write(out)
    assert stamps() == stored
    assert list(dict(stamps(fresh=True))) == list(dict(stamps(pivot="en"))) == ["de.en", "en.fr"]
    write(corpus, {"new.csv": table("de,en,fr", DE, EN, FR)})
    assert [family for family, _ in stamps()] == ["de.en", "en.fr", "de.en", "de.fr"]


def test_the_pivot_is_one_of_the_languages_that_are_kept(tmp_path):
    write(tmp_path, {"a.csv": table("de,en,fr", DE, EN, FR)})
    found, _ = survey(tmp_path, ["fr", "de"], tmp_path / "out")
    assert [source.languages for source in found.sources] == [("de", "fr")]


@pytest.mark.parametrize("content", [json.dumps([EN, FR]), json.dumps({"all": EN}, indent=1)])
def test_an_evaluation_set_may_be_any_json(tmp_path, content):
    write(tmp_path, {"test.json": [content], "labels.jsonl": ["[0, 1]", "[1, 0]"]})
    assert excluded_hashes([tmp_path]) >= set(map(text_hash, EN))
