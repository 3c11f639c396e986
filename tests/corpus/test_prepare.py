import gzip
import json
import re

import numpy as np
import pytest
import sentencepiece
import webdataset
from hypothesis import given
from hypothesis import strategies as st

from tests.corpora import contents, epoch, prepared, sentences, texts, write
from unicoder.trainer.corpus import vocabulary
from unicoder.trainer.corpus.chunks import Chunk, sample
from unicoder.trainer.data.dataset import Dataset

EN, RU = sentences("en", 100), sentences("ru", 100)
PAIRS = {"parallel/news.en-ru.en": EN, "parallel/news.en-ru.ru": RU}


@pytest.fixture
def prepare(cli, tmp_path):
    def run(files, *flags, out="data", corpus="corpus"):
        write(tmp_path / "corpus", files)
        return cli("prepare", tmp_path / corpus, "--out", tmp_path / out, "--workers", 1, *flags)

    return run


def test_plain_webdataset_reads_the_shards(data, dataset):
    shards = [str(path) for path in sorted(data.glob("train/*/*.tar"))]
    blocks = webdataset.WebDataset(shards, shardshuffle=False).decode()
    tokens = np.concatenate([sample["npz"]["tokens"] for sample in blocks])
    assert len(tokens) == sum(group.tokens for group in dataset.manifest.groups)
    assert np.array_equal(np.bincount(tokens, minlength=1001), dataset.token_counts())


def test_no_held_out_sentence_is_trained_on(tmp_path):
    files = PAIRS | {"documents/a.en-ru.en": EN, "documents/a.en-ru.ru": RU}
    dataset = prepared(tmp_path, files, held_out=5)
    held_out = {
        text for e in epoch(dataset, "tlm", split="held_out") for _, text in texts(dataset, e)
    }
    assert len(held_out) == 10
    for objective in ("tlm", "xmlm"):
        assert not held_out & {
            text for e in epoch(dataset, objective) for _, text in texts(dataset, e)
        }


def test_unequal_files_are_named_with_their_counts_and_nothing_is_written(prepare, tmp_path):
    code, _, error = prepare(PAIRS | {"parallel/news.en-ru.ru": RU[:99]})
    assert code == 2
    assert re.search(r"news.en-ru.en has 100 lines and \S+news.en-ru.ru has 99", error)
    assert not (tmp_path / "data").exists()


def test_a_failure_leaves_earlier_data_as_it_was(prepare, tmp_path):
    assert prepare(PAIRS)[0] == 0
    before = contents(tmp_path / "data")
    assert prepare({"mono/en/bad": b"\xff\n"})[0] == 2
    assert contents(tmp_path / "data") == before


def test_a_folder_of_other_files_is_not_replaced(prepare):
    code, _, error = prepare(PAIRS, out="corpus")
    assert (code, "choose another --out" in error) == (2, True)


def test_a_pair_with_an_empty_side_is_dropped_alone_and_counted(tmp_path):
    dataset = prepared(tmp_path, PAIRS | {"parallel/news.en-ru.ru": [*RU[:7], " ", *RU[8:]]})
    kept = {tuple(text for _, text in sorted(texts(dataset, e))) for e in epoch(dataset, "tlm")}
    assert kept == set(zip(EN, RU, strict=True)) - {(EN[7], RU[7])}
    assert dataset.manifest.groups[0].dropped == {"one side empty": 1}


def test_any_language_tags_and_pairs_without_english(tmp_path):
    files = {
        "mono/gu/a": EN,
        "parallel/a.pt-BR-zh_Hant.pt-BR": EN,
        "parallel/a.pt-BR-zh_Hant.zh_Hant": RU,
    }
    dataset = prepared(tmp_path, files)
    assert dataset.manifest.languages == ("gu", "pt-BR", "zh-Hant")
    sides = dict(texts(dataset, epoch(dataset, "tlm")[0]))
    assert EN.index(sides["pt-BR"]) == RU.index(sides["zh-Hant"])


def test_joiners_and_unseen_scripts_survive_and_a_typed_special_stays_text(tmp_path):
    lines = ["می\u200cخواهم بروم", "क्\u200dष और क्\u200cष"]
    tokenizer = prepared(tmp_path, {"mono/fa/a": lines}).tokenizer
    lines.append("ગુજરાતી 🙂 <mask> </s>")
    encoded = tokenizer.encode(lines)
    assert [tokenizer.decode(ids) for ids in encoded] == lines
    assert min(map(min, encoded)) > 4


@given(st.lists(st.text("the catкот漢 \t\xa0\u0301\u200d´▁ﬁ")))
def test_words_looked_up_give_sentencepieces_own_ids(dataset, lines):
    theirs = sentencepiece.SentencePieceProcessor(model_proto=dataset.tokenizer.content)
    assert dataset.tokenizer.encode(lines) == theirs.encode(lines)


def test_a_vocabulary_that_the_corpus_cannot_fill_gives_the_size_that_works(prepare):
    code, report, said = prepare(PAIRS, "--json")
    size = json.loads(report)["vocab_size"]
    assert code == 0
    assert f"cannot fill a vocabulary of 95000; using the most it can, --vocab-size {size}" in said
    assert "cannot fill" not in prepare(PAIRS, "--vocab-size", size)[2]


