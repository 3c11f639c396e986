"""With no flag, `prepare` stops where it would write wrong pairs, or replace other shards."""

import os
import shutil

import pytest

import unicoder
from tests.corpora import contents, sentences, without_forks, write
from unicoder import UserError
from unicoder.trainer.corpus import negatives
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.pretrain.new_rows import sampled_sides

EN, RU, EL = (sentences(language, 500, words=(2, 30)) for language in ("en", "ru", "el"))
SLIPPED = RU[:50] + RU[51:] + RU[:1]


@pytest.fixture(autouse=True)
def quick_prepare(monkeypatch):
    monkeypatch.setattr(negatives, "train_dan", lambda *_: None)
    with without_forks():
        yield


def prepare(folder, files, name="corpus", **flags):
    corpus = write(folder / name, files)
    return unicoder.prepare(
        corpus, out=folder / "data", **{"vocab_size": 400, "workers": 1} | flags
    )


def tabbed(*sides):
    return list(map("\t".join, zip(*sides, strict=True)))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.en-ru.en": RU, "a.en-ru.ru": EN}, "swapped"),
        ({"a.en-ru.tsv": tabbed(RU, EN)}, "swapped"),
        ({"a.en-ru.en": EN, "a.en-ru.ru": SLIPPED}, r"slip by 1 line\(s\) near line 5\d"),
        ({"a.en-ru.tsv": tabbed(EN, SLIPPED)}, "slip by 1"),
        ({"a.en-ru.tsv": tabbed(EN, RU[:50] + RU[57:] + RU[:7])}, "slip by 7"),
        ({"documents/a.en-ru.en": EN, "documents/a.en-ru.ru": SLIPPED}, "slip by 1"),
        ({"a.en-ru.en": tabbed(map(str, range(500)), EN, EN), "a.en-ru.ru": RU}, "have tabs"),
    ],
)
def test_pairs_that_seem_wrong_stop_it_unless_they_are_vouched_for(tmp_path, files, cause):
    with pytest.raises(UserError, match=f"(?s){cause}.*--keep doubtful"):
        prepare(tmp_path, files)
    assert not (tmp_path / "data").exists()
    assert prepare(tmp_path, files, keep="doubtful")["groups"]


def test_a_short_slip_that_comes_back_is_dropped_and_counted(tmp_path):
    x, y = (sentences(language, 3000, words=(4, 30)) for language in ("en", "ru"))
    files = {"a.en-ru.tsv": tabbed(x, y[:700] + y[702:820] + y[700:702] + y[820:])}
    (group,) = prepare(tmp_path, files, held_out=0, keep="ratio")["groups"]
    assert 120 <= group["dropped"]["in a stretch whose lines have slipped"] <= 200
    dataset = Dataset(str(tmp_path / "data"))
    kept = {
        tuple(map(dataset.tokenizer.decode, pair))
        for pair in zip(*sampled_sides(dataset, *dataset.manifest.groups), strict=True)
    }
    assert len(kept - set(zip(x, y, strict=True))) < 10


def test_a_new_language_needs_a_new_tokenizer_or_a_flag(tmp_path):
    prepare(tmp_path, {"mono/en/a.txt": EN})
    with pytest.raises(UserError, match=r"never seen el.*--fresh.*--keep tokenizer"):
        prepare(tmp_path, {"mono/el/a.txt": EL})
    kept, fresh = (
        prepare(tmp_path, {}, **flag) for flag in ({"keep": "tokenizer"}, {"fresh": True})
    )
    assert (
        kept["by_language"]["el"]["tokens_a_word"] > 2 * fresh["by_language"]["el"]["tokens_a_word"]
    )


def test_a_tokenizer_that_cannot_spell_a_language_is_refused(encoders, tmp_path):
    with pytest.raises(UserError, match=r"tokens in ru are unknown.*--extend-vocab"):
        prepare(tmp_path, {"mono/ru/a.txt": RU}, vocab_size=None, tokenizer=encoders["plain"])


@pytest.mark.parametrize("name", ["mono/en/a.txt", "mono/en/b.txt"])
@pytest.mark.parametrize("fresh", [False, True])
def test_another_corpus_replaces_the_shards_only_with_overwrite(tmp_path, name, fresh):
    prepare(tmp_path, {"mono/en/a.txt": EN})
    before = contents(tmp_path / "data")
    with pytest.raises(UserError, match=r"another corpus.*--overwrite"):
        prepare(tmp_path, {name: EN[:99]}, "other", fresh=fresh)
    assert contents(tmp_path / "data") == before
    assert (
        prepare(tmp_path, {}, "other", overwrite=True, held_out=0)["groups"][0]["sentences"] == 99
    )


def test_a_files_content_and_not_its_time_says_whether_it_is_read_again(tmp_path, capfd):
    prepare(tmp_path, {"mono/en/a.txt": EN})
    shutil.copytree(tmp_path / "corpus", tmp_path / "copy", copy_function=shutil.copy)
    prepare(tmp_path, {}, "copy")
    assert "up to date" in capfd.readouterr().err
    stat = (file := tmp_path / "corpus/mono/en/a.txt").stat()
    file.write_text(file.read_text().replace("a", "z"))
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    prepare(tmp_path, {})
    assert "up to date" not in capfd.readouterr().err
