"""Labelled data as people bring it: no language is pooled with another, and no label invented."""

import json
import re
import shlex

import pytest

from tests.corpora import workbook, write, zipped
from tests.labelled import read_labelled
from tests.prose import DE, EN, FR, ID, RU, table
from unicoder import UserError
from unicoder.trainer.formats.labelled_sets import Key

LABELS = ["yes", "no", "yes", "no"]
NONSENSE = ["qq zz", "xx vv", "kk jj", "ww qq"]


def labelled(texts, labels=LABELS):
    return table("text,label", texts, labels)


@pytest.fixture
def read(tmp_path):
    def run(files, data="", known=(), **flags):
        said = []
        run.found = read_labelled(
            write(tmp_path, files) / data, "classify", known, said.append, **flags
        )
        run.said = "\n".join(said)
        return {str(key): [item.first for item in items] for key, items in run.found.sets.items()}

    return run


@pytest.mark.parametrize(
    ("folder", "tag"), [("toba_batak", "bbc"), ("twi", "tw"), ("pcm", "pcm"), ("yor_Latn", "yo")]
)
def test_each_folder_is_its_own_language(read, folder, tag):
    found = read({"english/train.csv": labelled(EN), f"{folder}/train.csv": labelled(EN[::-1])})
    assert found == {"train in en": EN, f"train in {tag}": EN[::-1]}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("english/train.csv", "elvish/train.csv"),
        ("english/train.csv", "elvish/elvish_train.csv"),
        ("train.en.csv", "train.elvish.csv"),
        ("books/train.csv", "elvish/train.csv"),
        ("train.csv", "train_no.csv"),
        ("train.csv", "train_elvish.csv"),
        ("train.csv", "xho-eng/train.csv"),
    ],
)
def test_what_is_not_recognised_is_a_question_that_its_flag_settles(read, first, second):
    files = {first: labelled(EN), second: labelled(NONSENSE)}
    with pytest.raises(UserError, match="is not clear") as asked:
        read(files)
    (flag,) = shlex.split(str(asked.value).partition("--lang ")[2])
    assert read(files, lang=flag.replace("LANGUAGE", "sjn")) == {
        "train in en": EN,
        "train in sjn": NONSENSE,
    }


@pytest.mark.parametrize(
    ("name", "texts", "tag"),
    [("my_train.csv", EN, "en"), ("bbc/train.csv", EN, "en"), ("bbc/train.csv", ID, "bbc"),
     ("train_to_sort.csv", EN, "en"), ("train.de-ru.ru.csv", RU, "ru")],
)  # fmt: skip
def test_the_text_confirms_a_language_and_never_chooses_one(read, name, texts, tag):
    with pytest.raises(UserError, match="may mean German"):
        read({"pair/train.en-de.csv": labelled(DE)}, "pair")
    assert read({f"one/{name}": labelled(texts)}, "one") == {f"train in {tag}": texts}


def test_a_word_in_a_languages_place_is_that_language_or_a_question(read):
    files = {"train_en.csv": labelled(EN), "test_fr.csv": labelled(FR)}
    assert "test in pcm" in read(files | {"test_pcm.csv": labelled(EN)})
    with pytest.raises(UserError, match=r"elvish/test.csv is not clear"):
        read({"all/english/train.csv": labelled(EN), "all/elvish/test.csv": labelled(EN)}, "all")


def test_the_name_of_the_folder_that_is_given_counts_too(read):
    assert read({"french/train.csv": labelled(FR)}, "french") == {"train in fr": FR}


@pytest.mark.parametrize(("name", "tag"), [("hr/train.csv", "hr"), ("train_id.csv", "id")])
def test_a_name_that_the_text_belies_is_warned_of_and_a_flag_settles_it(read, name, tag):
    assert read({name: labelled(EN)}) == {f"train in {tag}": EN}
    part = re.search(r"warning: .*reads as English.*--lang (\S+)=", read.said)[1]
    for flag in (f"{part}=en", "en"):
        assert read({}, lang=flag) == {"train in en": EN}
        assert "warning" not in read.said


def test_a_language_column_may_give_names_and_the_models_spelling_is_kept(read):
    lines = table("text,label,language", EN[:2] + FR[:2], LABELS, ["English", "en", "fr", "French"])
    assert read({"train.csv": lines}, known=["fra"]) == {
        "train in en": EN[:2],
        "train in fra": FR[:2],
    }


def test_a_number_is_one_class_and_a_missing_value_or_a_second_header_is_none(read):
    read(
        {
            "train.csv": labelled(EN, ["1E+00", "１.00", "#N/A", 0])
            + labelled(["a", "b"], ["NaN", '"0,0"'])
        }
    )
    assert read.found.task.labels == ("0", "1")
    assert re.search(r"skipped 1 in \S+: the header again\nskipped 2 in \S+: no label", read.said)


