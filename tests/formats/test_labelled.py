import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.corpora import parquet, write
from tests.labelled import NLI, nli_rows, read_labelled, squad, tsv
from unicoder import UserError
from unicoder.trainer.formats.labelled_sets import Key
from unicoder.trainer.formats.sentences import sentences, spans
from unicoder.trainer.formats.tables import as_text, open_table
from unicoder.trainer.formats.text import Hints

ROWS = nli_rows("a", 6)
CLEAN = [("Good, very good", "", "pos"), ('Not "good"', "", "neg")]


@pytest.fixture
def read(tmp_path, capsys):
    def run(files, task="classify", columns=()):
        data = read_labelled(write(tmp_path, files), task, ["swh"], columns=list(columns))
        return {key: [item[:3] for item in items] for key, items in data.sets.items()}

    return run


def test_xnli_has_stray_quotes_an_odd_label_and_rows_without_one(read, capsys):
    rows = [('"Open', "a", "neutral"), ("b", 'shut"', "contradictory"), ("c", "d", "-"),
            ('"Yes," she said', '"', "entailment")]  # fmt: skip
    found = read({"multinli.train.en.tsv": tsv("premise hypo label", rows)}, "xnli")
    assert found == {Key("train", "en"): [rows[0], ("b", 'shut"', "contradiction"), rows[3]]}
    assert "skipped 1 in" in capsys.readouterr().out


def test_every_published_form_of_xnli_gives_the_same_examples_once(read):
    numbered = [{"premise": a, "hypothesis": b, "label": NLI.index(label)} for a, b, label in ROWS]
    together = [
        row | {"premise": {"sw": row["premise"]},
               "hypothesis": {"language": ["sw"], "translation": [row["hypothesis"]]}}
        for row in numbered
    ]  # fmt: skip
    lines = [{"sentence1": a, "sentence2": b, "gold_label": label} for a, b, label in ROWS]
    found = read(
        {
            "multinli_1.0_train.jsonl": map(json.dumps, lines),
            "multinli_1.0_train.txt": tsv("sentence1 sentence2 gold_label", ROWS),
            "xnli.test.jsonl": (json.dumps(line | {"language": "ur"}) for line in lines),
            "de/validation-00000-of-00002.parquet": parquet(numbered[:2]),
            "de/validation-00001-of-00002.parquet": parquet(numbered[2:]),
            "all_languages/test-00000-of-00001.parquet": parquet(together),
            "README.md": ["Not data."],
        },
        "xnli",
    )
    keys = ("train", "en"), ("test", "ur"), ("dev", "de"), ("test", "swh")  # as it is known
    assert found == {Key(*key): ROWS for key in keys}


@pytest.mark.parametrize("title", ["Text", "Text;"])
def test_a_title_that_is_a_columns_name_is_a_question(tmp_path, title):
    write(tmp_path, {"a.csv": [title, "", "id;text", "1;Good", "2;Bad"]})
    with pytest.raises(UserError, match="--header 3 its first record is '1', 'Good'"):
        open_table(tmp_path / "a.csv", lambda names: "text" in names)
    found = open_table(Hints(header=3).on(tmp_path / "a.csv"), lambda names: "text" in names)
    assert [record["text"] for _, record in found] == ["Good", "Bad"]


def test_a_single_column_keeps_a_row_that_looks_like_a_header(tmp_path):
    write(tmp_path, {"a.tsv": ["text", "Good", "text, they said", "Bad"]})
    found = open_table(tmp_path / "a.tsv", lambda names: "text" in names)
    assert [record["text"] for _, record in found] == ["Good", "text, they said", "Bad"]


def test_qam_has_no_header(read):
    rows = [("Who?", '"Ann", he said', "1"), ("Who?", "It rains", "0")]
    files = {f"xglue.qam.{name}": tsv("", rows)[1:] for name in ("en.train", "fr.test")}
    assert read(files, "xqa") == {Key("train", "en"): rows, Key("test", "fr"): rows}


def test_squad_gives_the_answers_sentence_and_another_of_its_passage(read, capsys):
    passages = {"Ann is at home. Bob and Ann met. Cy is away.": ["Ann"], "Di is alone.": ["Di"]}
    assert read({"train.json": squad(passages)}, "xqa")[Key("train", "en")] == [
        ("Where is Ann?", "Ann is at home.", "1"),
        ("Where is Ann?", "Cy is away.", "0"),
    ]
    assert "no sentence without the answer" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("test.FR.csv", ("test", "fr")),
        ("pt-BR/Test.csv", ("test", "pt-BR")),
        ("test_de.csv", ("test", "de")),
        ("reviews_fr_test.csv", ("test", "fr")),
        ("test.deu.csv", ("test", "de")),
        ("my_test.csv", ("test", "en")),
        ("my_test_set.csv", ("test", "en")),
        ("reviews.valid.swh.csv", ("dev", "swh")),
        ("test.fr-to-en.csv", ("test", "en", "fr")),
        ("train.en-to-fr.csv", ("train", "fr")),
        ("test-context-de-question-de.csv", ("test", "de")),
    ],
)
def test_names_give_the_split_and_the_language(read, name, key):
    lines = ["text,label", "a,x", "b,y"]
    assert set(read({"train.csv": lines, name: lines})) == {Key("train", "en"), Key(*key)}


