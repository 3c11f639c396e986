"""Tagged words and answer spans, in each form that people have them in."""

import json

import conllu
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities

from tests.corpora import write
from tests.labelled import read_labelled, squad
from unicoder import UserError
from unicoder.trainer.formats.labelled_sets import Key
from unicoder.trainer.formats.questions import question_items
from unicoder.trainer.formats.squad import answer_place
from unicoder.trainer.formats.tag_schemes import tags_in

WORDS = ["Ada", "King", "Bob", "saw", "#", "Rome"]
SCHEMES = {
    "IOB2": "B-PER I-PER B-PER O O B-LOC",
    "IOB1": "I-PER I-PER B-PER O O I-LOC",
    "BIOES": "B-PER E-PER S-PER O O S-LOC",
    "suffixes": "PER-B PER-I PER-B O O LOC-B",
    "underscores": "b_per i_per b_per o o b_loc",
    "BILOU": "B-PER L-PER U-PER O O U-LOC",
}
LAYOUTS = {
    "two columns": "{word} {tag}",
    "tabs": "{word}\t{tag}\t",
    "CoNLL-2003": "{word} NN I-NP {tag}",
    "Universal NER": "{number}\t{word}\t{tag}\t-\tannotator",
}
TREEBANK = """# text = Vámonos al mar
1-2\tVámonos\t_\t_\t_\t_\t_\t_\t_\t_
1\tVamos\tir\tVERB\t_\t_\t0\troot\t_\t_
2\tnos\tnos\tPRON\t_\t_\t1\tobj\t_\t_
2.1\tgo\t_\tVERB\t_\t_\t_\t_\t_\t_
3\t10 000\t_\tNUM\t_\t_\t1\tobl\t_\t_

"""


def read(tmp_path, lines, columns=(), name="train.txt", **flags):
    file = write(tmp_path, {name: lines}) / name
    (items,) = read_labelled(file, "tag", columns=list(columns), **flags).sets.values()
    return [(item.first.split("\t"), item.label) for item in items]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_and_scheme_gives_the_same_sentences(tmp_path, layout, scheme):
    rows = enumerate(zip(WORDS, SCHEMES[scheme].split(), strict=True), 1)
    lines = [LAYOUTS[layout].format(number=n, word=word, tag=tag) for n, (word, tag) in rows]
    opening = ["-DOCSTART- -X- -X- O", "", "# sent_id = 1"]
    assert read(tmp_path, [*opening, *lines, "", " ", *lines]) == [(WORDS, SCHEMES["IOB2"])] * 2


def test_records(tmp_path):
    record = {"id": 1, "tokens": WORDS, "ner_tags": SCHEMES["BIOES"].split()}
    assert read(tmp_path, [json.dumps(record)]) == [(WORDS, SCHEMES["IOB2"])]


def test_a_treebank_gives_the_words_that_conllu_finds(tmp_path):
    words = conllu.parse(TREEBANK)[0].filter(id=lambda number: isinstance(number, int))
    expected = [word["form"] for word in words], " ".join(word["upos"] for word in words)
    assert read(tmp_path, TREEBANK.encode()) == [expected]
    assert (
        read(tmp_path, TREEBANK.replace("\t_\t_\t_\n", "\tx\t_\t_\n").encode(), ["2", "8"])[0][1]
        == "root obj obl"
    )


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a B-PER", "b O", "c PER"], "line 3: the tag 'PER' is neither O nor"),
        (["a O", "b O", "c"], "line 3: 1 column"),
    ],
)
def test_a_wrong_tag_is_named_with_its_line(tmp_path, lines, message):
    with pytest.raises(UserError, match=f"train.txt, {message}"):
        read(tmp_path, lines)


TAGS = st.sampled_from(["O", *(f"{letter}-{kind}" for letter in "BIES" for kind in "XY")])