@pytest.mark.parametrize(
    ("labels", "measure", "outputs"),
    [
        ([0.25, 3.8, 1, 2.2], "Pearson's r", 1),
        (["sport;politics", "sport", "art", "art"], "micro-F1", 3),
        (["a|b", "a", "b", "b"], "micro-F1", 2),
        ([0.5, 1, 4.5, 1], "accuracy", 3),
        (['"Arts, culture"', "Sport", "Sport", "None"], "accuracy", 3),
    ],
)
def test_scores_and_lists_of_labels_are_not_taken_for_classes(read, labels, measure, outputs):
    read({"train.csv": labelled(EN, labels)})
    assert (read.found.task.measure_name, len(read.found.task.labels)) == (measure, outputs)
    assert ("the labels are" in read.said) == (measure != "accuracy")


def test_a_word_among_numbers_is_warned_of(read):
    read({"train.csv": labelled(EN, [1, 0, "about 1", 0])})
    assert "the other labels are numbers, and 'about 1' is not" in read.said


def test_a_first_row_that_holds_the_word_text_is_data(read):
    files = {"train.csv": table(None, ["text", *EN[1:]], LABELS), "test.csv": ["text,no", "a,no"]}
    with pytest.raises(UserError, match=r"no header.*--columns 1,2"):
        read(files)
    assert read(files, columns="1,2")["train in en"] == ["text", *EN[1:]]


def test_a_columns_name_may_hold_a_space(read):
    lines = table("Review Text,Stars,Date", EN, LABELS, range(4))
    assert read({"train.csv": lines}, columns="Review Text,Stars") == {"train in en": EN}
    assert "not used: column Date" in read.said


@pytest.mark.parametrize(
    "lines", [table("id,text", range(4), FR), labelled(FR, [""] * 4), labelled(FR, [-1] * 4)]
)
def test_test_data_with_no_labels_is_kept_to_be_predicted(read, lines):
    assert read({"train.csv": labelled(EN), "test.fr.csv": lines}) == {"train in en": EN}
    assert [item.first for item in read.found.unlabelled[Key("test", "fr")]] == FR


@pytest.mark.parametrize(
    "files",
    [
        {"train.xlsx": workbook(Data=[("Text", "Label"), *zip(EN, [1, 0, 1.0, 0], strict=True)])},
        {"train.json": [json.dumps([{"text": t, "label": n % 2} for n, t in enumerate(EN)])]},
        {"all.zip": zipped({"train.csv": labelled(EN, "0101"), "Thumbs.db": b"\0"})},
    ],
)
def test_the_forms_that_prepare_reads(read, files):
    assert (read(files), read.found.task.labels) == ({"train in en": EN}, ("0", "1"))


@pytest.mark.parametrize(
    ("heading", "labels"),
    [
        ("category", [f"{a}.{b}" for a in range(1, 5) for b in range(1, 5)]),
        ("label", [f"{a}.{b}" for a in range(1, 5) for b in range(1, 5)] * 5),
        ("label", [f"1.{b}" for b in range(1, 15)] * 5),
        ("class", [f"{250 + 7 * n}.{n % 3}1" for n in range(20)] * 2),
    ],
)
def test_numbers_that_may_be_codes_are_a_question(read, heading, labels):
    files = {
        "train.csv": table(f"text,{heading}", [f"text {n}" for n in range(len(labels))], labels)
    }
    with pytest.raises(UserError, match="give --plain-classes or --scores"):
        read(files)
    read(files, plain_classes=True)
    assert set(read.found.task.labels) == set(labels)
    read(files, scores=True)
    assert read.found.task.measure_name == "Pearson's r"


@pytest.mark.parametrize("footer", ["Total,4", "4,Total", "Source: our survey,2024"])
def test_a_row_under_the_examples_is_set_aside_and_counted(read, footer):
    files = {"train.csv": [*labelled(EN), footer], "test.fr.csv": [*labelled(FR), footer]}
    assert read(files) == {"train in en": EN, "test in fr": FR}
    assert read.found.task.labels == ("no", "yes")
    assert len(re.findall(r"skipped 1 in \S+: the only example of its class", read.said)) == 2


def test_a_class_of_one_example_stays_if_it_is_tested(read):
    rare = ["maybe", "no", "yes", "no"]
    read({"train.csv": [*labelled(EN), "Perhaps,maybe"], "test.fr.csv": labelled(FR, rare)})
    assert read.found.task.labels == ("maybe", "no", "yes")


def test_a_sum_under_scores_is_set_aside(read):
    texts, scores = [f"text {n}" for n in range(20)], [n / 8 for n in range(20)]
    found = read({"train.csv": labelled([*texts, "Total"], [*scores, sum(scores)])})
    assert found == {"train in en": texts}


def test_a_file_given_alone_is_in_its_folders_language_if_its_script_says_so(read):
    texts = ["ߒߞߏ ߞߊ߲", "ߊ߬ ߘߌ߫", "ߌ ߣߌ߫ ߗߋ߫", "ߡߐ߱ ߓߍ߯"]
    found = read({"nqo_Nkoo/train.csv": labelled(texts)}, "nqo_Nkoo/train.csv")
    assert found == {"train in nqo": texts}
