"""`prepare` on a corpus and on ten times as much; and writing shards beside bare SentencePiece."""

import argparse
import multiprocessing
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import chain
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
import sentencepiece

from unicoder.trainer.base.console import say, table
from unicoder.trainer.base.files import files_under
from unicoder.trainer.base.work_queue import Pieces, WorkQueue
from unicoder.trainer.base.workers import prefetch, usable_cores
from unicoder.trainer.corpus.cleaning import Cleaning, passages
from unicoder.trainer.corpus.options import Options
from unicoder.trainer.corpus.prepare import prepare
from unicoder.trainer.formats.sources import find_sources
from unicoder.trainer.formats.text import plain_name, raw_lines

WRITING = "writing shards"


def multiplied(corpus: Path, times: int, out: Path) -> Path:
    """Each file `times` over. Copies are numbered in each sentence, so that none is a duplicate."""
    for path in files_under(corpus):
        target = out / path.relative_to(corpus).with_name(plain_name(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("w", encoding="utf-8") as file:
            for copy in range(times):
                for line in raw_lines(path):
                    print(line and f"{line.replace('. ', f' {copy}. ')} {copy}", file=file)
    return out


def _prepare(corpus: Path, data: Path, workers: int, pipe: Connection) -> None:
    figures, finish, begun = dict[str, float](), WorkQueue.finish, time.perf_counter()

    def timed(shop: WorkQueue, pieces: Pieces, what: str) -> None:
        started = time.perf_counter()
        finish(shop, pieces, what)
        figures[what] = time.perf_counter() - started

    WorkQueue.finish = timed
    groups = prepare(Options(corpus, data, workers=workers)).groups
    tokens = sum(side.tokens for group in groups for side in group.sides)
    pipe.send(figures | {"in all": time.perf_counter() - begun, "tokens": tokens})


def measured(corpus: Path, data: Path, workers: int) -> dict[str, float]:
    """Seconds by stage, tokens, and the peak memory of all its processes together."""
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    (process := context.Process(target=_prepare, args=(corpus, data, workers, far))).start()
    far.close()
    parent, peak = psutil.Process(process.pid), 0
    while not near.poll(0.5):
        with suppress(psutil.Error):
            tree = parent, *parent.children(recursive=True)
            peak = max(peak, sum(each.memory_full_info().pss for each in tree))
    return {**near.recv(), "memory": peak}


def bare_speed(corpus: Path, model: Path, workers: int) -> float:
    """Tokens a second, from the same sentences, already in memory."""
    sources = find_sources(corpus).sources
    found = (passages(s, s.rows(Counter()), Cleaning(), Counter()) for s in sources)
    lines = [text for passage in chain(*found) for row, _ in passage for text in row]
    processor = sentencepiece.SentencePieceProcessor(str(model))

    def encode(start: int) -> int:
        return sum(map(len, processor.encode(lines[start : start + 2048], num_threads=1)))

    started = time.perf_counter()
    with prefetch(encode, range(0, len(lines), 2048), workers) as counts:
        return sum(counts) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="of plain text")
    parser.add_argument("--times", type=int, default=10)
    parser.add_argument("--workers", type=int, default=usable_cores())
    arguments, runs = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for times in (1, arguments.times):
            corpus = multiplied(arguments.corpus, times, Path(scratch, f"corpus{times}"))
            runs.append(measured(corpus, data := Path(scratch, f"data{times}"), arguments.workers))
            runs[-1]["bare"] = bare_speed(
                Path(scratch, "corpus1"), data / "tokenizer.model", arguments.workers
            )
            say(f"{times} ×: {runs[-1]}")
    stages = [name for name in runs[0] if name not in ("tokens", "memory", "bare")]
    figures = {f"{name}, s": [run[name] for run in runs] for name in stages} | {
        "tokens, millions": [run["tokens"] / 1e6 for run in runs],
        "peak memory, MB": [run["memory"] / 1e6 for run in runs],
        "bare SentencePiece, thousand tokens/s": [run["bare"] / 1e3 for run in runs],
        f"{WRITING}, % of that": [100 * run["tokens"] / run[WRITING] / run["bare"] for run in runs],
    }
    rows = [
        [name, f"{one:,.0f}", f"{many:,.0f}", f"{many / one:.2f}"]
        for name, (one, many) in figures.items()
    ]
    print(table([f"{arguments.workers} worker(s)", "1 ×", f"{arguments.times} ×", "ratio"], rows))


if __name__ == "__main__":
    main()
