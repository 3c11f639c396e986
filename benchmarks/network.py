"""Two hosts on a slow link: the bytes that a step sends, and a run whose link is cut.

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

import safetensors.numpy

from unicoder.trainer.base.console import markdown
from unicoder.trainer.runtime.metrics import read_lines

HOSTS = [f"unicoder-{os.getpid()}-{rank}" for rank in (0, 1)]
STEPS, COUNTED = 24, (4, 20)  # the bytes are counted between these two steps
FLAGS = (
    f"--model tiny --layers 2 --hidden 128 --batch-size 8 --steps {STEPS} --warmup 4 --dropout 0 "
    "--precision fp32 --log-every 1 --eval-every 0 --loader-workers 0 --hang-timeout 60 "
    "--recipe paper"
).split()
Job = list[subprocess.Popen[bytes]]


def run(command: str) -> bytes:
    return subprocess.check_output(command.split())


@contextmanager
def two_hosts(megabits: int) -> Iterator[None]:
    with ExitStack() as stack:
        for host in HOSTS:
            run(f"ip netns add {host}")
            stack.callback(run, f"ip netns delete {host}")
        run(f"ip -n {HOSTS[0]} link add wire type veth peer name wire netns {HOSTS[1]}")
        for number, host in enumerate(HOSTS, 1):
            run(f"ip -n {host} address add 10.0.0.{number}/24 dev wire")
            run(f"ip -n {host} link set lo up")
            run(f"ip -n {host} link set wire up")
            run(f"tc -n {host} qdisc add dev wire root tbf rate {megabits}mbit burst 1m latency 1s")
        yield


def bytes_sent() -> float:
    """Returns the mean of the two hosts' counters."""
    links = (json.loads(run(f"ip -n {host} -json -statistics link show wire")) for host in HOSTS)
    return float(sum(link[0]["stats64"]["tx"]["bytes"] for link in links) / 2)


@contextmanager
def started(out: Path, data: str, stage: int, *more: str, ranks: int = 2) -> Iterator[Job]:
    words = [sys.executable, "-m", "unicoder", "pretrain", *FLAGS, *more, "--data", data]
    words += ["--deepspeed_config", f"ds_configs/zero{stage}.json", "--out", str(out)]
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--megabits", type=int, default=200, help="a second, each way")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, two_hosts(arguments.megabits):
        folder, data, rows = Path(scratch), arguments.data, []
        with started(folder / "alone", data, 0, ranks=1) as job:
            finish(job)
        weights = safetensors.numpy.load_file(folder / "alone/model/model.safetensors")
        parameters = sum(weight.size for weight in weights.values())
        for stage in (1, 2, 3):
            out, counters = folder / f"zero{stage}", []
            with started(out, data, stage, "--micro-batch-size", "2") as job:
                for step in COUNTED:
                    reach(job, out, step)
                    counters.append(bytes_sent())
                finish(job)
            sent = (counters[1] - counters[0]) / (COUNTED[1] - COUNTED[0]) / parameters
            gap = max(
                abs(a - b) for a, b in zip(losses(out), losses(folder / "alone"), strict=True)
            )
            rows.append([stage, f"{sent:.1f}", f"{gap:.0e}"])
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


if __name__ == "__main__":
    main()
