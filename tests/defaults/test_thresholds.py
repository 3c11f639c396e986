"""With no flag, `mine`, `score`, `--filter-with` and `align` suit the model that they are given."""

import csv

import numpy as np
import pytest
import transformers

import unicoder
from tests.corpora import sentences, write
from tests.foreign import save_sentence_model
from unicoder import UserError

X, Y = (sentences(letters, 800, words=(14, 30)) for letters in ("en", "ru"))


def changed(bilingual, folder, change):
    model = transformers.BertModel.from_pretrained(bilingual)
    change(model.embeddings.word_embeddings.weight.data)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(bilingual).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def narrow(bilingual, tmp_path_factory):
    """It ranks as `bilingual` does, but all its vectors are alike, so its margins are near 1."""
    return changed(
        bilingual, tmp_path_factory.mktemp("narrow"), lambda rows: rows.add_(1 * rows[-1])
    )


@pytest.mark.parametrize("name", [pytest.param("bilingual", marks=pytest.mark.full), "narrow"])
@pytest.mark.parametrize("planted", [0, 80, 300])
def test_mine_finds_its_own_threshold(request, tmp_path, name, planted):
    write(tmp_path, {"a.fj": X[:400], "b.ce": Y[:planted] + Y[400 + planted :]})
    sides, model = (tmp_path / "a.fj", tmp_path / "b.ce"), request.getfixturevalue(name)
    result = unicoder.mine(*sides, model=model, out=tmp_path / "out.csv")
    _, *found = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    right = sum(Y[X.index(x)] == y for _, x, y in found)
    if planted:
        assert 2 * right / (len(found) + planted) > 0.9
        assert result["expected_precision"] == pytest.approx(100 * right / len(found), abs=12)
        again = unicoder.mine(
            *sides, model=model, out=tmp_path / "b.csv", min_score=result["min_score"]
        )
        assert again["kept"] == len(found)
    else:
        assert len(found) < 4


def test_near_duplicates_and_shared_boilerplate_do_not_move_the_threshold(bilingual, tmp_path):
    twins = [f"{text} =" for text in Y[:80:2]], [f"{text} =" for text in X[1:80:2]]
    shared = sentences("el", 40, seed=5, words=(14, 30))
    sides = {"a.fj": X[:400] + twins[1] + shared, "b.ce": Y[:80] + Y[480:] + twins[0] + shared}
    paths = [write(tmp_path, sides) / name for name in sides]
    unicoder.mine(*paths, model=bilingual, out=tmp_path / "out.csv")
    _, *found = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    right = [x for _, x, y in found if Y[X.index(x.strip(" ="))] == y.strip(" =")]
    assert len({x.strip(" =") for x in right}) > 70 > 5 * (len(found) - len(right))


def test_a_filter_keeps_clean_pairs_or_is_refused(bilingual, tmp_path):
    def blur(rows):
        rows[-400:-200] += 4 * rows[-400:-200].roll(7, 0)

    corpus = write(tmp_path / "corpus", {"a.ce-fj.fj": X[:200], "a.ce-fj.ce": Y[:200]})
    flags = {"tokenizer": bilingual, "held_out": 0, "out": tmp_path / "data"}
    with pytest.raises(UserError, match=r"cannot tell the pairs.*--min-score"):
        unicoder.prepare(corpus, filter_with=changed(bilingual, tmp_path / "weak", blur), **flags)
    assert unicoder.prepare(corpus, filter_with=bilingual, **flags)["groups"][0]["sentences"] >= 194


def test_paragraphs_are_a_question(encoders, tmp_path):
    lines = [f"The fox ran {n} miles. Then it slept. It was late." for n in range(30)]
    write(tmp_path, {"a.en": lines, "b.fr": ["Le renard dort."]})
    words, own = (tmp_path / "a.en", tmp_path / "b.fr"), {"model": encoders["plain"]}
    with pytest.raises(UserError, match=r"--split-sentences.*--whole-lines"):
        unicoder.mine(*words, out=tmp_path / "out.tsv", **own)
    assert unicoder.mine(*words, out=tmp_path / "out.tsv", whole_lines=True, **own)["pairs"] == 1


@pytest.mark.parametrize(
    ("language", "words"), [("zh", "孩子 们 在 学校 。"), ("th", "เด็ก อยู่ ที่ โรงเรียน วันนี้")]
)
def test_text_without_spaces_is_not_aligned_as_one_word(trained, tmp_path, language, words):
    def links(text):
        write(tmp_path, {"a.en": ["The children are at school ."], "a.txt": [text]})
        sides, own = (tmp_path / "a.en", tmp_path / "a.txt"), {"langs": "en,zh"}
        return unicoder.align(*sides, model=trained.out, out=tmp_path / "out.txt", **own)["links"]

    with pytest.raises(UserError, match="too few spaces"):
        links(words.replace(" ", ""))
    assert links(words)


def test_every_word_of_a_long_pair_can_be_linked(bilingual, tmp_path):
    last = [sentences(letters, 1, 5, (1, 2))[0] for letters in ("en", "ru")]
    sides = {"a.fj": ["= " * 600 + last[0]], "a.ce": ["= " * 600 + last[1]]}
    paths = [write(tmp_path, sides) / name for name in sides]
    unicoder.align(*paths, model=bilingual, out=tmp_path / "out.txt")
    assert "600-600" in (tmp_path / "out.txt").read_text().split()


def test_a_sentence_encoder_links_words_halfway_up_by_their_nearest(encoders, tmp_path):
    model = save_sentence_model(tmp_path / "model", encoders["bert"], "mean")
    write(
        tmp_path,
        {"a.en": ["The old fox ran home to the wood ."], "a.fr": ["Le vieux renard dort ."]},
    )

    def links(**flags):
        out = tmp_path / "out.txt"
        unicoder.align(tmp_path / "a.en", tmp_path / "a.fr", model=model, out=out, **flags)
        return out.read_text()

    assert links() == links(layer=2, method="nearest") != links(layer=4, method="softmax")


def test_expected_precision_is_near_the_truth_on_made_up_scores():
    from unicoder.trainer.evaluation.thresholds import for_pairs

    rng = np.random.default_rng(0)
    false, mismatched = rng.normal(0.75, 0.2, (2, 5000))
    margins = np.concatenate([rng.normal(1.7, 0.1, 5000), false])
    threshold = for_pairs(margins, mismatched)
    assert threshold.precision == pytest.approx(5000 / (margins >= threshold.score).sum(), abs=0.02)