@given(st.lists(TAGS, min_size=1, max_size=8))
def test_any_tags_mark_the_entities_that_seqeval_finds(tmp_path_factory, tags):
    ((_, label),) = read(tmp_path_factory.mktemp("tags"), [f"w{n} {t}" for n, t in enumerate(tags)])
    assert get_entities(label.split()) == get_entities(tags)
    assert all(label.split()[first].startswith("B-") for _, first, _ in get_entities(tags))


def test_a_stray_inside_tag_opens_an_entity_and_is_counted(tmp_path, capsys):
    lines = ["Lena B-PER", "left O", "last O", "week I-DATE", "", "Oslo I-LOC"]
    assert [label for _, label in read(tmp_path, lines)] == ["B-PER O O B-DATE", "B-LOC"]
    assert (
        "line 4: an entity's tags break IOB2. Such entities (2 in all)" in capsys.readouterr().out
    )


LENA = [(["Lena", "sings"], "B-PER O"), (["Oslo"], "B-LOC")]
PANDAS = [
    "\tsentence_id\twords\tlabels",
    "0\t0\tLena\tB-PER",
    "1\t0\tsings\tO",
    "2\t1\tOslo\tB-LOC",
]
MARKED = [("Lena sings", 0, 4, "PER"), ("Oslo", 0, 4, "LOC")]


def studio(text, start, end, label):
    value = {"start": start, "end": end, "text": text[start:end], "labels": [label]}
    return {"id": 7, "data": {"text": text}, "annotations": [{"result": [{"value": value}]}]}


def lines_of(record):
    return [json.dumps(record(*marked)) for marked in MARKED]


FILES = {
    "pandas.tsv": PANDAS,
    "pandas.csv": [line.replace("\t", ",") for line in PANDAS],
    "no-header.tsv": PANDAS[1:],
    "ids.txt": ["7 Lena B-PER", "7 sings O", "8 Oslo B-LOC"],
    "filled-down.csv": [
        "Sentence #,Word,POS,Tag",
        "S 1,Lena,NNP,B-PER",
        ",sings,VBZ,O",
        "S 2,Oslo,NNP,B-LOC",
    ],
    "lists.csv": [
        "tokens,ner_tags",
        "\"['Lena', 'sings']\",\"['B-PER', 'O']\"",
        "['Oslo'],['B-LOC']",
    ],
    "arrays.csv": ["tokens,tags", "\"['Lena'", " 'sings']\",['B-PER' 'O']", "['Oslo'],['B-LOC']"],
    "tuples.csv": ["text,entities", *(f'{text},"{[tuple(span)]}"' for text, *span in MARKED)],
    "spacy.json": [json.dumps([[text, {"entities": [span]}] for text, *span in MARKED])],
    "pairs.json": [json.dumps([[words, tags.split()] for words, tags in LENA])],
    "docs.jsonl": lines_of(
        lambda text, a, b, c: {"text": text, "ents": [{"start": a, "end": b, "label": c}]}
    ),
    "renamed.json": [json.dumps([studio(*m) | {"data": {"story": m[0]}} for m in MARKED])],
    "spaced.csv": ["words,tags", "Lena sings,B-PER O", "Oslo,B-LOC"],
    "wikiann.txt": ["en:Lena\tB-PER", "en:sings\tO", "", "en:Oslo\tB-LOC"],
    "no-prefixes.txt": ["Lena PER", "sings O", "", "Oslo LOC"],
    "doccano.jsonl": lines_of(lambda text, *span: {"text": text, "label": [span], "Comments": []}),
    "relations.jsonl": lines_of(
        lambda text, a, b, c: {
            "text": text,
            "entities": [{"label": c, "start_offset": a, "end_offset": b}],
        }
    ),
    "prodigy.jsonl": [
        *lines_of(
            lambda text, a, b, c: {
                "text": text,
                "tokens": [{"text": word} for word in text.split()],
                "spans": [{"start": a, "end": b, "label": c}],
                "answer": "accept",
            }
        ),
        json.dumps({"text": "Wrong", "spans": [], "answer": "reject"}),
    ],
    "studio.json": [
        json.dumps([*(studio(*m) for m in MARKED), {"data": {"text": "Later"}, "annotations": []}])
    ],
}


