"""Two hosts on a slow link: the bytes that a step sends, how well they are hidden, and a cut link.

The hosts are network namespaces of this machine, so it needs root, `ip` and `tc`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean

import safetensors.numpy

from unicoder.trainer.base.console import markdown
from unicoder.trainer.runtime.metrics import read_lines

HOSTS = [f"unicoder-{os.getpid()}-{rank}" for rank in (0, 1)]
STEPS, COUNTED = 24, (4, 20)  # the bytes are counted between these two steps
TIMED_STEPS = 4
FLAGS = (
    f"--model tiny --layers 2 --hidden 128 --batch-size 8 --steps {STEPS} --warmup 4 --dropout 0 "
    "--precision fp32 --log-every 1 --eval-every 0 --loader-workers 0 --hang-timeout 60 "
    "--no-translation-start "
    "--decay linear --alpha 0.5 --mask-rate 0.4"  # so that no checkpoint's bytes are counted
).split()
Job = list[subprocess.Popen[bytes]]


def run(command: str) -> bytes:
    return subprocess.check_output(command.split())


@contextmanager
def two_hosts() -> Iterator[None]:
    with ExitStack() as stack:
        for host in HOSTS:
            run(f"ip netns add {host}")
            stack.callback(run, f"ip netns delete {host}")
        run(f"ip -n {HOSTS[0]} link add wire type veth peer name wire netns {HOSTS[1]}")
        for number, host in enumerate(HOSTS, 1):
            run(f"ip -n {host} address add 10.0.0.{number}/24 dev wire")
            run(f"ip -n {host} link set lo up")
            run(f"ip -n {host} link set wire up")
        yield


def limit(bytes_a_second: float) -> None:
    for host in HOSTS:
        rate = f"rate {8 * bytes_a_second:.0f}bit burst 256k latency 1s"
        run(f"tc -n {host} qdisc replace dev wire root tbf {rate}")


def bytes_sent() -> float:
    """Returns the mean of the two hosts' counters."""
    links = (json.loads(run(f"ip -n {host} -json -statistics link show wire")) for host in HOSTS)
    return float(sum(link[0]["stats64"]["tx"]["bytes"] for link in links) / 2)


@contextmanager
def started(out: Path, data: str, stage: int, *more: str, ranks: int = 2) -> Iterator[Job]:
    words = [sys.executable, "-m", "unicoder", "pretrain", *FLAGS, "--data", data]
    words += ["--deepspeed_config", f"ds_configs/zero{stage}.json", "--out", str(out), *more]
    shared = {"MASTER_ADDR": "10.0.0.1", "MASTER_PORT": "29500", "GLOO_SOCKET_IFNAME": "wire"}
    shared |= {"WORLD_SIZE": str(ranks), "OMP_NUM_THREADS": "1"}
    job = [
        subprocess.Popen(
            ["ip", "netns", "exec", host, *words],
            env=os.environ | shared | {"RANK": str(rank)},
            stdout=2,
        )
        for rank, host in enumerate(HOSTS[:ranks])
    ]
    try:
        yield job
    finally:
        for process in job:
            process.kill()


def losses(out: Path) -> list[float]:
    return [line["loss"] for line, _ in read_lines(out / "metrics.jsonl")]


def reach(job: Job, out: Path, step: int) -> None:
    while len(losses(out)) < step:
        if any(process.poll() for process in job):
            sys.exit(f"the run ended before step {step}")
        time.sleep(0.01)


def finish(job: Job) -> None:
    if any(process.wait() for process in job):
        sys.exit("the run failed")


def traffic(folder: Path, data: str) -> None:
    """Prints the bytes that each stage sends, and then cuts the link under a run."""
    limit(25e6)
    rows = []
    with started(folder / "alone", data, 0, ranks=1) as job:
        finish(job)
    weights = safetensors.numpy.load_file(folder / "alone/model/model.safetensors")
    parameters = sum(weight.size for weight in weights.values())
    for stage in (1, 2, 3):
        out = folder / f"zero{stage}"
        with started(out, data, stage, "--micro-batch-size", "2") as job:
            sent = bytes_a_step(job, out, *COUNTED) / parameters
        rows.append([stage, f"{sent:.1f}", f"{gap(out, folder / 'alone'):.0e}"])
    print(markdown(["ZeRO", "bytes a parameter and step", "loss, from one process's"], rows))

    out, flags = folder / "cut", ("--micro-batch-size", "2", "--save-every", "5")
    with started(out, data, 1, *flags) as job:
        reach(job, out, 12)
        run(f"ip -n {HOSTS[1]} link set wire down")
        cut, codes = time.monotonic(), [process.wait() for process in job]
        print(f"the link was cut; after {time.monotonic() - cut:.0f} s the ranks gave {codes}")
    run(f"ip -n {HOSTS[1]} link set wire up")
    with started(out, data, 1, *flags) as job:
        finish(job)
    ours, whole = (each / "model/model.safetensors" for each in (out, folder / "zero1"))
    print(f"resumed, it has the uncut run's weights: {ours.read_bytes() == whole.read_bytes()}")


def overlap(folder: Path, data: str) -> None:
    """Times `small` on a free link, and then on one where sending takes as long as that step."""
    flags = f"--layers 6 --hidden 512 --heads 8 --batch-size 64 --steps {TIMED_STEPS}".split()
    with started(folder / "alone", data, 1, *flags, ranks=1) as job:
        finish(job)
    with started(folder / "free", data, 1, *flags) as job:
        sent = bytes_a_step(job, folder / "free", 1, TIMED_STEPS - 1)
    computing, rows = seconds_a_step(folder / "free"), []
    limit(sent / computing)
    (after := folder / "after.json").write_text(
        json.dumps({"zero_optimization": {"stage": 1, "overlap_comm": False}})
    )
    for name, more in {"during": [], "after": ["--deepspeed_config", str(after)]}.items():
        with started(folder / name, data, 1, *flags, *more) as job:
            finish(job)
        ratio = seconds_a_step(folder / name) / computing
        rows.append([name, f"{ratio:.2f}", f"{gap(folder / name, folder / 'alone'):.0e}"])
    print(f"on a free link, a step takes {computing:.2f} s, and a host sends {sent / 1e6:.0f} MB")
    print(markdown(["sent, by the backward pass", "× that step", "loss, from one process's"], rows))


def bytes_a_step(job: Job, out: Path, first: int, last: int) -> float:
    """Counts between two steps, and waits for the job to end."""
    counters = []
    for step in (first, last):
        reach(job, out, step)
        counters.append(bytes_sent())
    finish(job)
    return (counters[1] - counters[0]) / (last - first)


def seconds_a_step(out: Path) -> float:
    return fmean([line["seconds_per_step"] for line, _ in read_lines(out / "metrics.jsonl")][1:])


def gap(out: Path, other: Path) -> float:
    return max(abs(a - b) for a, b in zip(losses(out), losses(other), strict=True))


def main() -> None:
    cases = {"traffic": traffic, "overlap": overlap}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    arguments = parser.parse_args()
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as scratch, two_hosts():
            cases[case](Path(scratch), arguments.data)


if __name__ == "__main__":
    main()
