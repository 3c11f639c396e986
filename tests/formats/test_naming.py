from pathlib import Path

import pytest

from unicoder.trainer.formats.layout import column_name
from unicoder.trainer.formats.naming import column_language, read_name


@pytest.mark.parametrize(
    ("path", "split", "language"),
    [
        ("test_fr_v2.csv", "test", "fr"),
        ("fr_reviews_test.csv", "test", "fr"),
        ("test.es (1).csv", "test", "es"),
        ("Test Spanish - Copy.xlsx", "test", "es"),
        ("toba_batak/valid.csv", "dev", "bbc"),
        ("twi/train.tsv", "train", "tw"),
        ("yor_Latn/train.tsv", "train", "yo"),
        ("test/pt_br.csv", "test", "pt-BR"),
        ("train.no.csv", "train", "no"),
        ("en_ewt-ud-train.conllu", "train", "en"),
        ("XNLI-MT-1.0/xnli.test.en.tsv", "test", "en"),
        ("de/hr_reviews_test.csv", "test", "de"),
        ("raw/all_new_data_train.csv", "train", None),
        ("train_no.csv", "train", None),
    ],
)
def test_a_path_gives_the_split_and_the_language(path, split, language):
    assert read_name(Path(path), Path())[:2] == (split, language)


@pytest.mark.parametrize(
    ("name", "pair"),
    [
        ("a.en_fr.tsv", "en fr"),
        ("EN-FR/a.tsv", "en fr"),
        ("a.ar-pt-BR.tmx", "ar pt-BR"),
        ("a.en-fr_ca.tsv", "en fr-CA"),
        ("news-v16-de-en.tsv", "de en"),
        ("eng_Latn-zho_Hant.tsv", "en zh-Hant"),
        ("A.jp-zh_cn.zip", "ja zh"),
        ("a.en-no.tsv", "en no"),
        ("a.pt-BR.tsv", ""),
        ("a.dev-set.src-tgt.tsv", ""),
        ("how_to_be_it/a.tsv", ""),
    ],
)
def test_a_path_gives_a_pair(name, pair):
    assert list(read_name(Path(name)).pair or ()) == pair.split()


@pytest.mark.parametrize(
    ("heading", "tag"),
    [("EN", "en"), ("fr_CA", "fr-CA"), ("Source text (German)", "de"), ("sentence_swh_Latn", "sw"),
     ("Chinese (Traditional)", "zh-Hant"), ("Portuguese (Brazil)", "pt-BR"), ("русский", "ru"),
     ("French (fr)", "fr"), ("label", None), ("url", None), ("en_id", None), ("title", None),
     ("English notes", None)],
)  # fmt: skip
def test_a_heading_gives_a_language(heading, tag):
    assert column_language(column_name(heading)) == tag
