import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unicoder
from tests.corpora import write
from tests.job import metrics
from unicoder.errors import UserError
from unicoder.trainer.evaluation.alignment import error_rate, mutual_neighbours
from unicoder.trainer.evaluation.retrieval import held_out_pairs
from unicoder.trainer.formats.word_links import Gold, read_gold

links = st.sets(st.tuples(st.integers(0, 2), st.integers(0, 3)))


@given(
    links.filter(bool),
    links,
    st.sampled_from("?p"),
    st.sampled_from(["", "Gold\n\nen\tfr\tlinks\n"]),
)
def test_links_read_back(tmp_path_factory, sure, possible, mark, title):
    written = [f"{i}-{j}" for i, j in sure] + [f"{i}{mark}{j}" for i, j in possible - sure]
    path = tmp_path_factory.getbasetemp() / "gold"
    path.write_text(f"{title}a b c\tw x y z\t{' '.join(written)}\n\n")
    assert list(read_gold(path)) == [Gold((list("abc"), list("wxyz")), sure, sure | possible)]


@pytest.mark.parametrize(
    ("line", "message"), [("a\tb\t0-1", "past its sentence"), ("a b 0-0", "a tab")]
)
def test_a_bad_line_is_named(tmp_path, line, message):
    write(tmp_path, {"gold": ["a\tb\t0-0", line]})
    with pytest.raises(UserError, match=f"gold, line 2: .*{message}"):
        list(read_gold(tmp_path / "gold"))


def test_the_error_rate_forgives_possible_links():
    gold = Gold(([], []), sure={(0, 0), (1, 1)}, possible={(0, 0), (1, 1), (2, 2)})
    assert error_rate([{(0, 0), (2, 2), (2, 0)}], [gold]) == pytest.approx(
        100 * (1 - (1 + 2) / (3 + 2))
    )


def test_only_mutual_neighbours_are_linked():
    assert mutual_neighbours(np.array([[0.9, 0.1], [0.8, 0.2], [0.1, 0.3]])) == {(0, 0), (2, 1)}


def test_a_sentence_aligns_with_its_copy_on_the_test_split_at_every_layer(foreign, cli, tmp_path):
    line = "the fox slept under trees\t" * 2
    write(
        tmp_path,
        {
            "gold.en-fr.test.tsv": [line + "0-0 1-1 2-2 3-3 4-4"],
            "gold.en-fr.dev.tsv": [line + "0-1"],
        },
    )
    evaluate = "evaluate", "alignment", "--model", foreign["xlm-r"], "--method", "nearest"
    evaluate += "--json", "--data"
    swept = json.loads(cli(*evaluate, tmp_path, "--layer", "all")[1])["layers"]
    assert swept == {layer: {"languages": {"fr": 0}, "average": 0} for layer in "0123"}
    assert json.loads(cli(*evaluate, tmp_path / "gold.en-fr.dev.tsv")[1])["average"] == 100


def test_tensorboard_shows_retrieval_a_heat_map_and_the_sentence_vectors(
    reference, data, dataset, cli
):
    logged = metrics(reference)[-1]
    flags = "--model", reference, "--data", data, "--max-pairs", 5, "--json"
    model, expected = unicoder.load(reference), {}
    for languages, rows in held_out_pairs(dataset, 5).items():
        sides = zip(zip(*rows, strict=True), languages, strict=True)
        x, y = (model.embed_ids(ids, lang, [model.layer(None)])[0] for ids, lang in sides)
        cosines = x @ y.T / np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1))
        name = "-".join(languages)
        expected[name] = 100 * np.mean([cosines.argmax(axis) == range(5) for axis in (0, 1)])
    assert len(expected) == 5
    assert {name: logged[f"eval/retrieval/{name}"] for name in expected} == pytest.approx(expected)
    printed = json.loads(cli("evaluate", "retrieval", *flags)[1])["languages"]
    assert printed == pytest.approx(expected)

    folder = reference / "tensorboard"
    assert [image.step for image in EventAccumulator(str(folder)).Reload().Images("alignment")] == [
        1,
        20,
    ]
    vectors = np.loadtxt(folder / "projector/vectors.tsv")
    labels = [
        line.split("\t") for line in (folder / "projector/labels.tsv").read_text().splitlines()
    ]
    assert len(vectors) == len(labels) - 1 == 50
    language, sentence = labels[-1]
    np.testing.assert_allclose(vectors[-1:], model.embed([sentence], language), atol=1e-3)
