import pytest

from tests import foreign as built


@pytest.fixture(scope="session")
def encoders(corpus, foreign, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    bert = built.save_bert(folder / "bert", [*built.latin_lines(corpus), "οδος οδοσ"])
    return {
        "plain": foreign["xlm-r"],
        "bert": bert,
        "bytes": built.save_modernbert(folder / "bytes", built.latin_lines(corpus)),
        "sentences": built.save_sentence_model(folder / "sentences", bert, "mean", dense=True),
    }
