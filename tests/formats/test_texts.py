import pytest

from tests.corpora import write, zipped
from tests.prose import EN, FR
from unicoder import UserError
from unicoder.trainer.formats.texts import open_texts


def read(folder, name, content, lang=None, columns=()):
    texts = open_texts(write(folder, {name: content}) / name, lang, columns)
    return [(text.language, *text.texts) for text in texts]


@pytest.mark.parametrize(
    ("name", "content", "lang"),
    [
        ("a.fr.txt", FR, None),
        ("a.tsv", FR, "French"),
        ("a.fr.sgm", [f'<seg id="1">{text}</seg>' for text in FR], None),
        ("a.jsonl", [f'{{"text": "{text}", "lang": "fra"}}' for text in FR], None),
        ("a.zip", zipped({"a.en-fr.en": EN, "a.en-fr.fr": FR, "README": ["About."]}), "fr"),
    ],
)
def test_the_language_comes_from_the_user_a_column_or_the_name(tmp_path, name, content, lang):
    assert read(tmp_path, name, content, lang) == [("fr", text) for text in FR]


@pytest.mark.parametrize(
    "lines", [["text,spam", "Hi,spam"], ["text,1", "Hi,0"], ["text,Go home.", "Hi,We wait."]]
)
def test_a_first_row_with_the_word_text_is_a_question_that_columns_settle(tmp_path, lines):
    with pytest.raises(UserError, match=r"no header.*--columns"):
        read(tmp_path, "a.csv", lines)
    assert read(tmp_path, "a.csv", lines, columns=["1"]) == [(None, "text"), (None, "Hi")]
    assert read(tmp_path, "a.csv", lines, columns=["text"]) == [(None, "Hi")]


def test_an_unknown_heading_is_not_taken_for_a_text(tmp_path):
    with pytest.raises(UserError, match="--columns"):
        read(tmp_path, "a.csv", ["Tweets", *EN])
