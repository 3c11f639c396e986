"""No command loses a result, or gives one that was made of other input."""

import hashlib
import json
import multiprocessing
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import unicoder
from tests.corpora import sentences, write
from tests.job import Job
from unicoder import UserError
from unicoder.trainer.base import files
from unicoder.trainer.base.lock import exclusive
from unicoder.trainer.base.work_queue import WorkQueue
from unicoder.trainer.export import exporter
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.runtime.held_out import held_out

X, Y = (sentences(letters, 40) for letters in ("en", "ru"))


def test_files_of_the_same_names_sizes_and_times_are_told_apart(bilingual, tmp_path):
    for name, step in (("a", 1), ("b", -1)):
        for path in write(tmp_path / name, {"x.fj": X[::step], "x.ce": Y[::step]}).iterdir():
            os.utime(path, (0, 0))
        sides = tmp_path / name / "x.fj", tmp_path / name / "x.ce"
        unicoder.score(*sides, model=bilingual, out=tmp_path / "out.tsv")
        assert X[::step][0] in (tmp_path / "out.tsv").read_text().splitlines()[1]


def test_one_commands_file_is_not_replaced_by_another_command(bilingual, tmp_path):
    sides = [write(tmp_path, {"x.fj": X, "x.ce": Y}) / name for name in ("x.fj", "x.ce")]
    own = {"model": bilingual, "out": tmp_path / "z.tsv"}
    unicoder.score(*sides, **own)
    with pytest.raises(UserError, match=r"written by `score`.*--overwrite"):
        unicoder.mine(*sides, **own)
    assert unicoder.mine(*sides, overwrite=True, **own)["pairs"]


def test_of_two_exports_to_one_folder_one_is_refused(encoders, tmp_path, monkeypatch):
    usual, codes = exporter.largest_difference, []

    def meanwhile(*arguments):
        codes.extend(Job(tmp_path / "out", [encoders["plain"]], command="export").wait())
        return usual(*arguments)

    monkeypatch.setattr(exporter, "largest_difference", meanwhile)
    unicoder.export(encoders["bert"], out=tmp_path / "out")
    assert codes == [2]
    assert unicoder.load(tmp_path / "out").embed(["Hi"]).shape == (1, 32)


def test_an_input_that_shrinks_meanwhile_gives_an_error_and_no_file(
    bilingual, tmp_path, monkeypatch
):
    file, usual = write(tmp_path, {"x.txt": X}) / "x.txt", Embedder.width

    def shrink(*arguments):
        write(tmp_path, {"x.txt": X[:5]})
        return usual(*arguments)

    monkeypatch.setattr(Embedder, "width", shrink)
    with pytest.raises(UserError, match=r"x\.txt has changed while it was read"):
        unicoder.embed(file, model=bilingual, out=tmp_path / "v.npy")
    assert not (tmp_path / "v.npy").exists()


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_rerun_finishes_wherever_the_first_was_killed(bilingual, tmp_path, monkeypatch, moment):
    """It keeps the folder as it was at the moment at which the output took its name."""
    here, usual = write(tmp_path / "here", {"x.txt": X}), files.publish

    def publish(draft, path):
        if moment == "after":
            usual(draft, path)
        if path.name == "v.npy":
            shutil.copytree(here, tmp_path / "killed")
        if moment == "before":
            usual(draft, path)

    unicoder.embed(here / "x.txt", model=bilingual, out=here / "v.npy", layer=0)
    with monkeypatch.context() as patch:
        patch.setattr(files, "publish", publish)
        unicoder.embed(here / "x.txt", model=bilingual, out=here / "v.npy")
    unicoder.embed(here / "x.txt", model=bilingual, out=tmp_path / "killed/v.npy")
    assert np.array_equal(np.load(tmp_path / "killed/v.npy"), np.load(here / "v.npy"))


def test_a_language_with_a_region_has_its_own_retrieval():
    losses = {f"eval/tlm/{tag}": 1.0 for tag in ("en", "en-GB", "fr", "sw")}
    pairs = {"eval/retrieval/en-GB-sw": 10, "eval/retrieval/en-fr": 90, "eval/retrieval": 50}
    found = held_out(1, losses | pairs)["languages"]
    assert {tag: own["retrieval"] for tag, own in found.items()} == {
        "en": 90, "fr": 90, "en-GB": 10, "sw": 10,
    }  # fmt: skip


def test_an_output_of_release_0_2_0_is_still_ours_until_it_is_edited(bilingual, tmp_path):
    """Its record has a checksum, but does not name the command."""
    record = {"format": 1, "sha256": hashlib.sha256(b"vectors\n").hexdigest(), "note": {}}
    write(tmp_path, {"x.txt": X, ".v.npy.unicoder": [json.dumps(record)], "v.npy": ["edited"]})
    with pytest.raises(UserError, match="has changed since"):
        unicoder.embed(tmp_path / "x.txt", model=bilingual, out=tmp_path / "v.npy")
    write(tmp_path, {"v.npy": ["vectors"]})
    assert (
        unicoder.embed(tmp_path / "x.txt", model=bilingual, out=tmp_path / "v.npy")["vectors"] == 40
    )


def test_a_lock_holds_between_threads_and_does_not_live_on_in_a_forked_worker(tmp_path):
    def take():
        with exclusive(tmp_path / "lock", tmp_path):
            return "taken"

    with ThreadPoolExecutor(1) as thread, exclusive(tmp_path / "lock", tmp_path):
        assert f"written by process {os.getpid()}" in str(thread.submit(take).exception())

    def die_and_leave_a_worker():
        with exclusive(tmp_path / "lock", tmp_path):
            if not os.fork():
                started.set()
                finished.wait(60)
            os._exit(0)

    context = multiprocessing.get_context("fork")
    started, finished = context.Event(), context.Event()
    (rank := context.Process(target=die_and_leave_a_worker)).start()
    try:
        assert started.wait(60)
        os.waitid(os.P_PID, rank.pid, os.WEXITED | os.WNOWAIT)
        assert take() == "taken"
    finally:
        finished.set()
        rank.join()


def test_the_cache_stays_until_the_last_process_has_left(tmp_path):
    queue = WorkQueue(tmp_path / "work")
    with queue.joined():
        with WorkQueue(queue.folder).joined():
            queue.finish({queue.folder / "piece": lambda folder: None}, "working")
        assert (queue.folder / "piece").exists()
    assert not list(tmp_path.iterdir())
