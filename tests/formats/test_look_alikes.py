"""Files that look like something else, and are read for what they are."""

import json
import time
import zipfile
from collections import Counter

import pytest

from tests.corpora import workbook, write, zipped
from tests.prose import EN, FR, PAIRS, RU, table
from unicoder import UserError
from unicoder.trainer.formats.labelled import Examples
from unicoder.trainer.formats.sources import find_sources
from unicoder.trainer.formats.tables import open_table
from unicoder.trainer.formats.text import MAX_LINE, Hints, raw_lines


def read(folder, files):
    dropped, sources = Counter(), find_sources(write(folder, files)).sources
    found = {" ".join(s.languages): [row for row in s.rows(dropped) if any(row)] for s in sources}
    assert not +dropped
    return found


def examples(folder, lines, chosen=()):
    path = write(folder, {"a.tsv": lines}) / "a.tsv"
    found = Examples(path, "en", chosen, True, Counter())
    return [record[columns.texts[0]] for _, record, columns in found]


@pytest.mark.parametrize(
    ("name", "tags"),
    [
        ("mono/hi_rom/hi_rom.txt", ["hi-rom"]),
        ("hi_rom.txt", ["hi-rom"]),
        ("mono/zh_classical/a.txt", ["zh-classical"]),
        ("mono/ar_dialect/a.txt", ["ar-dialect"]),
        ("mono/ca-valencia/a.txt", ["ca-valencia"]),
        ("mono/fr_wiki/a.fr.txt", ["fr"]),
        ("news.fr.bak.txt", ["fr"]),
        ("AA/wiki_00", []),
    ],
)
def test_a_name_that_only_holds_a_languages_code_is_not_that_language(tmp_path, name, tags):
    assert list(read(tmp_path, {name: FR})) == tags


@pytest.mark.parametrize(
    "files",
    [
        {"a.bak-eng.tsv": table(None, RU, EN, separator="\t")},
        {"a.bak_Cyrl-eng_Latn.tsv": table(None, RU, EN, separator="\t")},
        {"a.csv": table("bak,eng", RU, EN)},
        {"train-en-bak.en": EN, "train-en-bak.bak": RU},
    ],
)
def test_bashkir_is_not_a_backup(tmp_path, files):
    assert read(tmp_path, files) == {"ba en": list(zip(RU, EN, strict=True))}


def test_two_files_that_name_each_other_and_a_split_are_a_pair(tmp_path):
    files = {"parallel/en-to-fr-train.en": EN, "parallel/en-to-fr-train.fr": FR}
    assert read(tmp_path, files) == {"en fr": PAIRS}


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.en-fr.csv", ["Project,Atlas", "Date,May", *table("fr,en,note", FR, EN, "abcd")]),
        ("a.en-fr.csv", table("target,source,2024", FR, EN, range(4))),
        ("a.en-fr.csv", table("fr,en,2024", FR, EN, range(4))),
        ("a.csv", table("en,fr,Is it checked?", EN, FR, ["Yes it is."] * 4)),
        ("a.en-fr.csv", table("id,no,source,target", range(4), range(4), EN, FR)),
        ("a.en-fr.csv", table("id,source,target,cat", range(4), EN, FR, "abab")),
    ],
)
def test_a_header_that_names_both_sides_is_no_record(tmp_path, name, lines):
    assert read(tmp_path, {name: lines}) == {"en fr": PAIRS}


def test_a_header_that_names_text_and_label_is_no_record(tmp_path):
    lines = table("text\tlabel\t2024", EN, "abab", range(4), separator="\t")
    assert examples(tmp_path, lines) == EN


def test_a_heading_that_is_also_a_label_is_a_question(tmp_path):
    lines = ["text\tcategory", "Hi\tother", "Go\tcategory"]
    with pytest.raises(UserError, match=r"--columns 1,2, and otherwise --columns text,category"):
        examples(tmp_path, lines)
    assert examples(tmp_path, lines, ["1", "2"]) == ["text", "Hi", "Go"]
    assert examples(tmp_path, lines, ["text", "category"]) == ["Hi", "Go"]
    assert examples(tmp_path, [*lines[:2], *lines[:2]]) == ["Hi", "Hi"]


def test_one_of_two_columns_is_kept_though_it_is_in_another_script(tmp_path):
    romanised = ["Veettil poku", "Kalavastha nallathanu", "Njangal varunnu", "Aval ezhuthi"]
    assert list(read(tmp_path, {"a.csv": table("en,ml", EN, romanised)})) == ["en ml"]


def test_bars_in_a_tsv_are_text(tmp_path):
    found = read(tmp_path, {"a.en-fr.tsv": ["Home ||| News\tAccueil ||| Infos"]})
    assert found == {"en fr": [("Home ||| News", "Accueil ||| Infos")]}


def test_a_record_that_names_no_language_is_in_its_folders(tmp_path):
    marked = zip([EN[0], EN[1], FR[0]], ["en", None, "fr"], strict=True)
    lines = [json.dumps({"text": text, "lang": tag}) for text, tag in marked]
    found = read(tmp_path, {"mono/en/a.jsonl": lines})
    assert found == {"en": [(EN[0],), (EN[1],)], "fr": [(FR[0],)]}


def test_a_file_in_xliff_does_not_take_the_language_of_the_one_before(tmp_path):
    unit = "<trans-unit><source>Go.</source><target>Va.</target></trans-unit></file>"
    files = '<file source-language="en" target-language="fr">', '<file source-language="en">'
    write(tmp_path, {"a.xlf": ["<xliff>", *(file + unit for file in files), "</xliff>"]})
    with pytest.raises(UserError, match="no language is given for <target>"):
        find_sources(tmp_path)


def test_utf_16_whose_byte_order_cannot_be_told_is_refused(tmp_path):
    write(tmp_path, {"a.txt": "Go".encode("utf-16-le")})
    with pytest.raises(UserError, match="--encoding"):
        list(raw_lines(Hints("utf-16").on(tmp_path / "a.txt")))


def test_a_long_cell_is_judged_quickly(tmp_path):
    write(tmp_path, {"a.csv": ["text,Is it good?", "Hi," + "ab " * 30_000]})
    start = time.process_time()
    assert open_table(tmp_path / "a.csv", lambda names: "text" in names).has_header
    assert time.process_time() - start < 2


def test_a_workbooks_cell_has_the_limit_of_any_other(tmp_path):
    path = write(tmp_path, {"a.xlsx": workbook(Data=[("text",), ("LONG",)])}) / "a.xlsx"
    with zipfile.ZipFile(path) as book:
        parts = {n: book.read(n).replace(b"LONG", b"x" * (MAX_LINE + 1)) for n in book.namelist()}
    path.write_bytes(zipped(parts))
    with pytest.raises(UserError, match="row 2: longer than 1,048,576"):
        list(open_table(path, ["text"].__eq__))
