"""Imports stay inside the fixtures: tests/model must run with torch and Triton alone."""

import os
from contextlib import contextmanager, suppress
from importlib import import_module

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
os.environ["HF_HUB_OFFLINE"] = "1"
torch.set_num_threads(1)
pytest.register_assert_rewrite("tests.training")

with suppress(ImportError):
    from hypothesis import settings

    settings.register_profile(
        "quick", derandomize=True, deadline=None, max_examples=40, database=None
    )
    settings.load_profile("quick")


@contextmanager
def lending_the_process():
    """Lets a command run in the process of the tests, and undoes what would disturb the next."""
    from unicoder.trainer.base.launch import Process

    environment, Process.is_ours = dict(os.environ), True
    try:
        yield
    finally:
        Process.is_ours = False
        torch.set_num_threads(1)
        os.environ.clear()
        os.environ.update(environment)


@pytest.fixture(scope="session", autouse=True)
def without_child_processes():
    """Saves importing torch for each call of the API. tests/api has the real thing."""

    def here(name, arguments, keywords):
        with lending_the_process():
            return getattr(import_module(f"unicoder.api.{name}"), name)(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        with suppress(ImportError):
            patch.setattr(import_module("unicoder.api.process"), "in_child", here)
        yield


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    from tests.sample import write_sample_corpus

    folder = tmp_path_factory.mktemp("corpus")
    write_sample_corpus(folder)
    return folder


@pytest.fixture(scope="session")
def data(corpus, tmp_path_factory):
    """The bundled sample, in blocks and shards small enough that there are several of each."""
    from unicoder.trainer.corpus.options import Options, Sizes
    from unicoder.trainer.corpus.prepare import prepare

    folder = tmp_path_factory.mktemp("data") / "shards"
    prepare(Options(corpus, folder, Sizes(vocabulary=1001, block_tokens=1500, shard_bytes=5000)))
    return folder


@pytest.fixture(scope="session")
def dataset(data):
    from unicoder.trainer.data.dataset import Dataset

    return Dataset(str(data))


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory):
    """A finished run of the paper's recipe, which has dropout, on two ranks under ZeRO 1."""
    from tests.training import train

    return train(
        tmp_path_factory.mktemp("trained") / "run", data, ranks=2, stage=1, steps=10, recipe="paper"
    )


@pytest.fixture(scope="session")
def reference(data, tmp_path_factory):
    """The run that other layouts must match: one rank, one micro-batch, fp32, no dropout."""
    from tests.training import train

    return train(tmp_path_factory.mktemp("reference") / "run", data, dropout=0).out


@pytest.fixture(scope="session")
def foreign(corpus, tmp_path_factory):
    """A small XLM and a small XLM-R, by architecture, as `transformers` saves them."""
    from tests.foreign import latin_lines, save_xlm, save_xlm_r

    folder, lines = tmp_path_factory.mktemp("foreign"), latin_lines(corpus)
    return {"xlm": save_xlm(folder / "xlm", lines), "xlm-r": save_xlm_r(folder / "xlm-r", lines)}


@pytest.fixture(scope="session")
def bilingual(tmp_path_factory):
    """A BERT in which a word of `tests.corpora.sentences` is near to its translations."""
    import transformers

    from tests.corpora import LETTERS

    folder = tmp_path_factory.mktemp("bilingual")
    words = [
        "".join(letters[int(digit)] for digit in f"{number:03o}")
        for letters in LETTERS.values()
        for number in range(200)
    ]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "##x", "=", *words]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(vocab_size=len(pieces), hidden_size=128, **shape)
    model = transformers.BertModel(config)
    rows = model.embeddings.word_embeddings.weight.data
    rows[-600:] = torch.randn(200, 128).repeat(3, 1) + 0.3 * torch.randn(600, 128)
    model.save_pretrained(folder)
    return folder


@pytest.fixture
def cli(capfd):
    """Runs a command in this process, and returns its exit code, stdout and stderr."""
    import signal

    from unicoder.trainer.cli import main

    def run(*words):
        capfd.readouterr()
        with lending_the_process(), pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        return ended.value.code or 0, *capfd.readouterr()

    handlers = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)}
    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)