@pytest.mark.parametrize("name", FILES)
def test_files_as_tools_write_them(tmp_path, name):
    assert read(tmp_path, FILES[name], name=f"train.en.{name}") == LENA


def test_spans_cut_words_and_the_longer_of_two_stays(tmp_path, capsys):
    record = {
        "text": "在北京 Oslos main  park",
        "label": [[1, 3, "LOC"], [4, 8, "LOC"], [9, 20, "X"], [16, 20, "Y"]],
    }
    assert read(tmp_path, [json.dumps(record), json.dumps({"text": "No, sir", "label": []})]) == [
        (["在", "北", "京", "Oslo", "s", "main", "park"], "O B-LOC I-LOC B-LOC O B-X I-X"),
        (["No", ",", "sir"], "O O O"),
    ]
    assert "an entity that overlaps a longer one" in capsys.readouterr().out
    wrong = {
        "text": "Lena sings",
        "spans": [{"start": 1, "end": 5, "text": "Lena", "label": "PER"}],
    }
    with pytest.raises(UserError, match=r"line 1: .*1 to 5 is 'ena ', and not 'Lena'"):
        read(tmp_path, [json.dumps(wrong)])


def test_a_browser_counts_an_emoji_as_two_characters(tmp_path):
    record = {
        "text": "😀 Lena",
        "label": [{"start": 3, "end": 7, "text": "Lena", "labels": ["PER"]}],
    }
    assert read(tmp_path, [json.dumps(record)]) == [(["😀", "Lena"], "O B-PER")]


def test_a_table_is_not_one_sentence_for_want_of_its_ids(tmp_path):
    lines = ["post,word,tag", "a,Lena,B-PER", "a,sings,O", "b,Oslo,B-LOC", "b,[1 2],O"]
    with pytest.raises(UserError, match=r"line 2: .*--columns word,tag,post"):
        read(tmp_path, lines, name="train.csv")
    found = read(tmp_path, lines, ["word", "tag", "post"], "train.csv")
    assert found == [LENA[0], (["Oslo", "[1 2]"], "B-LOC O")]


def test_a_list_that_cannot_be_parsed_is_not_taken_for_tags(tmp_path):
    with pytest.raises(UserError, match=r"line 2: '\[B-PER, O\]' is not a list"):
        read(tmp_path, ["tokens,tags", '"[Lena, sings]","[B-PER, O]"'], name="train.csv")


def test_other_published_tags(tmp_path):
    assert read(tmp_path, ["王 B-PER", "小 M-PER", "明 E-PER"])[0][1] == "B-PER I-PER I-PER"
    ((words, label),) = read(
        tmp_path, ["-DOCSTART- -X- O", "In -X- _ O", "Oslo -X- _ B-Place name"]
    )
    assert (words, tags_in(label)) == (["In", "Oslo"], ["O", "B-Place name"])


def test_two_columns_of_entities_are_a_question(tmp_path):
    lines = ["#\tnews\t[2009]", "1\tLena\tB-PER\tO", "2\tjoined\tO\tO", "3\tLyon\tB-ORG\tB-LOC"]
    with pytest.raises(UserError, match=r"(?s)--columns 2,3.*Lena.*B-PER.*--columns 2,4"):
        read(tmp_path, lines)
    assert read(tmp_path, lines, "23") == [(["Lena", "joined", "Lyon"], "B-PER O B-ORG")]


