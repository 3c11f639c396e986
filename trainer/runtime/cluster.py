"""The ranks of a job: who they are, whoever launched them, and how they come to agree."""

import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.rendezvous import rendezvous

from unicoder.errors import UserError
from unicoder.model.parallel import TensorParallel
from unicoder.trainer.base import gpu
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import explain, kind_of
from unicoder.trainer.base.launch import CALL, granted_cores, launched_ranks, local_ranks
from unicoder.trainer.base.workers import usable_cores
from unicoder.trainer.runtime.watchdog import Watchdog

Result = TypeVar("Result")
LONG_TIMEOUT, LOOPBACK = timedelta(hours=12), "127.0.0.1"
_stores, _joins = dict[str, Any](), count()


@dataclass(frozen=True)
class Cluster:
    """One rank's view of the job. Its collectives use gloo, so they never wait for a GPU."""

    rank: int
    size: int
    local_size: int
    device: torch.device
    tensor: TensorParallel
    data_group: dist.ProcessGroup
    host_group: dist.ProcessGroup
    watchdog: Watchdog
    slow_group: dist.ProcessGroup  # as `host_group`, but with a timeout of hours

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    @property
    def data_rank(self) -> int:
        return self.rank // self.tensor.size

    @property
    def data_ranks(self) -> int:
        return self.size // self.tensor.size

    def say(self, message: str) -> None:
        if self.is_leader:
            say(message)

    def sum(self, values: Tensor) -> Tensor:
        """Sums over the data-parallel ranks. Ranks that share a model count once."""
        return self._reduce(values.cpu() * (self.tensor.rank == 0), dist.ReduceOp.SUM)

    def highest(self, *values: int) -> list[int]:
        """Returns the maximum of each value over all ranks."""
        return self._reduce(torch.tensor(values, dtype=torch.int64), dist.ReduceOp.MAX).tolist()

    def gather(self, value: Result, in_background: bool = False) -> list[Result]:
        """Returns every rank's value. A thread that runs beside training has a group of its own."""
        values = [value] * self.size
        if self.size > 1:
            group = self.slow_group if in_background else self.host_group
            dist.all_gather_object(values, value, group)
        return values

    def _reduce(self, values: Tensor, operation: Any) -> Tensor:
        self.watchdog.tick()
        if self.size > 1:
            dist.all_reduce(values, operation, self.host_group)
        return values

    def together(self, work: Callable[[], Result]) -> Result:
        """Each rank does `work`. If it fails for any, it fails for all: none is left waiting."""
        failure: UserError | None = None
        try:
            result = work()
        except UserError as error:
            failure = error
        except OSError as error:
            failure = kind_of(error)(explain(error))
        if any(self.highest(failure is not None)):
            shared = next(each for each in self.gather(failure) if each)
            raise shared if self.is_leader else type(shared)()  # the user reads it once
        return result

    def patiently(self, work: Callable[[], Result]) -> Result:
        """Runs `work` like `together`, but with the watchdog paused, as for a slow download."""

        def work_and_wait() -> Result:
            try:
                return work()
            finally:
                if self.size > 1:
                    dist.barrier(self.slow_group)

        with self.watchdog.paused():
            return self.together(work_and_wait)

    def by_leader(self, work: Callable[[], Result]) -> Result:
        """Rank 0 does `work`, and all get its result or its failure."""
        return self._broadcast(self.together(lambda: work() if self.is_leader else None))

    def by_leader_patiently(self, work: Callable[[], Result]) -> Result:
        """As `by_leader`, for work that may take longer than the watchdog would wait."""
        return self._broadcast(self.patiently(lambda: work() if self.is_leader else None))

    def _broadcast(self, value: Result | None) -> Result:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, 0, self.host_group)
        return cast(Result, box[0])


def _new_store(rank: int, size: int, timeout: timedelta, one_machine: bool) -> Any:
    """Returns the rendezvous store, in which a second call never finds the keys of the first."""
    if size == 1:
        return dist.HashStore()  # type: ignore[attr-defined]  # which needs no port
    address = f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}"
    is_torchruns = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    if address not in _stores and one_machine and not is_torchruns:
        # Left to open its own socket, the store would listen on every interface.
        port = int(os.environ.get("MASTER_PORT", ""))
        listener = None if rank else socket.create_server((LOOPBACK, port)).detach()
        _stores[address] = dist.TCPStore(  # type: ignore[attr-defined]
            LOOPBACK, port, size, not rank, timeout, master_listen_fd=listener
        )
    elif address not in _stores:
        _stores[address], *_ = next(rendezvous("env://", rank, size, timeout=timeout))
    prefix = f"unicoder-{os.environ.get(CALL)}-{next(_joins)}"
    return dist.PrefixStore(prefix, _stores[address])  # type: ignore[attr-defined]


@contextmanager
def join(tensor_parallel: int, hang_timeout: float) -> Iterator[Cluster]:
    size, rank = launched_ranks(), int(os.environ["RANK"])
    local_size = local_ranks()
    if size % tensor_parallel:
        raise UserError(
            f"--tensor-parallel {tensor_parallel} must divide the number of ranks, which is {size}"
        )
    device = torch.device("cpu")
    # Triton's cache is in the home folder, where ranks on several nodes trip over each other.
    os.environ.setdefault(
        "TRITON_CACHE_DIR", f"{tempfile.gettempdir()}/unicoder-{os.getuid()}-triton"
    )
    if gpu.default_device(training=True) == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
        os.environ["LOCAL_RANK"] = str(device.index)  # DeepSpeed takes it for the device's number
    if "OMP_NUM_THREADS" not in os.environ:
        cores = min(granted_cores() or usable_cores() // local_size, usable_cores())
        torch.set_num_threads(max(1, min(torch.get_num_threads(), cores)))

    if dist.is_initialized():
        raise UserError("this process has a process group already; destroy it before training")
    timeout = timedelta(seconds=hang_timeout + 300)  # after the watchdog, which can name the rank
    if local_size == size:  # ranks ask each other for no password, so nobody else may reach them
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    try:
        dist.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            store=_new_store(rank, size, timeout, local_size == size),
            rank=rank,
            world_size=size,
            timeout=timeout,
        )
        host_group = dist.new_group(backend="gloo", timeout=timeout)
        slow_group = dist.new_group(backend="gloo", timeout=LONG_TIMEOUT)
    except (OSError, RuntimeError, ValueError) as error:
        address = f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}"
        cause = str(error) if "nccl" in str(error).lower() else str(error).splitlines()[0]
        raise ConnectionError(
            f"the ranks cannot meet at {address}: {cause}; "
            "choose another port (deepspeed --master_port, or MASTER_PORT), "
            "or name the network's interface in GLOO_SOCKET_IFNAME"
        ) from None

    def group_of(layout: Tensor) -> Any:
        return dist.new_subgroups_by_enumeration(layout.tolist(), timeout)[0]

    grid = torch.arange(size).view(-1, tensor_parallel)  # neighbours share a model, and a node
    tensor = TensorParallel(rank % tensor_parallel, tensor_parallel, group_of(grid))
    data_group, watchdog = group_of(grid.T), Watchdog(rank, size)
    try:
        yield Cluster(
            rank, size, local_size, device, tensor, data_group, host_group, watchdog, slow_group
        )
    except BaseException:
        if size == 1:  # with more, this could wait for ever for another rank
            dist.destroy_process_group()
        raise
    dist.destroy_process_group()
