"""Whole steps of ModernBERT's shape on random masked streams, beside `transformers`.

The peer is timed as it comes, and at its best: with `sparse_prediction`, which scores only the
targets, and on a CPU with the allocator settings that our trainer makes for itself.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import closing
from statistics import median

import torch
from torch import Tensor, nn
from transformers import ModernBertConfig, ModernBertForMaskedLM

from unicoder.model.config import ModelConfig
from unicoder.model.ops.backends import select_kernels
from unicoder.model.unicoder import TrainingPlan, Unicoder
from unicoder.trainer.base.console import markdown
from unicoder.trainer.data.example import Example, Segment
from unicoder.trainer.data.packing import pack, to_device
from unicoder.trainer.runtime.hardware import DTYPES, native_precisions
from unicoder.trainer.runtime.heap import Heap

VOCABULARY, MASKED = 50_368, 0.15
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
DTYPE = DTYPES[native_precisions(DEVICE)[0]]


def ours(layers: int, streams: Tensor, places: Tensor) -> tuple[nn.Module, Callable[[], Tensor]]:
    config = ModelConfig(VOCABULARY, ("xx",), "modernbert", layers, 768, 12, False, 8192, 0, 1152)
    kernels, plan = select_kernels("auto", DEVICE, DTYPE), TrainingPlan(frozenset({"words"}))
    model = Unicoder(config, kernels, plan=plan)
    model.load_state_dict(dict(model.initial_weights(seed=0)))
    rows, at = streams.int().numpy(), places.int().numpy()
    batch = to_device(pack([Example((Segment(row, 0),), at, row[at]) for row in rows]), DEVICE)
    weights = torch.full([1], 1 / len(batch.words.rows), device=DEVICE)
    return model, lambda: model(batch, weights)[0]


def theirs(
    layers: int, streams: Tensor, places: Tensor, sparse: bool
) -> tuple[nn.Module, Callable[[], Tensor]]:
    model = ModernBertForMaskedLM(
        ModernBertConfig(num_hidden_layers=layers, sparse_prediction=sparse)
    )
    labels = torch.full_like(streams, -100).index_copy(1, places, streams[:, places])
    inputs, labels = streams.to(DEVICE), labels.to(DEVICE)
    return model, lambda: model(inputs, labels=labels).loss


def stepper(model: nn.Module, loss: Callable[[], Tensor]) -> Callable[[], float]:
    """Returns a function that takes one optimiser step, and says how many seconds it took."""
    optimizer = torch.optim.AdamW(model.to(DEVICE, DTYPE).train().parameters(), 1e-5, fused=True)

    def step() -> float:
        started = time.perf_counter()
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - started

    return step


def medians(steps: list[Callable[[], float]], rounds: int) -> list[float]:
    """Returns the median seconds of each, taking turns, after a round that is not counted."""
    seconds = [[step() for step in steps] for _ in range(1 + rounds)]
    return list(map(median, zip(*seconds[1:], strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=22)
    parser.add_argument("--tokens", type=int, default=32_768 if DEVICE.type == "cuda" else 2048)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    rows = []
    for length in (256, 2048):
        torch.manual_seed(0)
        streams = torch.randint(VOCABULARY - 100, (arguments.tokens // length, length))
        places = torch.randperm(length)[: round(MASKED * length)]
        work = arguments.layers, streams, places
        (stock,) = medians([stepper(*theirs(*work, sparse=False))], arguments.rounds)
        with closing(Heap()):
            steps = [stepper(*ours(*work)), stepper(*theirs(*work, sparse=True))]
            own, best = medians(steps, arguments.rounds)
        ratios = (f"{peer / own:.2f}" for peer in (stock, best))
        rows.append([str(length), f"{streams.numel() / own:,.0f}", *ratios])
    print(DEVICE, DTYPE)
    print(markdown(["length", "our tokens a second", "× transformers", "× it at its best"], rows))


if __name__ == "__main__":
    main()