@pytest.mark.parametrize(
    "content",
    [
        'text,label\n"Good, very good",pos\n"Not ""good""",neg\n'.encode("utf-8-sig"),
        'Text\tLABEL\r\nGood, very good\tpos\r\n"Not ""good"""\tneg\r\n'.encode("utf-8-sig"),
        b'sep=;\nMy export;;\n;;\nLabel;Text;\npos;"Good,\nvery good";\n;;\nneg;Not "good";\n',
        b'label\ttext\npos\t"Good,\nvery good"\nneg\tNot "good"\n\n',
        b'text, label\n"Good, very good", pos\nNot "good", neg',
        b'{"Text": "Good, very good", "label": "pos"}\n\n'
        b'{"text": "Not \\"good\\"", "label": "neg"}',
    ],
)
def test_files_as_people_save_them(read, content):
    assert read({"train.csv": content}) == {Key("train", "en"): CLEAN}


def test_a_rows_language_wins_and_a_names_split_does(read):
    lines = ["text,label,language,split", "a,x,en,", "b,y,,train", "c,x,fr,train", "d,x,en,test"]
    found = read({"train.en.csv": lines})
    assert {key: [row[0] for row in found[key]] for key in found} == {
        Key("train", "en"): ["a", "b"],
        Key("train", "fr"): ["c"],
    }


def test_columns_can_be_named_and_labels_may_vary_in_case(read):
    lines = ["Body Text,Stars,Mood", "a,1.0,Sad", "b,2,sad", "c,2,Sad", "d,2,Glad"]
    for label, expected in (("stars", "1 2 2 2"), ("mood", "Sad Sad Sad Glad")):
        (rows,) = read({"train.csv": lines}, columns=["body text", label]).values()
        assert [row[2] for row in rows] == expected.split()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.csv": ["a,b", "c,d"]}, "no header that names the columns text.*--columns"),
        ({"train.csv": ["text,label", "a,x", "b,c,y"]}, "line 3: 3 cells"),
        ({"train.csv": ["text,label", '"a,x', "b,y"]}, 'line 2: a cell opens with "'),
        ({"train.csv": ["text,label,label", "a,x,y"]}, "two columns are named label"),
        ({"train.csv": "text,label\né,x\n".encode("cp1252")}, "line 2: not UTF-8"),
        ({"train.csv": ["text,label", "a,x"]}, "1 label"),
        ({"train.csv": ["text,label", "a,x", "b,y"],
          "test.csv": ["text,label", "a,z"]}, "label 'z'"),
        ({"train.jsonl": ['{"text": ["a"], "label": "x"}']}, "line 1: a text .*is a list"),
        ({"train.jsonl": ['{"text": "a", "label": 1}', '{"text"']}, "line 2: not valid JSON"),
        ({"train.jsonl": ['{"text": ' + "[" * 100_000]}, "nested too deeply"),
        ({"train.parquet": parquet([{"text": "a"}])[:-9]}, "damaged parquet"),
        ({"train.json": b'{"data": [{"paragraphs": [{}]}]}'}, "passage 1: expected SQuAD"),
        ({"train.json": squad({"A.": ["A"]}).replace(b": 0", b": 1e999")}, "expected SQuAD"),
        ({"train.ods": b"PK"}, "no training data"),
    ],
)  # fmt: skip
def test_a_bad_file_is_named_with_the_place(read, files, message):
    with pytest.raises(UserError, match=message):
        read(files)


CELLS = st.text("a \"'=-,;\t\n1", max_size=6).map(lambda cell: cell.lstrip() + "z")


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_what_a_spreadsheet_writes_is_read_back(tmp_path_factory, rows, separator):
    if separator == "\t":  # a line that is a whole row by itself is taken for one
        rows = [tuple(cell.replace("\t", "") for cell in row) for row in rows]
        rows = [(first, second.replace("\n", "")) for first, second in rows]
    path = tmp_path_factory.mktemp("table") / "a.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(
            [("x", "y"), *(map(as_text, r) for r in rows)]
        )
    assert [(r["x"], r["y"]) for _, r in open_table(path, ["x", "y"].__eq__)] == rows


def test_a_formula_is_written_as_text_and_a_number_as_a_number():
    assert list(map(as_text, ["=1+1", "@x", "-a", "-1"])) == ["'=1+1", "'@x", "'-a", "-1"]


@pytest.mark.parametrize(
    ("lang", "parts"),
    [
        ("en", ["Dr. Smith paid 3.5 dollars. ", "Then he left!"]),
        ("zh_Hant", ["他來了。", "她說：“好。”", "走吧！"]),
        ("th", ["วันนี้ฉันไปตลาดเพื่อซื้อผลไม้และผักสด 5 อย่างให้แม่ ", "เขากินข้าวเย็นที่บ้านกับครอบครัว"]),
    ],
)
def test_sentences(lang, parts):
    assert sentences("".join(parts), lang) == [part.strip() for part in parts]


@given(st.text('Aab .!?"\n。ก'), st.sampled_from(["en", "zh", "th", "xx"]))
def test_sentences_lose_nothing(text, lang):
    assert "".join(text[start:end] for start, end in spans(text, lang)) == text
