import json
from xml.etree import ElementTree

import pytest
import torch
import transformers

import unicoder
from tests.corpora import sentences, write

X, Y = (sentences(letters, 20) for letters in ("en", "ru"))
X[1] += " aabx $a$<b>"
Y = [" ".join(text.split()[::-1]) for text in Y]


def published(folder, first, second, layer):
    """awesome-align's method, in `transformers`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModel.from_pretrained(folder)
    a, b = (
        tokenizer(text.split(), is_split_into_words=True, return_tensors="pt")
        for text in (first, second)
    )
    x, y = (
        model(**side, output_hidden_states=True).hidden_states[layer][0, 1:-1] for side in (a, b)
    )
    both = ((x @ y.T).softmax(0) > 1e-3) & ((x @ y.T).softmax(1) > 1e-3)
    return {f"{a.word_ids()[i + 1]}-{b.word_ids()[j + 1]}" for i, j in torch.nonzero(both).tolist()}


@pytest.fixture
def sides(tmp_path):
    write(tmp_path, {"a": [*X, "", "aaa"], "b": [*Y, "", ""]})
    return tmp_path / "a", tmp_path / "b", "--langs", "fj,ce", "--precision", "fp32"


def test_the_links_are_the_published_methods_and_evaluate_finds_the_same(
    cli, bilingual, sides, tmp_path
):
    out, picture = tmp_path / "links.txt", tmp_path / "links.svg"
    words = "align", "--model", bilingual, *sides, "--out", out, "--picture", picture, "--pair", 2
    words += "--method", "softmax"
    assert [cli(*words)[0], cli(*words)[0]] == [0, 0]
    *lines, blank, half = out.read_text().splitlines()
    expected = [published(bilingual, x, y, layer=2) for x, y in zip(X, Y, strict=True)]
    assert ([set(line.split()) for line in lines], blank, half) == (expected, "", "")
    assert f"0-{len(X[0].split()) - 1}" in expected[0]
    assert {*X[1].split(), *Y[1].split()} <= set(ElementTree.parse(picture).getroot().itertext())

    write(tmp_path, {"gold.fj-ce.tsv": map("\t".join, zip(X, Y, lines, strict=True))})
    gold = tmp_path / "gold.fj-ce.tsv"
    assert (
        unicoder.evaluate("alignment", model=bilingual, data=gold, method="softmax")["average"] == 0
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--picture a.gif", ".svg"), ("--picture a.png --pair 23", "1 to 22"),
     ("--picture a.png --pair 22", "is empty"), ("--langs fj", "two different")],
)  # fmt: skip
def test_mistakes_are_named_before_any_work(cli, sides, tmp_path, flags, message):
    code, _, said = cli("align", "--model", "none", *sides, "--out", tmp_path / "o", *flags.split())
    assert (code, message in said, (tmp_path / "o").exists()) == (2, True, False)


def test_every_record_has_its_line_and_the_sides_their_order(cli, bilingual, tmp_path):
    records = [{"fj": X[0], "ce": Y[0]}, {"fj": X[2]}, {"fj": X[3], "ce": Y[3]}]
    write(tmp_path, {"a.fj-ce.jsonl": map(json.dumps, records), "fj/n.txt": X, "ce/n.txt": Y})
    flags = "--model", bilingual, "--out", tmp_path / "o", "--json"
    cli("align", tmp_path / "a.fj-ce.jsonl", *flags)
    assert list(map(bool, (tmp_path / "o").read_text().splitlines())) == [True, False, True]
    for order in (["fj", "ce"], ["ce", "fj"]):
        first, second = (tmp_path / language / "n.txt" for language in order)
        assert json.loads(cli("align", first, *flags, second)[1])["languages"] == order


def test_models_are_compared_side_by_side_and_with_untrained_weights(
    cli, bilingual, foreign, sides
):
    words = "--data", *sides[:4], "--model", bilingual, foreign["xlm-r"], "retrieval"
    good, poor = json.loads(cli("evaluate", *words, "--json")[1])["models"].values()
    assert good["average"] == 100
    assert max(good["untrained"], poor["average"]) < 30
    rows = [line.split() for line in cli("evaluate", *words)[1].splitlines()]
    assert rows[0] == [str(bilingual), str(foreign["xlm-r"])]
    assert rows[-2:] == [
        [name, f"{good[name]:.1f}", f"{poor[name]:.1f}"] for name in ("average", "untrained")
    ]


def test_files_of_two_stems_are_a_pair_and_repeats_do_not_lower_retrieval(cli, bilingual, tmp_path):
    write(tmp_path, {"test.fj": [*X, *X[:5]], "translated.ce": [*Y, *Y[:5]]})
    files = tmp_path / "test.fj", tmp_path / "translated.ce"
    _, out, said = cli("evaluate", "retrieval", "--model", bilingual, "--data", *files, "--json")
    assert (json.loads(out)["average"], "5 of 25 pairs are repeats" in said) == (100, True)


@pytest.mark.parametrize(("least", "warned"), [(0, True), (0.5, False)])
def test_too_many_links_are_warned_of(cli, bilingual, sides, tmp_path, monkeypatch, least, warned):
    monkeypatch.setattr("unicoder.trainer.evaluation.alignment.LEAST_SHARE", least)
    said = cli(
        "align", "--model", bilingual, *sides, "--out", tmp_path / "o", "--method", "softmax"
    )[2]
    assert ("links a word are too many" in said) == warned
