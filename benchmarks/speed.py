"""The trainer beside transformers: whole optimiser steps on real text, with the loader running.

Each side has a process of its own. After a round to warm up they take turns, and the figure is the
median of the rounds.
"""

import argparse
import multiprocessing
import pickle
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from timeit import repeat
from typing import Any

import psutil
import torch

from benchmarks.contenders import Peer, ours, shape_of
from unicoder.api.pretrain import pretrain_settings
from unicoder.model.ops import cpu
from unicoder.trainer.base.console import say, table
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.loader import Slicing
from unicoder.trainer.objectives import THE_PAPERS
from unicoder.trainer.pretrain.task import PretrainTask
from unicoder.trainer.runtime import hardware
from unicoder.trainer.runtime.heap import Heap
from unicoder.trainer.runtime.muon import Muon
from unicoder.trainer.settings.loading import validate
from unicoder.trainer.settings.pretrain import PretrainSettings

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
GPU = DEVICE.type == "cuda"
# (batch, micro-batch) of each case: the paper's batch on a GPU, and on a CPU what takes a minute.
SIZES = {
    "mlm": (512, 128) if GPU else (32, 8),
    "tlm": (512, 128) if GPU else (64, 32),
    "recipe": (512, 128) if GPU else (64, 16),
    "memory": (32, 32),
}
PRODUCTS = 20  # bare ones in a round: a shared machine changes speed from second to second
STATE_BYTES = 12  # a parameter: an fp32 weight and Adam's two moments


@dataclass
class Side:
    """The parent's end of a contender."""

    name: str
    pipe: Connection
    rounds: list[dict[str, float]] = field(default_factory=list)

    def run(self, steps: int) -> dict[str, float]:
        if not steps:
            return {}
        try:
            self.pipe.send(steps)
            result: dict[str, float] = self.pipe.recv()
        except (EOFError, ConnectionError):
            raise ChildProcessError(f"{self.name} died; is memory short?") from None
        say(f"{self.name}: {result['speed']:,.0f} tokens/s")
        return result

    def median(self, key: str) -> float:
        return median(result[key] for result in self.rounds)


def _now() -> float:
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def _serve(
    pipe: Connection, peer: Peer | None, settings: PretrainSettings, config: Path | None
) -> None:
    import transformers.models.xlm.modeling_xlm  # noqa: F401  so that no side's memory counts imports

    import unicoder.trainer.pretrain.job  # noqa: F401

    if peer and peer.keeps_memory:
        Heap()
    idle = 0 if GPU else psutil.Process().memory_info().rss
    steps = peer(settings, DEVICE) if peer else ours(settings, config)
    next(steps)
    pipe.send("ready")
    muon, step_of_muon = [], Muon._step

    def timed(*arguments: Any) -> None:
        started = _now()
        step_of_muon(*arguments)
        muon.append(_now() - started)

    Muon._step = timed
    while count := pipe.recv():
        started = _now()
        muon.clear()
        tokens, positions, flops = map(sum, zip(*islice(steps, count), strict=True))
        seconds = _now() - started
        memory = hardware.peak_memory(DEVICE) - idle
        pipe.send(
            {
                "speed": tokens / seconds,
                "real": tokens / positions,
                "flops": flops / seconds,
                "memory": memory,
                "muon": sum(muon) / seconds,
            }
        )


@contextmanager
def contender(peer: Peer | None, flags: dict[str, Any], config: Path | None) -> Iterator[Side]:
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    with tempfile.TemporaryDirectory() as out:
        settings, _ = pretrain_settings(**flags, out=out)
        process = context.Process(target=_serve, args=(far, peer, settings, config))
        process.start()
        far.close()
        try:
            near.recv()
            yield Side(str(peer or "unicoder"), near)
        finally:
            process.kill()
            process.join()


def own_products(dtype: torch.dtype, size: int = 3072) -> list[float]:
    """Times our own bare product in FLOP/s, where it is used: it may be faster than torch's."""
    if GPU or dtype != torch.bfloat16 or not cpu.has_matmul():
        return []
    product = partial(cpu.matmul, *torch.randn(2, size, size).to(dtype))
    return [2 * size**3 / took for took in repeat(product, number=1, repeat=PRODUCTS)]


def race(case: str, flags: dict[str, Any], arguments: argparse.Namespace) -> str:
    compiling = {"eager": [False], "compiled": [True], "both": [False, True]}[arguments.peer]
    grouping = [False, True] if case == "tlm" else [False]
    dtype, rows = hardware.DTYPES[flags["precision"]], []
    warm_up = arguments.steps * arguments.warm_up
    with contender(None, flags, arguments.deepspeed_config) as us:
        us.run(warm_up)
        for peer in (
            Peer(compiled, grouped, arguments.share_allocator)
            for grouped in grouping
            for compiled in compiling
        ):
            us.rounds, products, own = [], [], []
            with contender(peer, flags, None) as them:
                them.run(warm_up)
                for _ in range(arguments.rounds):
                    them.rounds.append(them.run(arguments.steps))
                    us.rounds.append(us.run(arguments.steps))
                    products += hardware.matmul_flops(
                        DEVICE, dtype, 8192 if GPU else 3072, PRODUCTS
                    )
                    own += own_products(dtype)
            speeds = [side.median("speed") for side in (us, them)]
            flops, ceiling = us.median("flops"), median(products)
            rows.append([
                f"{case}: {peer}",
                *(f"{speed:,.0f}" for speed in speeds),
                f"{speeds[0] / speeds[1]:.2f}",
                f"{us.median('real'):.0%} / {them.median('real'):.0%}",
                f"{flops / 1e9:,.0f}",
                f"{flops / ceiling:.0%} of {ceiling / 1e9:,.0f}",
                f"{flops / median(own):.0%} of {median(own) / 1e9:,.0f}" if own else "",
                f"{us.median('muon'):.1%}",
            ])  # fmt: skip
    header = [
        "tokens/s against",
        "ours",
        "theirs",
        "ratio",
        "real positions",
        "our GFLOP/s",
        "of a bare product",
        "of our own kernel's",
        "in Muon",
    ]
    return table(header, rows)


