import numpy as np
import pytest

from tests import foreign as built
from tests.corpora import write

GEORGIAN = str.maketrans("abcdefghijklmnopqrstuvwxyz", "აბგდევზთიკლმნოპჟრსტუფქღყშჩ")


@pytest.fixture(scope="session")
def models(corpus, pairs, tmp_path_factory):
    """Small encoders with random weights, none of which can read Georgian."""
    folder, lines = tmp_path_factory.mktemp("sources"), built.latin_lines(corpus)
    lines += [english for english, _ in pairs]  # so that most of its words are one piece
    plain = {
        "unigram": built.save_xlm_r(folder / "unigram", lines),
        "wordpiece": built.save_bert(folder / "wordpiece", lines),
        "bpe": built.save_modernbert(folder / "bpe", lines, multilingual=True),
        "bytes": built.save_modernbert(folder / "bytes", lines),
    }
    save = built.save_sentence_model
    return plain | {
        "sentences": save(folder / "sentences", plain["unigram"], "mean"),
        "dense": save(folder / "dense", plain["wordpiece"], "mean", dense=True),
    }


@pytest.fixture(scope="session")
def pairs(corpus):
    """Common English words at random, and the same words in Georgian letters."""
    text = (corpus / "mono/en/stories.txt").read_text().split()
    words = sorted({word for word in text if word.isalpha() and word.islower()}, key=text.index)
    rng = np.random.default_rng(0)
    lines = [" ".join(rng.choice(words[:80], rng.integers(3, 7), False)) for _ in range(1000)]
    return [(line, line.translate(GEORGIAN)) for line in lines]


@pytest.fixture(scope="session")
def georgian(pairs, tmp_path_factory):
    files = {"parallel/a.en-ka.tsv": map("\t".join, pairs), "mono/en/a.txt": ["Not a pair."]}
    return write(tmp_path_factory.mktemp("georgian"), files)
