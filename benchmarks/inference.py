"""`embed` beside `sentence-transformers`; and its memory, and `predict`'s, as the input grows."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

import unicoder
from unicoder.trainer.base.console import markdown
from unicoder.trainer.formats.text import raw_lines
from unicoder.trainer.runtime.hardware import DTYPES

PEER_BATCHES = 16, 32, 128


def timed(work: Callable[..., Any], *arguments: Any, **keywords: Any) -> float:
    started = time.perf_counter()
    work(*arguments, **keywords)
    return time.perf_counter() - started


def speed(name: str, lines: list[str], precision: str, rounds: int) -> str:
    """The peer sorts by length itself, and gets the best of several batch sizes."""
    from sentence_transformers import SentenceTransformer

    ours = unicoder.load(name)
    peer = SentenceTransformer(name, model_kwargs={"dtype": DTYPES[precision]})
    rows = []
    paragraphs = [" ".join(lines[start : start + 10]) for start in range(0, len(lines), 10)]
    for kind, texts in {"sentences": lines, "paragraphs": paragraphs}.items():
        found = [torch.tensor(ours.embed(texts, precision=each)) for each in {precision, "fp32"}]
        cosine = torch.cosine_similarity(found[0], found[-1]).min()
        size = min(PEER_BATCHES, key=lambda size: timed(peer.encode, texts, batch_size=size))
        seconds = [
            (
                timed(ours.embed, texts, precision=precision),
                timed(peer.encode, texts, batch_size=size),
            )
            for _ in range(rounds)
        ]
        rates = (f"{len(texts) / each:,.1f}" for each in np.median(seconds, axis=0))
        ratio = median(theirs / own for own, theirs in seconds)
        rows.append([kind, *rates, size, f"{ratio:.2f}", f"{cosine:.4f}"])
    return markdown(
        ["texts a second", "ours", "theirs", "its batch", "ratio", "least cosine to fp32"], rows
    )


def memory(name: str, lines: list[str], precision: str, count: int) -> str:
    """`name` must be a fine-tuned model, whose language is English."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for command, suffix in (("embed", "npy"), ("predict", "jsonl")):
            peaks = []
            for size in (count, 10 * count):
                file = Path(folder, "lines.txt")
                file.write_text("\n".join(islice(cycle(lines), size)), encoding="utf-8")
                flags = ["--model", name, "--lang", "en", "--precision", precision]
                words = [command, str(file), *flags, "--out", f"{folder}/{size}.{suffix}"]
                process = subprocess.Popen([sys.executable, "-m", "unicoder", *words], stdout=2)
                _, status, usage = os.wait4(process.pid, 0)
                if status:
                    sys.exit(f"{command} failed")
                peaks.append(usage.ru_maxrss / 1e3)
            rows.append(
                [command, *(f"{peak:,.0f}" for peak in peaks), f"{peaks[1] / peaks[0]:.2f}"]
            )
    return markdown(["peak MB", f"{count:,} lines", f"{10 * count:,}", "ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "memory"])
    parser.add_argument("model")
    parser.add_argument("file", type=Path, help="a short sentence a line")
    parser.add_argument("--precision", choices=DTYPES, default="fp32")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--lines", type=int, help="default: 1,000 for speed, 30,000 for memory")
    given = parser.parse_args()
    lines = list(raw_lines(given.file))
    if given.what == "speed":
        print(speed(given.model, lines[: given.lines or 1000], given.precision, given.rounds))
    else:
        print(memory(given.model, lines, given.precision, given.lines or 30_000))


if __name__ == "__main__":
    main()
