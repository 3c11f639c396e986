"""How long a checkpoint stops training, beside one that rank 0 writes while all wait."""

import argparse
import hashlib
import shutil
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import safetensors.torch

from unicoder.api.pretrain import pretrain_settings
from unicoder.trainer.base import files
from unicoder.trainer.base.console import markdown
from unicoder.trainer.pretrain.job import PretrainJob
from unicoder.trainer.runtime.checkpoint import STATES
from unicoder.trainer.runtime.engine import Engine
from unicoder.trainer.runtime.saving import PART_BYTES, _parts
from unicoder.trainer.runtime.session import open_session
from unicoder.trainer.runtime.stopping import Signals


def save_in_the_foreground(engine: Engine, folder: Path) -> None:
    """Does what release 0.1.0 does with the tensors."""
    for prefix, state in STATES.items():
        mine = iter(lambda: engine.cluster.is_leader, None)
        for number, part in enumerate(_parts(engine.read(state), PART_BYTES, mine, copy=True)):
            if part:
                content = safetensors.torch.save(part)
                (path := folder / f"{prefix}-{number}").write_bytes(content)
                files.flush(path)
                hashlib.sha256(content).hexdigest()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="with 95,000 pieces, for the paper's size")
    parser.add_argument("--model", default="paper")
    parser.add_argument("--deepspeed_config", default="ds_configs/zero1.json")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs"), help="on the disk to measure")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=arguments.out)))
        flags = {"data": arguments.data, "model": arguments.model, "out": scratch / "run"}
        settings, file = pretrain_settings(
            arguments.deepspeed_config, batch_size=1, keep_checkpoints=1, loader_workers=0, **flags
        )
        session = stack.enter_context(open_session(settings, file, Signals()))
        loop = session.set_up(PretrainJob(settings, session.cluster.say), stack)
        rounds = []
        for step in range(1, arguments.rounds + 1):
            loop.step(step, next(loop.loads))
            (scratch / "peer").mkdir()
            marks = [time.perf_counter()]
            for work in (
                lambda: save_in_the_foreground(loop.run.engine, scratch / "peer"),
                loop.run.begin_saving,
                loop.run.finish_saving,
            ):
                work()
                marks.append(time.perf_counter())
            shutil.rmtree(scratch / "peer")
            rounds.append([marks[1] - marks[0], marks[2] - marks[1], marks[3] - marks[1]])
    rows = [*enumerate(rounds, 1), ("median", [median(each) for each in zip(*rounds, strict=True)])]
    header = "round", "foreground, s", "ours stops, s", "ours is whole, s", "share"
    print(
        markdown(
            header, [[n, *(f"{s:.1f}" for s in row), f"{row[1] / row[0]:.2f}"] for n, row in rows]
        )
    )


if __name__ == "__main__":
    main()