def recipe(flags: dict[str, Any], arguments: argparse.Namespace) -> str:
    """Times all the default objectives together, for which there is no peer."""
    with contender(None, flags | {"objectives": None}, arguments.deepspeed_config) as us:
        us.run(arguments.steps * arguments.warm_up)
        us.rounds = [us.run(arguments.steps) for _ in range(arguments.rounds)]
    speed, flops, muon = map(us.median, ("speed", "flops", "muon"))
    return f"all objectives: {speed:,.0f} tokens/s, {flops / 1e9:,.0f} GFLOP/s, {muon:.1%} in Muon"


def memory(flags: dict[str, Any], arguments: argparse.Namespace) -> str:
    shape = shape_of(validate(PretrainSettings, {}, flags), Dataset(flags["data"]))
    state = STATE_BYTES * (shape.block_parameters + shape.vocab_size * shape.hidden)
    peaks = {}
    for peer in [
        None,
        *(Peer(c, False) for c in (False, True) if arguments.peer != ("compiled", "eager")[c]),
    ]:
        with contender(peer, flags, arguments.deepspeed_config) as side:
            try:
                # Two steps, as Adam's state exists only from the second.
                peaks[side.name] = side.run(2)["memory"] - state
            except ChildProcessError as error:
                say(str(error))
    rows = [
        [name, f"{peak / 1e9:.1f}", f"{peaks['unicoder'] / peak:.2f}"]
        for name, peak in peaks.items()
    ]
    return table(["peak above weights and Adam", "GB", "ours / this"], rows)


def loader(flags: dict[str, Any]) -> str:
    """What one worker does: build, pack and pickle steps of 512 sequences."""
    settings = validate(PretrainSettings, {}, {**flags, "objectives": list(THE_PAPERS)})
    dataset, speeds = Dataset(settings.data), []
    task = PretrainTask(dataset, settings, dataset.manifest.languages, Slicing(0, 1, 128))
    torch.set_num_threads(1)
    for step in range(1, 41):
        started = time.perf_counter()
        load = task.load(step)
        pickle.dumps(load)
        speeds.append(int(load.cost[0]) / (time.perf_counter() - started))
    return f"one loader worker, five objectives: {median(speeds):,.0f} tokens/s"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add(
        "--data",
        required=True,
        help="prepared data; the paper's size needs its vocabulary of 95,000",
    )
    add(
        "--cases",
        nargs="+",
        choices=[*SIZES, "loader"],
        default=[*SIZES, "loader"],
        help="which to run",
    )
    add("--model", default="paper", help="the preset whose shape both sides take")
    add(
        "--precision",
        choices=["bf16", "fp32"],
        default=hardware.native_precisions(DEVICE)[0],
        help="of both sides",
    )
    add(
        "--peer",
        choices=["eager", "compiled", "both"],
        default="both",
        help="with torch.compile or not",
    )
    add("--share-allocator", action="store_true", help="give the peer our malloc settings too")
    add("--deepspeed_config", type=Path, help="for our side")
    add("--batch-size", type=int, help="in place of each case's own")
    add("--micro-batch-size", type=int, help="likewise")
    add("--rounds", type=int, default=3, help="turns for each side")
    add("--warm-up", type=int, default=1, help="rounds that are not counted")
    add("--steps", type=int, default=4 if GPU else 1, help="in a round")
    arguments = parser.parse_args()

    Heap()  # for the bare products in this process
    print(f"{arguments.model} on {hardware.device_name(DEVICE)}, {arguments.precision}")
    flags = {name: vars(arguments)[name] for name in ("data", "model", "precision")}
    flags |= {"steps": 10**6, "hang_timeout": 10**5, "translation_start": False}
    for case in sorted(arguments.cases, key="loader".__eq__):  # last, as it gives up a thread
        if case == "loader":
            print(f"\n{loader(flags)}", flush=True)
            continue
        batch, micro = SIZES[case]
        sized = flags | {
            "batch_size": arguments.batch_size or batch,
            "micro_batch_size": arguments.micro_batch_size or micro,
        }
        sized["objectives"] = "tlm" if case == "tlm" else "mlm"
        report = {"memory": memory, "recipe": recipe}.get(case, partial(race, case))(
            sized, arguments
        )
        print(
            f"\nbatch {sized['batch_size']}, micro-batch {sized['micro_batch_size']}\n{report}",
            flush=True,
        )


if __name__ == "__main__":
    main()
