"""Against a server on this machine, which answers as each publisher's documents say it does."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from huggingface_hub import constants, file_download, hf_hub_download, hf_hub_url
from huggingface_hub.errors import LocalEntryNotFoundError

from tests.corpora import parquet, sentences, zipped
from tests.labelled import nli_rows, read_labelled, squad, tsv
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.download import catalogue
from unicoder.trainer.formats.sources import find_sources

EN, RU = sentences("en", 60), sentences("ru", 60)
ARTICLES = parquet([{"title": "A", "text": "\n\n".join(sentences("ru", 40, seed=1))}])
WIKI = "huggingface.co/datasets/wikimedia/wikipedia/resolve/main/20231101.ru/train-0.parquet"
MOSES = "object.pouta.csc.fi/OPUS-MultiUN/v1/moses/en-ru.txt.zip"
XNLI = "dl.fbaipublicfiles.com/XNLI/XNLI-1.0.zip"
TATOEBA = "raw.githubusercontent.com/facebookresearch/LASER/main/data/tatoeba/v1/tatoeba.rus-eng"
NLI = tsv("premise hypo label", nli_rows("a", 6))
LISTING = {"type": "file", "path": "20231101.ru/train-0.parquet", "size": len(ARTICLES),
           "lfs": {"oid": hashlib.sha256(ARTICLES).hexdigest()}}  # fmt: skip
FILES = {
    "huggingface.co/api/datasets/wikimedia/wikipedia/tree/main/20231101.ru": json.dumps(
        [LISTING]
    ).encode(),
    WIKI: ARTICLES,
    MOSES: zipped({"MultiUN.en-ru.en": EN, "MultiUN.en-ru.ru": RU, "README": ["About."]}),
    XNLI: zipped({"XNLI-1.0/xnli.test.tsv": NLI, "__MACOSX/._a": b"\0"}),
    XNLI.replace("I-1", "I-MT-1"): zipped({"XNLI-MT-1.0/multinli/multinli.train.en.tsv": NLI}),
    "raw.githubusercontent.com/google-deepmind/xquad/master/xquad.ru.json": squad({"A b.": ["A"]}),
    f"{TATOEBA}.rus": "\n".join(RU[:3]).encode(),
    f"{TATOEBA}.eng": "\n".join(EN[:3]).encode(),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        content = server.files.get(address.path[1:])
        if address.path == "/opus.nlpl.eu/opusapi/":
            server.queries.append(query := {k: v for k, (v,) in parse_qs(address.query).items()})
            urls = ["https://x/mono/en.txt.gz", server.moses] * (query["corpus"] == "MultiUN")
            content = json.dumps({"corpora": [{"url": url, "size": 2000} for url in urls]}).encode()
        if content is None:
            return self.send_error(404)
        tag, start = f'"{hashlib.md5(content).hexdigest()}"', 0
        if self.headers["Range"] and self.headers.get("If-Range", tag) == tag:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        self.send_response(206 if start else 200)
        self.send_header("ETag", tag)
        self.send_header("X-Repo-Commit", "0" * 40)  # as the hub does
        self.send_header("Content-Length", len(content) - start)
        self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.end_headers()
        if self.command == "GET":
            is_file = address.path.endswith((".zip", ".parquet"))
            server.starts += [start] * is_file
            self.wfile.write(content[start : server.cut_at if is_file else None])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("unicoder.trainer.download.web.WAITS", (0,))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(files=dict(FILES), queries=[], starts=[], cut_at=None)
        server.moses = f"https://{MOSES}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def download(cli, server, tmp_path):
    mirror = f"http://127.0.0.1:{server.server_port}"
    return lambda *words: cli("download", *words, "--out", tmp_path / "corpus", "--mirror", mirror)


def visible(folder):
    return sorted(str(p.relative_to(folder)) for p in folder.rglob("[!.]*") if p.is_file())


def test_the_papers_recipe_leads_to_shards_that_lack_the_test_sentences(
    download, server, cli, tmp_path
):
    code, _, said = download("paper", "--langs", "ru,th")
    assert (code, "skipping th: Wikipedia" in said) == (0, True)
    assert [(q["corpus"], q["target"], q["version"]) for q in server.queries] == [
        ("MultiUN", "ru", "latest"),
        ("OpenSubtitles", "th", "v2018"),
    ]
    assert cli("prepare", tmp_path / "corpus", "--out", tmp_path / "data", "--workers", 1)[0] == 0
    mono, parallel = Dataset(str(tmp_path / "data")).manifest.groups
    assert (mono.sentences + mono.held_out_sentences, parallel.dropped["in an excluded set"]) == (
        40,
        3,
    )
    xnli = read_labelled(tmp_path / "corpus/evaluation/xnli", "xnli")
    assert xnli.languages("train") == xnli.languages("test") == ["en"]
    server.starts.clear()
    assert (download("paper", "--langs", "ru")[0], server.starts) == (0, [])


def test_sizes_come_first(download, tmp_path):
    code, shown, _ = download("multiun", "--langs", "ru,en", "--dry-run")
    assert (code, shown.split()[-5:]) == (
        0,
        ["parallel/MultiUN.en-ru.zip", "2.0", "to", "fetch", "2.0"],
    )
    assert not (tmp_path / "corpus").exists()


@pytest.mark.parametrize("changed", [False, True])
def test_a_broken_download_carries_on_unless_the_file_has_changed(
    download, server, tmp_path, changed
):
    server.cut_at = 500
    code, _, said = download("MultiUN", "--langs", "en,ru")
    assert (code, "carries on" in said, visible(tmp_path)) == (1, True, [])
    server.cut_at = None
    if changed:
        server.files[MOSES] = zipped({"MultiUN.en-ru.en": RU, "MultiUN.en-ru.ru": EN})
    assert download("MultiUN", "--langs", "en,ru")[0] == 0
    assert server.starts[-1] == (0 if changed else 499)
    assert (tmp_path / "corpus/parallel/MultiUN.en-ru.zip").read_bytes() == server.files[MOSES]


@pytest.fixture
def hub_download(server, tmp_path, monkeypatch):
    """Fetches the Wikipedia file with `huggingface_hub`, to show why our own client stays.

    If the tests that use this fail, the library may have learnt to do the job.
    """
    endpoint = f"http://127.0.0.1:{server.server_port}/huggingface.co"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)  # these two are what HF_ENDPOINT sets
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(file_download.time, "sleep", lambda _: None)
    file = {"repo_id": "wikimedia/wikipedia", "filename": LISTING["path"], "repo_type": "dataset"}
    assert hf_hub_url(**file).startswith(endpoint)  # or the tests would ask the real hub
    folders = {"local_dir": tmp_path / "hub", "cache_dir": tmp_path / "cache"}
    return lambda: hf_hub_download(**file, **folders, token=False)


@pytest.mark.full
def test_the_hubs_library_will_not_use_a_mirror_when_offline(
    hub_download, download, server, tmp_path, monkeypatch
):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(LocalEntryNotFoundError):
        hub_download()
    assert server.starts == []
    assert download("wikipedia", "--langs", "ru")[0] == 0
    assert [path.read_bytes() for path in (tmp_path / "corpus/mono/ru").iterdir()] == [ARTICLES]


@pytest.mark.full
def test_the_hubs_library_starts_a_broken_download_again_and_leaves_files_of_its_own(
    hub_download, server, tmp_path, monkeypatch
):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 100)  # so that it writes what arrives
    server.cut_at = 500
    with pytest.raises(Exception, match="complete message body"):
        hub_download()
    assert server.starts[-1] == 500  # it does carry on within one call
    server.cut_at = None
    hub_download()
    assert server.starts[-1] == 0
    assert (tmp_path / "hub" / LISTING["path"]).read_bytes() == ARTICLES
    assert (tmp_path / "hub/.cache").is_dir()


@pytest.mark.parametrize(
    ("source", "file", "content", "message"),
    [
        ("wikipedia", WIKI, ARTICLES[:-1] + b"?", "SHA-256"),
        ("MultiUN", MOSES, FILES[MOSES][:100] + b"??" + FILES[MOSES][102:], "damaged"),
        ("MultiUN", MOSES, b"<html>Sign in", "not a zip"),
        ("xnli", XNLI, zipped({"../../../../escaped": b"a"}), "outside its folder"),
        ("xnli", XNLI, zipped({"/escaped": b"a"}), "outside its folder"),
        ("xnli", XNLI, zipped({"a": bytes(1 << 20)}), "100 times its size"),
    ],
    ids=range(6),
)
def test_what_fails_its_check_is_not_kept(
    download, server, tmp_path, source, file, content, message
):
    server.files[file] = content
    code, _, said = download(source, "--langs", "en,ru")
    assert (code, message in said, visible(tmp_path)) == (2, True, [])


def test_a_reply_cannot_point_at_a_local_file(download, server, tmp_path):
    server.moses = f"file://{tmp_path}/en-ru.txt.zip"
    assert "not an http" in download("MultiUN", "--langs", "en,ru")[2]


@pytest.mark.parametrize(
    ("asked", "spelt", "tag"),
    [
        ("zh", "zhs", "zh"),
        ("Chinese", "zh_cn", "zh"),
        ("pt-BR", "pt_br", "pt-BR"),
        ("ja", "jp", "ja"),
    ],
)
def test_a_corpus_that_spells_a_language_its_own_way(download, server, tmp_path, asked, spelt, tag):
    server.moses = f"https://{(file := MOSES.replace('-ru', f'-{spelt}'))}"
    server.files[file] = zipped({f"A.en-{spelt}.en": EN, f"A.en-{spelt}.{spelt}": RU})
    assert download("MultiUN", "--langs", f"eng,{asked}")[0] == 0
    assert [source.languages for source in find_sources(tmp_path / "corpus").sources] == [
        ("en", tag)
    ]


def test_an_unknown_source_lists_the_known(download):
    code, _, said = download("wikipeda", "--langs", "en,ru")
    assert (code, "paper, wikipedia" in said) == (2, True)


def test_of_several_spellings_the_largest_is_taken_and_named(monkeypatch, capfd):
    sizes = {"zh": 1_000, "zh_cn": 30_000}

    def listed(corpus, version, first, second, web):
        return {"url": f"https://x/{second}", "size": sizes[second]} if second in sizes else None

    monkeypatch.setattr(catalogue, "_opus_file", listed)
    assert [each.url for each in catalogue.downloads("TED2020", ["en", "zh"], None)] == [
        "https://x/zh_cn"
    ]
    assert "taking en-zh_cn" in capfd.readouterr().err
