import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.corpora import epoch, texts
from tests.training import assert_same_training, train
from unicoder.errors import UserError
from unicoder.trainer.data import remote
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.remote import Cache


class Unreliable(SimpleHTTPRequestHandler):
    """Answers each request for a tar with the server's next fault, while there is one."""

    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.login = self.headers["Authorization"]
        faults = self.server.faults if self.path.endswith(".tar") else []
        self.fault = faults.pop() if faults else None
        if isinstance(self.fault, int):
            self.send_error(self.fault)
        else:
            super().do_GET()

    def copyfile(self, source, output):
        content = source.read()
        output.write({"cut": content[:100], "altered": content[::-1]}.get(self.fault, content))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(data, monkeypatch):
    monkeypatch.setattr(remote, "PAUSES", [0.01] * 3)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Unreliable, directory=data)) as server:
        server.faults, server.asked = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def everything(dataset):
    return [
        texts(dataset, example) for group in range(5) for example in epoch(dataset, "tlm", group)
    ]


def test_faults_are_retried_and_the_cache_is_used(server, dataset, tmp_path):
    server.faults += [503, "cut", "altered"]
    assert everything(Dataset(server.url, Cache(tmp_path))) == everything(dataset)
    assert not server.faults
    server.asked.clear()
    everything(Dataset(server.url, Cache(tmp_path)))
    assert server.asked == ["/manifest.json"]


@pytest.mark.parametrize(("faults", "cause"), [(["altered"] * 4, "checksum"), ([404], "404")])
def test_a_shard_that_cannot_be_had_is_named(server, tmp_path, faults, cause):
    server.faults += faults
    with pytest.raises(UserError, match=rf"cannot fetch http.*\.tar: .*{cause}"):
        everything(Dataset(server.url, Cache(tmp_path)))


def test_the_cache_stays_within_its_size(server, data, dataset, tmp_path):
    assert sum(path.stat().st_size for path in data.glob("train/parallel/*")) > 200_000
    assert everything(Dataset(server.url, Cache(tmp_path, 100_000 / 1e9))) == everything(dataset)
    assert 0 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 100_000


@pytest.mark.parametrize("prefix", ["pipe:cat ", "file://"])
def test_other_addresses_that_webdataset_opens(data, dataset, tmp_path, prefix):
    assert everything(Dataset(f"{prefix}{data}", Cache(tmp_path))) == everything(dataset)


@pytest.mark.parametrize("name", ["../tokenizer.model", "x; touch y", "/tokenizer.model"])
def test_a_manifest_cannot_put_a_path_or_a_command_in_a_name(data, tmp_path, name):
    manifest = (data / "manifest.json").read_text().replace('"tokenizer.model"', f'"{name}"')
    (tmp_path / "manifest.json").write_text(manifest)
    with pytest.raises(UserError, match=r"damaged.*tokenizer\.name"):
        Dataset(f"pipe:cat {tmp_path}", Cache(tmp_path / "cache"))


def test_two_ranks_train_from_a_url_as_from_a_folder(server, reference, tmp_path):
    server.faults += [503, "cut"]
    job = train(tmp_path / "run", server.url, ranks=2, dropout=0, cache_dir=tmp_path / "cache")
    assert_same_training(job.out, reference)


def test_a_urls_password_and_query_reach_the_server(server, dataset, tmp_path):
    address = server.url.replace("//", "//me:p%40ss@") + "/?signature=abc"
    assert Dataset(address, Cache(tmp_path)).manifest == dataset.manifest
    assert (server.asked[0], server.login) == ("/manifest.json?signature=abc", "Basic bWU6cEBzcw==")


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("pipe:env TOKEN=hunter2 false x", "ended with status 1"),
        (f"pipe:env TOKEN={'hunter2' * 99} false x", "ended with status 1"),
        ("http://me:hunter2@{host}/missing", "404"),
        ("http://{host}/?token=hunter2 x", "no valid URL"),
    ],
    ids=["pipe", "long pipe", "password", "query"],
)
@pytest.mark.parametrize("command", ["inspect", "evaluate retrieval --model {model} --data"])
def test_no_error_shows_a_secret(server, trained, cli, command, address, cause):
    words = command.format(model=trained.out).split()
    code, *printed = cli(*words, address.format(host=server.url.removeprefix("http://")))
    assert (code > 0, cause in printed[1], "hunter2" in "".join(printed)) == (True, True, False)
