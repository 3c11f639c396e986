"""Every record keeps its place and its other columns, in every format."""

import csv
import datetime
import io
import json

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import unicoder
from tests.corpora import parquet, sentences, workbook, write
from tests.formats.savers import GRIDS, RECORDS, bars, tmx, xliff
from tests.prose import EN, FR, PAIRS, table
from unicoder import UserError
from unicoder.trainer.formats.output import write_records
from unicoder.trainer.formats.pair_file import open_pairs
from unicoder.trainer.formats.text import MAX_LINE, MAX_RECORD, Hints
from unicoder.trainer.formats.texts import open_texts


@pytest.fixture
def texts(tmp_path):
    def read(name, content, columns=(), **hints):
        return open_texts(write(tmp_path, {name: content}) / name, "en", columns, Hints(**hints))

    return read


@pytest.fixture
def pairs(tmp_path):
    def read(name, content, langs=(), columns=(), **hints):
        path = write(tmp_path, {name: content}) / name
        return open_pairs([path], langs, Hints(**hints), lambda _: None, columns)

    return read


def strings(found):
    return [text.texts[0] for text in found]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", ["text", "A cat", '""', "A dog"]),
        ("a.csv", ["My pets", "", "text", "A cat", "", "A dog", "", ""]),
        ("a.csv", ["id;Text", "1;A cat", ";", "3;A dog"]),
        ("a.tsv", ["id\ttext", "1\tA cat", "", "3\tA dog"]),
        ("a.jsonl", ['{"text": "A cat"}', "", '{"text": "A dog"}', ""]),
        ("a.jsonl", ['{"text": "A cat"}', '{"text": null}', '{"text": "A dog"}']),
        ("a.json", ['[{"text": "A cat"}, {}, {"text": "A dog"}]']),
        ("a.json", ['[{"text": "A cat"}, {"id": 2}, {"text": "A dog"}]']),
        ("a.json", ['["A cat", null, "A dog"]']),
        ("a.json", ['[{"text": "A cat"}, {"text": NaN}, {"text": "A dog"}]']),
        ("a.sgm", ['<seg id="1">A cat</seg>', '<seg id="2"/>', '<seg id="3">A dog</seg>']),
        ("a.xlsx", workbook(Pets=[["text"], ["A cat"], [], ["A dog"]])),
        ("a.parquet", parquet([{"text": "A cat"}, {"text": None}, {"text": "A dog"}])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_empty_record_keeps_its_place(texts, name, content):
    assert strings(texts(name, content)) == ["A cat", "", "A dog"]


def test_row_i_of_the_vectors_is_row_i_of_the_table(bilingual, tmp_path):
    first, second = sentences("en", 2)
    write(tmp_path, {"a.csv": ["text", first, '""', second], "a.txt": [first, "", second]})
    for suffix in ("csv", "txt"):
        unicoder.embed(tmp_path / f"a.{suffix}", model=bilingual, out=tmp_path / f"{suffix}.npy")
    found = np.load(tmp_path / "csv.npy")
    assert len(found) == 3
    np.testing.assert_array_equal(found, np.load(tmp_path / "txt.npy"))


@pytest.mark.parametrize(
    ("name", "separator"), [("a.txt", " ||| "), ("a.tsv", "\t"), ("a.csv", ","), ("a.csv", ";")]
)
@pytest.mark.parametrize("at", [0, 1])
def test_an_empty_pair_keeps_its_place(pairs, name, separator, at):
    rows = [*PAIRS[:at], ("", ""), ("Alone", ""), *PAIRS[at:]]
    for empty in (separator, ""):
        lines = [separator.join(row) if any(row) else empty for row in rows]
        assert list(pairs(name, lines, ["en", "fr"])) == rows


@pytest.mark.parametrize(("name", "langs"), [("a.en-fr.txt", []), ("a.txt", ["en", "fr"])])
@pytest.mark.parametrize(
    ("separator", "at"), [(" ||| ", 0), (" ||| ", 1), (" ||| ", 10), ("\t", 10)]
)
def test_a_line_that_looks_like_a_header_among_pairs_is_a_pair(pairs, name, langs, separator, at):
    rows = PAIRS * 7
    rows.insert(at, ("English", "French"))
    assert list(pairs(name, map(separator.join, rows), langs)) == rows


def test_a_header_just_below_a_pair_is_a_question(pairs):
    rows = [PAIRS[0], ("English", "French"), *PAIRS[1:]]
    lines = list(map("\t".join, rows))
    with pytest.raises(UserError, match=f"(?s)--header 2 .*{EN[1]}.*--header 0 .*{EN[0]}"):
        pairs("a.en-fr.tsv", lines)
    assert list(pairs("a.en-fr.tsv", lines, header=0)) == rows
    assert list(pairs("a.en-fr.tsv", lines, header=2)) == PAIRS[1:]


def test_flags_settle_the_separator_and_the_columns(pairs):
    assert list(pairs("a.en-fr.csv", ["1,5 kg;1,5 kilo"], separator=";")) == [
        ("1,5 kg", "1,5 kilo")
    ]
    found = pairs("a.en-fr.tsv", table(None, "abcd", EN, FR, separator="\t"), columns=["2", "3"])
    assert (list(found), list(found.others())) == (PAIRS, [{"1": name} for name in "abcd"])


def test_a_no_break_space_stays_in_a_pair(pairs):
    assert list(pairs("a.en-fr.txt", ["10,000  men ||| 10\xa0000 hommes"])) == [
        ("10,000 men", "10\xa0000 hommes")
    ]


@pytest.mark.parametrize("ids", ["de-00000000{}", "doc_{}", "s{}"])
def test_an_id_before_each_text_is_a_question(texts, ids):
    lines = [f"{ids.format(at)}\t{text}" for at, text in enumerate(EN)]
    with pytest.raises(UserError, match=f"(?s)--columns 2 .*{EN[0]}.*--separator none"):
        texts("sample.en", lines)
    found = texts("sample.en", lines, ["2"])
    assert [f"{text.record['1']}\t{text.texts[0]}" for text in found] == lines
    assert [text.record["text"] for text in texts("sample.en", lines, separator="none")] == lines


def test_an_id_is_no_side_of_a_pair(pairs, tmp_path):
    lines = [f"en-00{at}\t{text}" for at, text in enumerate(EN)]
    with pytest.raises(UserError, match="does not have two columns of text"):
        pairs("a.en-fr.tsv", lines)
    write(tmp_path, {"b.en": lines, "b.fr": FR})
    with pytest.raises(UserError, match="--separator none"):
        open_pairs([tmp_path / "b.en", tmp_path / "b.fr"], [], Hints(), print)


@pytest.mark.parametrize(
    "content",
    [
        '{"text": "Good day."}\n{"text": "Bye."}',
        '{"id": {"0": 1, "1": 2}, "text": {"0": "Good day.", "1": "Bye."}}',
        '{"0": {"text": "Good day."}, "1": {"text": "Bye."}}',
        '{"0": "Good day.", "1": "Bye."}',
        '{"columns": ["text"], "index": [0, 1], "data": [["Good day."], ["Bye."]]}',
        '{"schema": {}, "data": [{"text": "Good day."}, {"text": "Bye."}]}',
        '{"text": ["Good day.", "Bye."]}',
        '[["id", "text"], [1, "Good day."], [2, "Bye."]]',
        '[["Good day."], ["Bye."]]',
        '["text"]\n["Good day."]\n["Bye."]',
    ],
)
def test_json_in_any_usual_shape(texts, content):
    assert strings(texts("a.json", [content])) == ["Good day.", "Bye."]


def test_a_list_of_lists_holds_pairs(pairs):
    assert list(pairs("a.en-fr.json", [json.dumps(PAIRS)])) == PAIRS


def test_a_large_array_is_streamed(texts):
    records = [{"text": f"{at} " + "a" * 100_000, "n": 0.5} for at in range(170)]
    assert len(content := json.dumps(records)) > MAX_RECORD
    assert [record for _, record in texts("a.json", [content]).table] == records


@pytest.mark.parametrize("other", [datetime.date(2024, 5, 1), datetime.datetime(2024, 5, 1), 7])
@pytest.mark.parametrize("key", ["date", "id", "url"])
def test_a_translation_may_have_other_keys(pairs, key, other):
    rows = [{"translation": {key: other, "en": a, "fr": b}} for a, b in PAIRS]
    assert list(pairs("a.parquet", parquet(rows))) == PAIRS


@pytest.mark.parametrize("column", ["text", "other"])
@pytest.mark.parametrize(("suffix", "save"), [GRIDS[0], *RECORDS[:3]])
def test_no_format_escapes_the_limit_on_a_cell(texts, suffix, save, column):
    row = ["a" * (MAX_LINE + 9) if name == column else "a" for name in ("text", "other")]
    content = save(["text", "other"], [["a", "a"], row])
    with pytest.raises(UserError, match=r"[23]: longer than 1,048,576"):
        list(texts(f"a{suffix}", content if isinstance(content, bytes) else content.encode()))


@pytest.mark.parametrize("first", ["text", "body"])
def test_too_many_columns_are_named_as_the_cause(texts, first):
    header = ",".join([first, *(f"c{at}" for at in range(17_000))])
    with pytest.raises(UserError, match="over 16,384 columns"):
        texts("a.csv", [header, "a," * 17_000 + "a"])


@pytest.mark.parametrize("langs", [[], ["en", "sw"]])
def test_a_header_with_no_pairs_is_named_as_the_cause(pairs, langs):
    with pytest.raises(UserError, match="a header, and no pairs"):
        pairs("mined.tsv", ["score\ten\tsw"], langs)


@pytest.mark.parametrize(("suffix", "separator"), [(".csv", ","), (".tsv", "\t")])
def test_other_columns_are_written_as_they_were_read(texts, suffix, separator):
    kept = ["-1e-5", "+3.5E2", "-7%", "-", "two  spaces", " padded ", "007", "a\nb", "a\tb"]
    given, written = io.StringIO(), io.StringIO()
    csv.writer(given).writerows([["Text", "x"], *(["Hi", x] for x in [*kept, "=A1", "-1+A1"])])
    found = texts("a.csv", given.getvalue().encode())
    write_records(written, suffix, found.table.headings, (text.record for text in found))
    rows = csv.reader(io.StringIO(written.getvalue()), delimiter=separator)
    assert [x for _, x in rows] == ["x", *kept, "'=A1", "'-1+A1"]


WORDS = ["go", "text", "en", "fr", "English", "id", "a,b", "x;", "1;2", "|", '"Yes"', "7", "漢"]
CELL = st.one_of(st.just(""), st.lists(st.sampled_from(WORDS), max_size=2).map(" ".join))


def rows_of(width):
    row = st.one_of(st.just(("",) * width), st.tuples(*[CELL] * width))
    # A workbook stores no empty row at its end.
    return st.lists(row, max_size=6).map(lambda rows: [*rows, ("word",) * width])


def saved(factory, name, content):
    content = content if isinstance(content, bytes) else content.encode()
    return write(factory.mktemp("table"), {name: content}) / name


@seed(30)
@settings(max_examples=200)
@given(st.data(), st.sampled_from([*GRIDS, *RECORDS]))
def test_a_random_table_comes_back_row_for_row_or_is_a_question(tmp_path_factory, data, form):
    header = data.draw(st.sampled_from([["text"], ["id", "text"], ["text", "note", "id"]]))
    rows, (suffix, save) = data.draw(rows_of(len(header))), form
    path = saved(tmp_path_factory, f"a{suffix}", save(header, rows))
    try:
        found = open_texts(path, "en")
    except UserError as question:
        assert "--header 1 " in str(question)
        found = open_texts(path, "en", hints=Hints(header=1))
    assert [tuple(text.record.values()) for text in found] == rows


@seed(30)
@settings(max_examples=200)
@given(rows_of(2), st.booleans(), st.data())
def test_random_pairs_come_back_row_for_row_or_are_refused(tmp_path_factory, rows, headed, data):
    forms = [*RECORDS, (".tmx", tmx), (".xlf", xliff)] if headed else [(".txt", bars)]
    suffix, save = data.draw(st.sampled_from([*GRIDS, *forms]))
    if not headed:  # or the first row might really be a header
        rows = [("one word", "un mot"), *rows]
    path = saved(tmp_path_factory, f"a.en-fr{suffix}", save(["en", "fr"] if headed else None, rows))
    try:
        found = list(open_pairs([path], ["en", "fr"], Hints(), lambda _: None))
    except UserError as question:
        assert "more than one way" in str(question) or "hold those names" in str(question)
    else:
        assert found == rows