def test_tags_that_are_numbers_need_their_names(tmp_path):
    rows = [
        {"tokens": ["Lena", "sings"], "ner_tags": [1, 0]},
        {"tokens": ["Oslo"], "ner_tags": [2]},
    ]
    for lines in (["Lena 1", "sings 0", "", "Oslo 2"], list(map(json.dumps, rows))):
        with pytest.raises(UserError, match=r"line 1: the tags are numbers.*--tag-names"):
            read(tmp_path, lines)
        assert read(tmp_path, lines, tag_names="O,B-PER,B-LOC") == LENA
        assert read(tmp_path, lines, plain_classes=True)[0][1] == "1 0"
    arrays = ["tokens,ner_tags", "['Lena' 'sings'],[1 0]", "['Oslo'],[2]"]
    assert read(tmp_path, arrays, name="train.csv", tag_names="O,B-PER,B-LOC") == LENA
    classes = {"names": ["O", "B-PER", "B-LOC"], "_type": "ClassLabel"}
    for feature in ({"feature": classes}, [classes]):
        metadata = {"huggingface": json.dumps({"info": {"features": {"ner_tags": feature}}})}
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist(rows, metadata=metadata), tmp_path / "t.parquet"
        )
        assert read(tmp_path, (tmp_path / "t.parquet").read_bytes(), name="train.parquet") == LENA


@pytest.mark.parametrize(
    ("task", "record"),
    [
        ("tag", {"tokens": ["Lena"], "tags": ["B-PER"]}),
        (
            "qa",
            {
                "question": "Who?",
                "context": "Lena",
                "answers": [{"text": "Lena", "answer_start": 0}],
            },
        ),
    ],
)
def test_a_record_gives_its_own_language_and_split(tmp_path, task, record):
    own = [{"language": "en"}, {"language": "Swahili"}, {"lang": "sw", "split": "test"}]
    file = write(tmp_path, {"all.jsonl": [json.dumps(record | each) for each in own]}) / "all.jsonl"
    assert list(read_labelled(file, task).sets) == [
        Key("train", "en"),
        Key("train", "sw"),
        Key("test", "sw"),
    ]


def questions(tmp_path, **change):
    content = json.loads(squad({"A cat and a dog.": ["cat", "dog"]}))
    content["data"][0]["paragraphs"][0]["qas"][1] |= change
    (tmp_path / "q.json").write_text(json.dumps(content, indent=1))
    return question_items(tmp_path / "q.json")


def test_an_answer_that_is_not_at_its_offset_is_named_with_its_line(tmp_path):
    items, (warning,) = questions(tmp_path, answers=[{"text": "dog", "answer_start": 3}])
    line = (tmp_path / "q.json").read_text().partition("q0-1")[0].count("\n") + 1
    assert f"q.json, line {line}, question q0-1: the answer 'dog' is at 12, and not at 3" in warning
    assert [json.loads(item.label) for item in items] == [[[2, "cat"]], [[12, "dog"]]]
    with pytest.raises(UserError, match=f"line {line}, .*'fox' is not in its passage"):
        questions(tmp_path, answers=[{"text": "fox", "answer_start": 3}])
    assert questions(tmp_path, is_impossible=True)[0][1].label == "[]"
    items, (warning,) = questions(tmp_path, answers=[{"text": "", "answer_start": 0}])
    assert (items[1].label, "the answer is empty" in warning) == ("[]", True)


@pytest.mark.parametrize(
    ("labels", "measure", "names", "first"),
    [
        ([f"{n / 7:.2f}" for n in range(1, 40)], "Pearson's r", ("score",), "0.14"),
        (["Sport;news", "news", "sport", "sport"], "micro-F1", ("news", "sport"), "news;sport"),
        ([[], ["a", "b"], ["b"]], "micro-F1", ("a", "b"), ";"),
        (["a;b, c", "a", "b, c"], "micro-F1", ("a", "b, c"), "a;b, c"),
        (["[]", "a", "b"], "micro-F1", ("a", "b"), ";"),
        (["[other]", "ham", "spam"], "accuracy", ("[other]", "ham", "spam"), "[other]"),
        (["1", "1.5", "2"] * 4, "accuracy", ("1.5", "1", "2"), "1"),
    ],
)
def test_labels_say_whether_they_are_classes_scores_or_lists(
    tmp_path, labels, measure, names, first
):
    rows = [json.dumps({"text": f"text {at}", "label": x}) for at, x in enumerate(labels)]
    found = read_labelled(write(tmp_path, {"train.jsonl": rows}))
    assert (found.task.measure_name, found.task.labels) == (measure, names)
    assert found.sets[Key("train", "en")][0].label == first


