"""Starting, and resuming at step 1,000,000, on 10,000 shards in 100 languages and on a few."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from tests.sample import write_sample_corpus
from unicoder.trainer.base.console import table
from unicoder.trainer.base.files import dump_record
from unicoder.trainer.corpus.assembly import link
from unicoder.trainer.corpus.options import Options, Sizes
from unicoder.trainer.corpus.prepare import prepare
from unicoder.trainer.data.manifest import FILE_NAME, Manifest, Shard
from unicoder.trainer.formats.kinds import KINDS
from unicoder.trainer.runtime import checkpoint

LATE = 1_000_000


def enlarged(data: Path, out: Path, languages: int, shards: int) -> Path:
    """Links to one shard of each kind, under as many names."""
    manifest, groups = Manifest.parse((data / FILE_NAME).read_bytes(), FILE_NAME), []
    names = [f"l{number:03}" for number in range(languages)]

    def copy(shard: Shard, stem: str) -> Shard:
        tar, index = (
            replace(shard.tar, name=f"{stem}.tar"),
            replace(shard.index, name=f"{stem}.npy"),
        )
        link(data / shard.tar.name, out / tar.name)
        link(data / shard.index.name, out / index.name)
        return replace(shard, tar=tar, index=index)

    for kind in KINDS:
        model = next(group for group in manifest.groups if group.kind == kind)
        for number, name in enumerate(names):
            own = (name,) if kind == "mono" else tuple(sorted([name, names[number - 1]]))
            count = -(-shards // (len(KINDS) * languages))
            train = tuple(copy(model.train[0], f"{kind}/{name}-{n}") for n in range(count))
            groups.append(replace(model, languages=own, train=train, held_out=()))
    for file in (manifest.tokenizer, manifest.token_counts):
        link(data / file.name, out / file.name)
    large = replace(manifest, languages=tuple(names), groups=tuple(groups))
    (out / FILE_NAME).write_text(large.dump())
    return out


def age(run: Path, step: int) -> None:
    """As if its first checkpoint were of `step`, with a line of metrics for every tenth."""
    folder = checkpoint.folder_of(run, 1).rename(checkpoint.folder_of(run, step))
    record = checkpoint.with_own_checksum(replace(checkpoint.read_record(folder), step=step))
    (folder / checkpoint.RECORD).write_text(dump_record(record, checkpoint.FORMAT))
    line = json.loads((run / "metrics.jsonl").read_text())
    lines = (json.dumps(line | {"step": logged}) + "\n" for logged in range(10, step + 1, 10))
    (run / "metrics.jsonl").write_text("".join(lines))


def one_step(data: Path, run: Path, step: int) -> tuple[float, int]:
    """The whole command's seconds, and the most files that any of its processes had open."""
    flags = (
        f"--recipe paper --model tiny --layers 1 --hidden 32 --eval-every 0 --steps {step}".split()
    )
    command = [sys.executable, "-m", "unicoder", "pretrain", "--data", data, "--out", run, *flags]
    started, process, most = time.perf_counter(), psutil.Popen(command), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            most = max(most, *(each.num_fds() for each in (process, *process.children())))
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, most


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch, rows = Path(name), []
        write_sample_corpus(scratch / "corpus")
        prepare(Options(scratch / "corpus", small := scratch / "small", Sizes(vocabulary=1500)))
        one_step(small, scratch / "warm-up", 1)
        for data in (small, enlarged(small, scratch / "large", 100, 10_000)):
            start, opened = one_step(data, run := data.with_suffix(".run"), 1)
            age(run, LATE)
            resume, reopened = one_step(data, run, LATE + 1)
            shards = sum("held_out" not in path.parts for path in data.rglob("*.tar"))
            rows.append([f"{shards:,}", f"{start:.1f}", f"{resume:.1f}", max(opened, reopened)])
    print(table(["shards", "first step, s", f"step {LATE + 1:,}, s", "open files"], rows))


if __name__ == "__main__":
    main()
