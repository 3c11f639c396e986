"""What is held out of one language or pair is trained on in no other."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unicoder
from tests.corpora import prepared, sentences, write, zipped
from unicoder import UserError
from unicoder.trainer.corpus import negatives

EN, RU, EL = (sentences(language, 200) for language in ("en", "ru", "el"))
FILES = {
    "parallel/a.en-ru.tsv": [f"{a}\t{b}" for a, b in zip(EN, RU, strict=True)],
    "parallel/a.en-el.tsv": [f"{a}\t{b}" for a, b in zip(EN[:150], EL, strict=False)],
    "parallel/a.el-ru.tsv": [f"{a}\t{b}" for a, b in zip(EL[100:], RU[100:], strict=True)],
    "mono/en/a.txt": EN[50:],
}


@pytest.fixture(scope="module", autouse=True)
def without_negatives():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(negatives, "train_dan", lambda *_: None)
        yield


def lines(dataset, split):
    found = set()
    for shard in (shard for group in dataset.manifest.groups for shard in getattr(group, split)):
        for block in (dataset.block(shard, entry) for entry in dataset.index(shard)):
            starts, ends = block.sentences[:-1], block.sentences[1:]
            found |= {block.tokens[a:b].tobytes() for a, b in zip(starts, ends, strict=True)}
    return found


@settings(max_examples=4)
@given(st.permutations(sorted(FILES)), st.integers(0, 3))
def test_however_the_files_are_added_none_is_trained_on(tmp_path_factory, names, first):
    folder = tmp_path_factory.mktemp("added")
    if first:
        prepared(folder, {name: FILES[name] for name in names[:first]}, 400, held_out=5)
    dataset = prepared(
        folder, {name: FILES[name] for name in names[first:]}, 400, 5, ("tokenizer",)
    )
    held_out = lines(dataset, "held_out")
    assert len(held_out) >= 5
    assert not held_out & lines(dataset, "train")


@pytest.mark.parametrize("pairs", [["en-ru", "en-el"], ["en-ru", "en-el", "el-ru"]])
def test_translations_of_one_text_hold_out_the_same_part_of_it(tmp_path, pairs):
    texts = {"en": EN, "ru": RU, "el": EL}
    files = {
        f"parallel/a.{pair}.tsv": map("\t".join, zip(*map(texts.get, pair.split("-")), strict=True))
        for pair in pairs
    }
    groups = prepared(tmp_path, files, held_out=10).manifest.groups
    assert [(g.sentences, g.held_out_sentences) for g in groups] == [(190, 10)] * len(pairs)


@pytest.mark.parametrize("shard", ["mono/en", "parallel/el.ru"])
def test_a_damaged_shard_is_made_again_as_it_was(tmp_path, shard):
    before = prepared(tmp_path, FILES, 400, held_out=5).manifest
    (tmp_path / f"data/train/{shard}-00000.tar").unlink()
    assert prepared(tmp_path, {}, 400, held_out=5).manifest == before


def test_pairs_that_training_will_cut_are_counted(cli, tmp_path):
    long = [sentences(language, 7, 1, words=(130, 140)) for language in ("en", "ru")]
    pairs = [*FILES["parallel/a.en-ru.tsv"], *map("\t".join, zip(*long, strict=True))]
    corpus = write(tmp_path / "corpus", {"parallel/a.en-ru.tsv": pairs, "mono/en/a.txt": long[0]})
    flags = "--out", tmp_path / "data", "--vocab-size", 600, "--held-out", 0, "--workers", 1
    assert "cut in training: 7 pair(s), with over 126 tokens" in cli("prepare", corpus, *flags)[1]
    groups = json.loads(cli("inspect", tmp_path / "data", "--json")[1])["groups"]
    assert [group["long_pairs"] for group in groups] == [0, 7]


def pairs(start, stop):
    return [f"{a}\t{b}" for a, b in zip(EN[start:stop], RU[start:stop], strict=True)]


def records(start, stop, **more):
    rows = zip(EN[start:stop], RU[start:stop], strict=True)
    return [json.dumps({"en": a, "ru": b} | more) for a, b in rows]


def english(dataset, split):
    """The places in EN of a split's sentences."""
    ids = dataset.tokenizer.encode(EN)
    keys = [np.array([*each, dataset.tokenizer.specials.end], np.int32).tobytes() for each in ids]
    found = lines(dataset, split)
    return {place for place, key in enumerate(keys) if key in found}


SPLIT_CORPORA = {
    "names": {
        "parallel/train.en-ru.tsv": pairs(0, 150),  # which repeats the others
        "parallel/dev.en-ru.tsv": pairs(100, 120),
        "parallel/test.en-ru.tsv": pairs(120, 200),
    },
    "published folders": {
        "en-rus/train.json": records(0, 100),
        "en-rus/dev.json": records(100, 120),
        "en-rus/test.json": records(120, 200),
    },
    "folders in a zip": {
        "c.zip": zipped(
            {
                "train/a.en-ru.tsv": pairs(0, 100),
                "dev/a.en-ru.tsv": pairs(100, 120),
                "test/a.en-ru.tsv": pairs(120, 200),
            }
        )
    },
    "a column": {
        "parallel/all.jsonl": records(0, 100)
        + records(100, 120, split="Validation")
        + records(120, 200, split="test")
    },
}


@pytest.mark.parametrize("name", SPLIT_CORPORA)
def test_dev_is_held_out_and_test_is_never_used(tmp_path, name):
    dataset = prepared(tmp_path, SPLIT_CORPORA[name], 400, held_out=200)
    assert english(dataset, "train") == set(range(100))
    assert english(dataset, "held_out") == set(range(100, 120))


@pytest.mark.parametrize("corpus", ["c.zip", "list.yaml"])
def test_the_folders_in_a_zip_or_beside_a_list_name_splits_too(tmp_path, corpus):
    files = {"a.en-ru.tsv": pairs(0, 100), "test/b.en-ru.tsv": pairs(100, 200)}
    listing = ["parallel:", *(f"  - {name}" for name in files)]
    write(tmp_path, files | {"c.zip": zipped(files), "list.yaml": listing})
    sources = unicoder.prepare(tmp_path / corpus, dry_run=True)["sources"]
    assert ["held out as test" in source["holds"] for source in sources] == [False, True]


def test_dev_and_test_are_trained_on_if_asked(tmp_path):
    dataset = prepared(tmp_path, SPLIT_CORPORA["a column"], 400, keep=("splits",))
    assert english(dataset, "train") == set(range(200))


@pytest.mark.parametrize("later", [False, True])
def test_a_test_file_is_kept_out_of_other_pairs_too(tmp_path, later):
    files = {name: FILES[name] for name in ("parallel/a.en-el.tsv", "parallel/a.el-ru.tsv")}
    if later:
        prepared(tmp_path, files, 400, 5)
        files = {}
    dataset = prepared(tmp_path, files | {"parallel/test.en-ru.tsv": pairs(100, 200)}, 400, 5)
    assert english(dataset, "train") == set(range(100)) - english(dataset, "held_out")


@pytest.mark.parametrize("split", ["dev", "test"])
def test_a_corpus_with_nothing_to_train_on_names_the_flag(tmp_path, split):
    with pytest.raises(UserError, match="--keep splits"):
        prepared(tmp_path, {f"parallel/{split}.en-ru.tsv": pairs(0, 200)}, 400)