def test_a_vocabulary_too_small_gives_the_least_that_works(prepare):
    code, _, error = prepare(PAIRS, "--vocab-size", 100)
    assert code == 2
    assert prepare(PAIRS, "--vocab-size", re.search(r"at least (\d+)", error)[1])[0] == 0


def test_compression_letter_case_workers_and_a_list_of_files_change_no_byte(prepare, tmp_path, cli):
    prepare(PAIRS | {"mono/en/a": EN})
    packed = {
        name: gzip.compress("\r\n".join(side).encode("utf-8-sig"))
        for name, side in (("EN", EN), ("RU", RU))
    }
    files = {f"Parallel/news.RU-EN.{name}.gz": content for name, content in packed.items()}
    write(tmp_path / "other", files | {"mono/EN/a": EN})
    listing = ["mono:", "  en: corpus/mono/en/*", "parallel:",
               "  - {ru: corpus/parallel/*.ru, en: corpus/parallel/*.en}"]  # fmt: skip
    write(tmp_path, {"list.yaml": listing})
    for corpus in ("other", "list.yaml"):
        assert prepare({}, "--workers", 2, "--overwrite", corpus=corpus, out="again")[0] == 0
        assert contents(tmp_path / "again") == contents(tmp_path / "data")


def test_files_that_are_not_used_are_listed_and_langs_selects(prepare, tmp_path):
    files = PAIRS | {"notes.txt": EN, "mono/el/a": sentences("el", 9), "mono/en/empty": []}
    said = prepare(files, "--langs", "EN,ru")[2]
    assert "notes.txt" in said
    assert "mono/en/empty" in said
    assert Dataset(str(tmp_path / "data")).manifest.languages == ("en", "ru")


def test_a_dry_run_shows_how_each_file_is_read_and_writes_nothing(prepare, tmp_path):
    code, shown, said = prepare(PAIRS | {"notes.txt": EN}, "--dry-run", "--json")
    (source,), (unused,) = json.loads(shown).values()
    assert (code, source["holds"], source["sample"]) == (
        0,
        "parallel en-ru",
        {"en": EN[0], "ru": RU[0]},
    )
    assert unused["file"].endswith("notes.txt")
    assert f"ru: {RU[0]}" in said
    assert [path.name for path in tmp_path.iterdir()] == ["corpus"]


def test_a_corpus_that_leaves_nothing_to_train_on_is_an_error(prepare):
    files = {"a.en-ru.tsv": [f"{word}\tда" for word in ("Well", "Yes", "So")]}
    code, _, error = prepare(files)
    assert (code, "no line is left to train on" in error) == (2, True)
    (group,) = json.loads(prepare(files, "--held-out", 0, "--json")[1])["groups"]
    assert (group["sentences"], group["held_out_sentences"]) == (3, 0)


def test_another_encoding_is_read_when_it_is_named_and_again_when_that_changes(prepare, tmp_path):
    files = {"mono/ru/a": "\n".join(RU).encode("cp1251")}
    assert "--encoding" in prepare(files)[2]
    assert prepare(files, "--encoding", "koi8-r")[0] == 0
    assert prepare(files, "--encoding", "cp1251")[0] == 0
    dataset = Dataset(str(tmp_path / "data"))
    assert any(line in texts(dataset, epoch(dataset, "mlm")[0])[0][1] for line in RU)


def test_data_keeps_the_tags_that_it_was_stored_with(prepare, tmp_path, monkeypatch):
    files = {"a.ger-eng.ger": RU, "a.ger-eng.eng": EN}  # as de and en, they sort the other way
    with monkeypatch.context() as release_0_1_0:
        release_0_1_0.setattr("unicoder.trainer.formats.pairing.standard", str)
        prepare(files)
    assert "up to date" in prepare({})[2]
    prepare({"b.de-en.tsv": ["абв\tabc"]})
    dataset = Dataset(str(tmp_path / "data"))
    assert dataset.manifest.languages == ("eng", "ger")
    assert {"eng": "abc", "ger": "абв"} in [dict(texts(dataset, e)) for e in epoch(dataset, "tlm")]


def test_a_missing_side_is_an_error(prepare):
    code, _, error = prepare({"parallel/news.en-ru.en": EN})
    assert (code, "news.en-ru.en must be one of exactly two files" in error) == (2, True)


def test_the_tokenizer_weighs_languages_equally_and_keeps_their_commonest_words(monkeypatch):
    monkeypatch.setattr(vocabulary, "FEWEST_CHARACTERS", 4)
    words = vocabulary.common_words([["a b"] * 999 + ["a rare"], ["c"] * 2], 2, 0)
    assert (set(words), words["a"]) == ({"a", "b", "c"}, words["c"])


@given(st.lists(st.integers(0, 200)), st.integers(1, 10), st.integers(0, 50))
def test_a_sample_is_the_lowest_keys_however_they_are_divided(tmp_path_factory, keys, size, cut):
    folder, chunks = tmp_path_factory.mktemp("chunks"), []
    for name, some in (("a", keys[:cut]), ("b", keys[cut:])):
        chunk = Chunk(folder / name, "mono", ("en",))
        chunk.write([[((str(key),), (key,))] for key in some])
        chunks.append(chunk)
    assert sample(chunks, ("en",), size) == [(str(key),) for key in sorted(set(keys))[:size]]