def test_a_word_that_starts_with_a_hash_is_no_comment_and_a_header_is_no_word(tmp_path):
    lines = ["word tag", "# Document ID", "# newdoc", "#NYC B-place", "is O"]
    assert read(tmp_path, lines) == [(["#NYC", "is"], "B-place O")]
    assert read(tmp_path, ["# id = O", "#a=b\tO", "is\tO"]) == [(["#a=b", "is"], "O O")]
    assert read(tmp_path, ["# text = a\tO", "a\tO"]) == [(["a"], "O")]
    assert read(tmp_path, TREEBANK.replace("al mar", "al\tmar").encode())[0][1] == "VERB PRON NUM"


def test_quotes_are_taken_off_only_if_every_cell_has_them(tmp_path):
    expected = [(["Ada", '"'], "B-PER O")]
    assert read(tmp_path, ['"Ada"\t"B-PER"', '""""\t"O"']) == expected
    assert read(tmp_path, ["Ada\tB-PER", '"\tO']) == expected


def test_tags_before_their_words_are_not_taken_for_words(tmp_path):
    lines = [f"NOUN {word}" for word in ("cat", "dog", "owl")]
    with pytest.raises(UserError, match="--columns 2,1"):
        read(tmp_path, lines)
    assert read(tmp_path, lines, ["2", "1"]) == [(["cat", "dog", "owl"], "NOUN NOUN NOUN")]


def test_dev_and_test_tags_are_checked_against_the_training_tags(tmp_path):
    files = {"train.txt": ["a B-PER", "b O", "c B-PER", "d B-Per"], "dev.txt": ["a B-PERSON"]}
    said = []
    found = read_labelled(write(tmp_path, files), "tag", say=said.append)
    assert found.task.labels == ("B-PER", "O")
    assert any("dev.txt has tags that the training data lacks" in line for line in said)
    with pytest.raises(UserError, match=r"test.txt has tags like 'NOUN'"):
        read_labelled(write(tmp_path, {"test.txt": ["a NOUN"]}), "tag")


def test_a_record_for_each_question_reads_as_squad_does(tmp_path):
    items, _ = questions(tmp_path)
    records = [
        {"id": item.id, "question": item.first, "context": item.second}
        | {"answers": {"text": [text], "answer_start": [start]}}
        for item in items
        for start, text in json.loads(item.label)
    ]
    write(tmp_path, {"q.jsonl": list(map(json.dumps, records))})
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "q.parquet")
    assert (
        question_items(tmp_path / "q.jsonl")
        == question_items(tmp_path / "q.parquet")
        == (items, [])
    )


def test_a_file_whose_answers_are_all_empty_has_no_labels(tmp_path):
    items, _ = question_items(write(tmp_path, {"q.json": squad({"A cat.": [""]})}) / "q.json")
    assert [item.label for item in items] == [""]


def test_an_answer_keeps_its_offset_where_its_matches_overlap():
    assert answer_place("in 1000 x", {"text": "00", "answer_start": 5}) == 5


def test_plain_classes_overrules_the_guess(tmp_path):
    write(tmp_path, {"train.tsv": ["text\tlabel", "one\ta;b", "two\ta", "three\tb"]})
    assert read_labelled(tmp_path, plain_classes=True).task.labels == ("a", "a;b", "b")
