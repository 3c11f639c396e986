"""Checks of the machines themselves: their folder, their kernels, their speed and their links.

All ranks call each check, and all get the same finding.
"""

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

import torch
import torch.distributed as dist

from unicoder.model.config import ModelConfig
from unicoder.model.ops.backends import BACKENDS, PREFERENCE, UnavailableError
from unicoder.model.ops.checks import wrong_kernels
from unicoder.trainer.base.launch import node_name
from unicoder.trainer.runtime import hardware
from unicoder.trainer.runtime.cluster import Cluster
from unicoder.trainer.settings.presets import PRESETS

SLOW_RANK, SLOW_LINK = 0.7, 0.5  # shares of the median speed, below which one is named
ROUNDS, SECONDS = 3, 1  # a rank or a link is judged by its best round
PATIENCE = 10  # seconds that a network file system may take to show a new file
MESSAGE_BYTES = {"cpu": 4 << 20, "cuda": 128 << 20}
MODELS = [ModelConfig(0, (), *PRESETS[name][:4]) for name in ("base", "paper")]
MOST_NAMED = 8


class Finding(NamedTuple):
    passed: bool
    text: str


def check_folder(cluster: Cluster, folder: Path) -> Finding:
    """Each rank writes a file in rank 0's new folder, and looks for those of all the others."""
    deadline, names = time.monotonic() + PATIENCE, {f"rank-{n}" for n in range(cluster.size)}
    has_written = False
    while not has_written and time.monotonic() < deadline:
        with suppress(OSError):
            has_written = bool((folder / f"rank-{cluster.rank}").write_text("here"))
        time.sleep(0.1)
    if not (apart := _ranks_that(cluster, not has_written)):
        deadline = time.monotonic() + PATIENCE
        while (
            lacking := names - {p.name for p in folder.iterdir()}
        ) and time.monotonic() < deadline:
            time.sleep(0.1)
        apart = _ranks_that(cluster, bool(lacking))
    if not apart:
        return Finding(True, f"every rank can write and read in {folder.parent}")
    return Finding(
        False,
        f"{folder.parent} is not shared with {apart}, so a run there could not save or resume; "
        "choose an --out on a file system that all the nodes share",
    )


def check_kernels(cluster: Cluster, dtype: torch.dtype) -> tuple[Finding, str]:
    """Also returns the best back end that is right on every rank."""
    device, faults, right = cluster.device, [], []
    for name in (*PREFERENCE[device.type], "plain"):
        try:
            kernels = BACKENDS[name](device, dtype)
            wrong = [each for m in MODELS for each in wrong_kernels(kernels, device, dtype, m)]
        except UnavailableError:
            wrong = None
        found = cluster.gather(wrong)
        if where := _ranks_that(cluster, bool(wrong)):
            faults.append(f"on {where}, {name}'s kernel for {next(filter(None, found))[0]}")
        elif None not in found:
            right.append(name)
    text = "; ".join(faults) or f"{' and '.join(right)} agree with their references"
    return Finding(not faults, text), [*right, "plain"][0]


def check_speed(cluster: Cluster, dtype: torch.dtype) -> Finding:
    """Times matrix products on all ranks at once, for long enough to show a shared device."""
    size, best = 8192 if cluster.device.type == "cuda" else 512, 0.0
    hardware.matmul_flops(cluster.device, dtype, size, 1)  # which warms up
    for _ in range(ROUNDS):
        cluster.highest(0)
        until, seconds = time.monotonic() + SECONDS, list[float]()
        while time.monotonic() < until:
            seconds += (1 / rate for rate in hardware.matmul_flops(cluster.device, dtype, size, 16))
        best = max(best, len(seconds) / sum(seconds) / 1e12)
    speeds = cluster.gather(best)
    usual = median_high(speeds)
    if slow := _ranks_that(cluster, best < SLOW_RANK * usual):
        return Finding(
            False,
            f"{slow} is slow, at {min(speeds):.3g} TFLOP/s against {usual:.3g}, and every step "
            "would wait for it; see what else runs there, or leave its node out with --exclude",
        )
    return Finding(True, f"{min(speeds):.3g} to {max(speeds):.3g} TFLOP/s a rank")


def check_links(cluster: Cluster) -> Finding:
    """Nodes exchange data in pairs, with a new partner in each round, so a slow one stands out."""
    ranks_of = defaultdict[str, list[int]](list)
    for rank, node in enumerate(cluster.gather(node_name())):
        ranks_of[node].append(rank)
    if len(nodes := list(ranks_of)) == 1:
        return Finding(True, "there is only one node")
    rates = list[float]()
    for turn in range(ROUNDS):
        order = nodes[turn % len(nodes) :] + nodes[: turn % len(nodes)]
        partners: dict[int, int] = {}
        for first, second in zip(order[::2], order[1::2], strict=False):
            for a, b in zip(ranks_of[first], ranks_of[second], strict=False):
                partners |= {a: b, b: a}
        # Twice, as the first exchange makes the connections.
        rates += (_exchange(cluster, partners.get(cluster.rank)) for _ in range(2))
    by_rank = cluster.gather(max(rates))
    speeds = {node: sum(by_rank[rank] for rank in ranks) / 1e9 for node, ranks in ranks_of.items()}
    usual, lowest = median_high(speeds.values()), min(speeds.values())
    if slow := [node for node, speed in speeds.items() if speed < SLOW_LINK * usual]:
        return Finding(
            False,
            f"the link of {_listed(slow)} is slow, at {lowest:.3g} GB/s against {usual:.3g}; "
            "leave it out with --exclude",
        )
    return Finding(True, f"{lowest:.3g} to {max(speeds.values()):.3g} GB/s a node, each way")


def _exchange(cluster: Cluster, partner: int | None) -> float:
    """Returns the bytes a second that this rank receives from its partner, or 0 if it has none."""
    size = MESSAGE_BYTES[cluster.device.type]
    counts = [size if rank == partner else 0 for rank in range(cluster.size)]
    sent, received = torch.zeros(2, sum(counts), dtype=torch.uint8, device=cluster.device)
    cluster.highest(0)
    started = time.perf_counter()
    dist.all_to_all_single(received, sent, counts, counts)
    received[-1:].tolist()  # which waits for the device
    return sum(counts) / (time.perf_counter() - started)


def _ranks_that(cluster: Cluster, condition: bool) -> str:
    names = cluster.gather(f"rank {cluster.rank} (node {node_name()})" if condition else "")
    return _listed(filter(None, names))


def _listed(names: Iterable[str]) -> str:
    every = list(names)
    more = f" and {len(every) - MOST_NAMED} more" if len(every) > MOST_NAMED else ""
    return ", ".join(every[:MOST_NAMED]) + more
