"""The real command on several ranks, each its own process, started in a fraction of a second.

Ranks are forked from a server that has already imported torch and DeepSpeed.
"""

import gc
import json
import multiprocessing
import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

PRELOADED = [
    "tests.training",  # and with it pytest, which a planted fault's module imports
    "PIL.PngImagePlugin",
    "unicoder.trainer.cli",
    "unicoder.trainer.adapt.job",
    "unicoder.trainer.doctor.job",
    "unicoder.trainer.finetune.experiment",
    "deepspeed.runtime.zero.muon.muon_optimizer",  # imported at start-up, with all of inductor
]


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def as_a_host_of_its_own() -> None:
    """NCCL refuses two ranks on one card, unless it takes them for two hosts."""
    os.environ.update(NCCL_HOSTID=f"host-{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo")


def _rank(
    words: list[str], env: dict[str, str], log: Path, first: Callable[[], None] | None
) -> None:
    gc.freeze()  # or each collection would walk, and so copy, all that the server imported
    os.environ.update(env)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    torch.set_num_threads(1)
    if first:
        first()
    from unicoder.trainer.cli import main

    main(words)


class Job:
    """`unicoder COMMAND FLAGS --out OUT`. Each rank runs `first` beforehand, to plant faults."""

    def __init__(
        self,
        out: Path,
        flags: Sequence[object],
        ranks: int = 1,
        first: Callable[[], None] | None = None,
        env: Mapping[str, str] | None = None,
        command: str = "pretrain",
    ) -> None:
        self.out, self._log = out, out.with_name(f"{out.name}.{time.monotonic_ns()}.log")
        self._log.touch()
        context: Any = multiprocessing.get_context(
            "spawn" if torch.cuda.is_available() else "forkserver"
        )
        context.set_forkserver_preload(PRELOADED)
        words = [command, *map(str, flags), "--out", str(out)]
        shared = {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks), "OMP_NUM_THREADS": "1"}
        shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), **(env or {})}
        self.ranks = []
        for rank in map(str, range(ranks)):
            own = {**shared, "RANK": rank, "LOCAL_RANK": rank}
            self.ranks.append(context.Process(target=_rank, args=(words, own, self._log, first)))
            self.ranks[-1].start()

    @property
    def log(self) -> str:
        return self._log.read_text()

    def wait(self, timeout: float = 300) -> list[int | None]:
        """The exit codes; None for a rank that had to be killed."""
        deadline = time.monotonic() + timeout
        for rank in self.ranks:
            rank.join(max(0, deadline - time.monotonic()))
        codes = [rank.exitcode for rank in self.ranks]
        self.kill()
        return codes

    def finish(self) -> "Job":
        if (codes := self.wait()) != [0] * len(codes):
            raise RuntimeError(f"the ranks ended with {codes}:\n{self.log}")
        return self

    def until(self, condition: Callable[[], object], timeout: float = 120) -> bool:
        """Wait for `condition`. False if the job ends first."""
        deadline = time.monotonic() + timeout
        while not condition():
            if not any(rank.is_alive() for rank in self.ranks):
                return False
            if time.monotonic() > deadline:
                self.kill()
                raise TimeoutError(self.log)
            time.sleep(0.002)
        return True

    def kill(self) -> None:
        for rank in self.ranks:
            rank.kill()
        for rank in self.ranks:
            rank.join()


def metrics(run: Path) -> list[dict[str, Any]]:
    path = run / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def weights(run: Path) -> bytes:
    return (run / "model" / "model.safetensors").read_bytes()
