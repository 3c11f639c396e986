"""A corpus whose columns, ids or markup would be taken for text gets a question or a warning."""

import pytest

from tests.corpora import write
from tests.prose import EN, FR
from unicoder import UserError
from unicoder.trainer.formats.listing import corpus_listing, reading_of
from unicoder.trainer.formats.sources import find_sources
from unicoder.trainer.formats.text import Hints

PAIRS = [
    (" ".join(EN[at % len(EN) :][:count]), " ".join(FR[at % len(FR) :][:count]))
    for at in range(10)
    for count in (1, 2, 3)
]


def rows(form, *header):
    return [*header, *(form.format(en=en, fr=fr, n=n) for n, (en, fr) in enumerate(PAIRS))]


def listing(folder, files, hints=None):
    found = find_sources(write(folder, files), hints=hints)
    return "\n".join(corpus_listing(found, map(reading_of, found.sources)))


def test_a_later_column_that_may_be_the_translation_is_asked_about(tmp_path):
    with pytest.raises(UserError, match="--columns 1,3"):
        listing(tmp_path, {"parallel/a.en-fr.tsv": rows("{en}\t{fr}\t{fr}", "src\tmt\tref")})


def test_a_first_column_of_one_value_is_no_text(tmp_path):
    said = listing(tmp_path, {"parallel/a.en-fr.tsv": rows("European Parliament\t{en}\t{fr}")})
    assert f"column 2, en: {EN[0]}\n  column 3, fr: {FR[0]}" in said


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"a.tsv": rows("{n}\t{en}\t{n}\t{fr}", "English\t\tFrench\t")}, "mostly numbers"),
        ({"a.tsv": rows("{en}\tTRUE", "en\tde")}, "only repeats a few values"),
        ({"a.en-fr.en": rows("s{n}\t{en}"), "a.en-fr.fr": rows("s{n}\t{fr}")}, "have tabs"),
        (
            {"a.en-fr.tsv": rows("{en}\t{fr}", *["<url>a</url>\t<url>a</url>"] * 9)},
            "lines of markup",
        ),
        ({"a.en-fr.tsv": rows("{en}\t{fr}", "Original\tTraduction")}, "if it is a header"),
        ({"a.tsv": rows("{en}\t", "en\tfr")}, "has both texts"),
        ({"a.en.srt": rows("{en}")}, "subtitles"),
        ({"a.en-fr.tar.gz": rows("{en}")}, "unpack it"),
        ({"en-fr/train.src": rows("{en}")}, "end it in .en or .fr"),
    ],
)
def test_what_is_not_text_is_not_read_in_silence(tmp_path, files, said):
    assert said in listing(tmp_path, {f"parallel/{name}": own for name, own in files.items()})


def test_cp1252_that_is_given_as_latin_1_is_warned_of(tmp_path):
    (tmp_path / "a.fr.txt").write_bytes("Je l\u2019ai vu à la gare.".encode("cp1252"))
    assert "try --encoding cp1252" in listing(tmp_path, {}, Hints("latin-1"))
    assert "warning" not in listing(tmp_path, {}, Hints("cp1252"))


@pytest.mark.parametrize(
    "files",
    [
        {"parallel/export.txt": rows("{en}\t{fr}", "English\tFrench")},
        {"parallel/a.en-fr.tsv": rows("{en}\t{fr}\tCC-BY 2.0, contributor #{n}")},
    ],
)
def test_clean_pairs_get_no_warning(tmp_path, files):
    said = listing(tmp_path, files)
    assert ("parallel en-fr" in said, "warning" in said) == (True, False)
