"""The model's forward and backward pass under each back end, on random masked streams of 256.

Needs only torch, and on a GPU Triton. For whole steps beside transformers, see speed.py.
"""

import argparse
import time
from statistics import median

import numpy as np
import torch

from unicoder.model.config import ModelConfig
from unicoder.model.ops.backends import BACKENDS, UnavailableError
from unicoder.model.unicoder import Unicoder
from unicoder.trainer.data.example import STREAM_LENGTH, Example, Segment
from unicoder.trainer.data.packing import pack, to_device
from unicoder.trainer.settings.presets import PRESETS

VOCABULARY, TARGETS = 95_000, 38


def main() -> None:
    gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=PRESETS, default="paper")
    parser.add_argument("--sequences", type=int, default=128 if gpu else 4)
    parser.add_argument("--rounds", type=int, default=10 if gpu else 2)
    parser.add_argument("--profile", action="store_true", help="list the costliest operators")
    arguments = parser.parse_args()
    device, dtype = torch.device("cuda" if gpu else "cpu"), torch.bfloat16 if gpu else torch.float32

    rng, count = np.random.default_rng(0), arguments.sequences
    streams = rng.integers(VOCABULARY, size=(count, STREAM_LENGTH), dtype=np.int32)
    places = rng.permutation(STREAM_LENGTH)[:TARGETS].astype(np.int32)
    batch = to_device(
        pack([Example((Segment(s, 0),), places, s[::-1][:TARGETS]) for s in streams]), device
    )
    weights = torch.full([1], 1 / (count * TARGETS), device=device)
    config = ModelConfig(VOCABULARY, ("xx",), *PRESETS[arguments.model][:4])
    flops = config.flops(streams.size, count * STREAM_LENGTH**2, count * TARGETS)

    for name, build in BACKENDS.items():
        try:
            model = Unicoder(config, build(device, dtype))
        except UnavailableError as error:
            print(f"{name}: unavailable: {error}")
            continue
        model.load_state_dict(dict(model.initial_weights(seed=0)))
        model.to(device, dtype)

        def timed(model: Unicoder = model) -> float:
            started = time.perf_counter()
            model(batch, weights)[0].backward()
            model.zero_grad()
            if gpu:
                torch.cuda.synchronize()
            return time.perf_counter() - started

        seconds = median([timed() for _ in range(1 + arguments.rounds)][1:])
        print(
            f"{name}: {streams.size / seconds:,.0f} tokens/s, {flops / seconds / 1e9:,.0f} GFLOP/s"
        )
        if arguments.profile:
            with torch.profiler.profile() as recorded:
                timed()
            print(costliest(recorded, gpu))


def costliest(recorded: torch.profiler.profile, gpu: bool) -> str:
    rows = [
        (event.self_device_time_total if gpu else event.self_cpu_time_total, event.count, event.key)
        for event in recorded.key_averages()
        if not gpu or event.device_type == torch.autograd.DeviceType.CUDA
    ]
    lines = [
        f"{us / 1e3:9.2f} ms {count:5} × {key[:110]}" for us, count, key in sorted(rows)[::-1][:24]
    ]
    return "\n".join([*lines, f"{sum(row[0] for row in rows) / 1e3:9.2f} ms in all"])


if __name__ == "__main__":
    main()
