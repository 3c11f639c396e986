"""A run on one machine cannot be reached from another, and no run keeps a secret."""

import ipaddress
import pickle

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.job import Job, metrics
from tests.training import full, start, train, write_config
from unicoder.trainer.base.address import Address, without_secrets

SECRET = "hunter2"


@pytest.mark.parametrize(
    ("ranks", "env"),
    [full(1, {}), (2, {"MASTER_ADDR": "localhost"}), full(2, {"LOCAL_WORLD_SIZE": ""})],
    ids=["alone", "by name", "with no launcher"],
)
def test_one_machine_listens_on_loopback_alone(data, tmp_path, ranks, env):
    job = start(tmp_path / "run", data, ranks, env=env, steps=10**6, eval_every=0)
    try:
        assert job.until(lambda: metrics(job.out)), job.log
        sockets = [
            each for rank in job.ranks for each in psutil.Process(rank.pid).net_connections()
        ]
    finally:
        job.kill()
    listening = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
    assert {ipaddress.ip_address(address).is_loopback for address in listening} == {True}


def test_a_secret_is_stored_and_shown_nowhere_and_the_same_command_resumes(data, tmp_path):
    run, address = tmp_path / "run", f"pipe:env TOKEN={SECRET} cat {data}"
    config = write_config(tmp_path / "ds.json", comet={"enabled": False, "api_key": SECRET})
    flags = {"stage": config, "cache_dir": tmp_path / "cache", "decay": "linear"}
    logs = [train(run, address, steps=steps, **flags).log for steps in (2, 3)]
    assert "resuming from step " in logs[1]
    by_name = Job(run, ["--resume", run, "--steps", 4])
    assert (by_name.wait(), "give --data again" in by_name.log) == ([2], True)
    logs.append(Job(run, ["--resume", run, "--steps", 4, "--data", address]).finish().log)
    files = [path for path in run.rglob("*") if path.is_file()]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]
    assert SECRET not in "".join(logs)


@given(
    st.sampled_from(
        [
            "pipe:fetch {} bucket",
            "https://me:{}@example.org/shards",
            "git+https://{}@example.org/shards",
            "https://me:123/{}@example.org/shards",
            "sftp://me:{}@example.org:22/shards",
            "https://example.org/shards?signature={}",
        ]
    ),
    st.text("ab/?#@:% '\n", max_size=6),
)
def test_no_spelling_of_a_secret_shows(form, noise):
    text = form.format(f"{SECRET}{noise}{SECRET}")
    for address in (
        Address(text),
        Address(Address(text)),
        pickle.loads(pickle.dumps(Address(text))),
    ):
        assert (SECRET in f"{address} {address!r}", address.whole) == (False, text)
    assert Address(str(Address(text))).is_incomplete
    assert without_secrets(f"--data={text}") == f"--data={Address(text)}"


@pytest.mark.parametrize("text", ["data/a@b?c", "https://example.org:8080/shards"])
def test_an_address_with_no_secret_stays_as_it_is(text):
    assert (Address(text), Address(text).is_incomplete) == (text, False)
