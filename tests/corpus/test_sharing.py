"""Preparing in several processes, in several attempts, and in several instalments."""

import errno
import hashlib
import io
import json
import multiprocessing
import os
import resource
import signal
import tracemalloc
from contextlib import redirect_stderr
from functools import partial

import numpy as np
import pytest

from tests.corpora import contents, epoch, sentences, short_dan, texts, without_forks, write, zipped
from unicoder import UserError
from unicoder.trainer.corpus import stages, vocabulary
from unicoder.trainer.corpus.options import Options, Sizes
from unicoder.trainer.corpus.prepare import prepare
from unicoder.trainer.data.dataset import Dataset

EN, RU = sentences("en", 300), sentences("ru", 300)
SIZES = Sizes(vocabulary=600, held_out=5, block_tokens=300, shard_bytes=4000)


def pairs(name, rows, kind="parallel"):
    return {f"{kind}/{name}.en-ru.en": EN[rows], f"{kind}/{name}.en-ru.ru": RU[rows]}


@pytest.fixture(autouse=True)
def quick_prepare():
    """Unlike the other tests, these have real workers."""
    with short_dan():
        yield


@pytest.fixture
def run(tmp_path):
    write(tmp_path / "corpus", pairs("b", slice(200)) | {"mono/en/a": sentences("en", 300, 1)})
    return lambda out="data", **options: prepare(
        Options(tmp_path / "corpus", tmp_path / out, SIZES, **options)
    )


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Counts the pieces of work that any process begins."""

    def logged(name, work, *arguments, **options):
        with (tmp_path / "calls").open("a") as file:
            file.write(f"{name}\n")
        if count(name) == count.fatal.get(name):
            os.kill(os.getpid(), signal.SIGKILL)
        work(*arguments, **options)

    def count(name):
        return (tmp_path / "calls").read_text().split().count(name)

    count.fatal = {}
    for module, name in ((stages, "write_chunks"), (stages, "write_shard")):
        monkeypatch.setattr(module, name, partial(logged, name, getattr(module, name)))
    return count


def test_three_commands_at_once_share_the_work_and_change_no_byte(run, calls, tmp_path):
    context = multiprocessing.get_context("fork")
    tasks = [context.Process(target=partial(run, workers=workers)) for workers in (1, 2, 3)]
    for action in ("start", "join"):
        for task in tasks:
            getattr(task, action)()
    assert [task.exitcode for task in tasks] == [0, 0, 0]
    assert (calls("write_chunks"), calls("write_shard")) == (
        2,
        len(list(tmp_path.glob("data/*/*/*.tar"))),
    )
    assert not (tmp_path / ".data.unicoder-work").exists()
    run("alone")
    assert contents(tmp_path / "data") == contents(tmp_path / "alone")


def test_a_killed_run_carries_on_where_it_stopped(run, calls, tmp_path):
    calls.fatal["write_shard"] = 4
    with pytest.raises(ChildProcessError):
        run()
    assert not (tmp_path / "data").exists()
    run()
    assert (calls("write_chunks"), calls("write_shard")) == (
        2,
        len(list(tmp_path.glob("data/*/*/*.tar"))) + 1,
    )
    run("undisturbed")
    assert contents(tmp_path / "data") == contents(tmp_path / "undisturbed")


def english(dataset, objective, split="train"):
    examples = epoch(dataset, objective, split=split)
    return [text for e in examples for language, text in texts(dataset, e) if language == "en"]


@without_forks()
def test_added_sources_leave_the_others_alone_and_yield_to_them(run, calls, tmp_path):
    run()
    before = {path: path.stat().st_ino for path in tmp_path.glob("data/*/*/*.tar")}
    held_out = english(Dataset(str(tmp_path / "data")), "tlm", "held_out")
    write(tmp_path / "corpus", pairs("a", slice(300)) | pairs("a", slice(300), "documents"))
    manifest = run()
    assert calls("write_chunks") == 4
    assert {path: path.stat().st_ino for path in before} == before
    dataset = Dataset(str(tmp_path / "data"))
    assert english(dataset, "tlm", "held_out") == held_out
    of_documents = english(dataset, "xmlm", "held_out")
    assert sorted(english(dataset, "tlm") + held_out + of_documents) == sorted(EN)
    assert set(held_out).isdisjoint(english(dataset, "xmlm"))
    blocks = (
        dataset.block(s, entry)
        for g in manifest.groups
        for s in g.train
        for entry in dataset.index(s)
    )
    tokens = np.concatenate([block.tokens for block in blocks])
    assert np.array_equal(
        np.bincount(tokens, minlength=manifest.vocab_size), dataset.token_counts()
    )
    assert (run(), calls("write_chunks")) == (manifest, 4)


@without_forks()
def test_a_changed_source_or_a_lost_shard_redoes_its_languages_alone(run, calls, tmp_path):
    run()
    write(tmp_path / "corpus", pairs("b", slice(100)))
    assert ([g.sentences for g in run().groups][1], calls("write_chunks")) == (95, 3)
    (tmp_path / "data/train/mono/en-00000.tar").unlink()
    run()
    assert (calls("write_chunks"), (tmp_path / "data/train/mono/en-00000.tar").exists()) == (
        4,
        True,
    )
    run(fresh=True)
    assert calls("write_chunks") == 6


@without_forks()
def test_sources_that_release_0_2_0_stamped_by_size_and_time_are_not_read_again(
    run, calls, tmp_path
):
    manifest = run()
    record = json.loads((path := tmp_path / "data/sources/sources.json").read_text())
    for key, pattern in (("en", "mono/en/*"), ("en.ru", "parallel/*")):
        files = sorted((tmp_path / "corpus").glob(pattern))
        state = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        by_time = hashlib.sha256(repr((state,)).encode()).hexdigest()[:20]
        record["stamps"][key] = [f"{record['stamps'][key][0].partition('.')[0]}.{by_time}"]
    path.write_text(json.dumps(record))
    assert (run(), calls("write_chunks")) == (manifest, 2)


@without_forks()
def test_the_tokenizer_stays_while_the_corpus_is_the_same_one(run, tmp_path):
    first = run().tokenizer
    write(
        tmp_path / "corpus", pairs("b", slice(50)) | {"mono/en/a": EN[:9], "evaluation/a": EN[:1]}
    )
    assert run().tokenizer == first
    other = write(tmp_path / "other", {"mono/ru/z": RU})
    assert prepare(Options(other, tmp_path / "data", SIZES, overwrite=True)).tokenizer != first


@without_forks()
def test_files_of_one_name_in_a_zip_are_all_read(tmp_path):
    archive = zipped({"2019/01/a.txt": EN[:100], "2020/01/a.txt": EN[100:]})
    corpus = write(tmp_path / "corpus", {"mono/en/a.zip": archive})
    (group,) = prepare(Options(corpus, tmp_path / "data", SIZES)).groups
    assert group.sentences + group.held_out_sentences == 300


def test_a_write_that_fails_is_an_error_and_leaves_no_short_file(tmp_path):
    """At this limit, the first file that does not fit is the small array of the lines' hashes."""
    corpus = write(tmp_path / "corpus", {"mono/en/a": ["abc"] * 200})
    options, limits = (
        Options(corpus, tmp_path / "data", SIZES),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )

    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        with pytest.raises(UserError, match="File too large"), redirect_stderr(io.StringIO()):
            prepare(options)

    task = multiprocessing.get_context("fork").Process(target=limited)
    task.start()
    task.join()
    assert task.exitcode == 0
    (group,) = prepare(options).groups
    assert group.sentences == 200


def test_workers_need_no_locks(run, calls, tmp_path, monkeypatch, capsys):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr("fcntl.flock", refuse)
    run(workers=3)
    assert (calls("write_chunks"), "has no locks" in capsys.readouterr().err) == (2, True)


@without_forks()
def test_memory_does_not_follow_the_text_even_for_the_tokenizer(tmp_path, monkeypatch):
    monkeypatch.setattr(vocabulary, "TRAINING_LINES", 100)
    peaks = []
    for count in (200, 2000):
        corpus = write(
            tmp_path / str(count), {"mono/en/a": sentences("en", count, words=(200, 201))}
        )
        tracemalloc.start()
        prepare(Options(corpus, tmp_path / f"data{count}", Sizes(400, 5, 3000, 50_000)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.2 * 1800 * 800
