"""Kill a two-rank run with SIGKILL again and again; it must end as an undisturbed run does."""

import argparse
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import unicoder
from tests.job import Job, metrics, weights
from tests.sample import write_sample_corpus
from unicoder.trainer.runtime.checkpoint import saved_steps

ZERO2 = Path(__file__).parents[1] / "ds_configs" / "zero2.json"
STEPS_A_KILL = 12  # more than an attempt can make before it is killed


def drill(data: Path, folder: Path, kills: int, seed: int) -> Counter[str]:
    """How many kills fell where. Raises if a restart fails, or if the result differs."""
    rng, moments, out = random.Random(seed), Counter[str](), folder / "killed"
    flags = ["--deepspeed_config", ZERO2, "--data", data, "--steps", STEPS_A_KILL * kills]
    flags += "--model tiny --batch-size 10 --save-every 2 --log-every 1 --eval-every 0".split()
    undisturbed = Job(folder / "undisturbed", flags, ranks=2).finish().out
    step_seconds = metrics(undisturbed)[-1]["seconds_per_step"]

    def drafts() -> set[tuple[Path, int]]:
        try:
            return {(path, path.stat().st_mtime_ns) for path in out.glob("checkpoints/.step-*")}
        except FileNotFoundError:  # renamed as we looked
            return set()

    for _ in range(kills):
        job, stale, aim = Job(out, flags, ranks=2), drafts(), rng.random()
        steps = rng.randint(1, 6) if aim > 0.15 else 0  # or else anywhere in starting and loading
        alive = job.until(lambda: job.log.count(" left") >= steps)  # noqa: B023
        pause = 2 * step_seconds if steps else 0.5
        if aim > 0.45:
            stale = drafts()
            alive, pause = job.until(lambda: drafts() - stale), 0.02  # noqa: B023
        time.sleep(rng.uniform(0, pause))
        if not alive or any(rank.exitcode is not None for rank in job.ranks):
            raise RuntimeError(f"a restart ended by itself:\n{job.log}")
        rng.shuffle(job.ranks)
        job.kill()
        stage = "training" if "left" in job.log else "starting"
        moments["saving" if drafts() - stale else stage] += 1
    if not saved_steps(out):
        raise RuntimeError("no attempt got as far as a checkpoint, so nothing was resumed")

    Job(out, flags, ranks=2).finish()
    if weights(out) != weights(undisturbed):
        raise RuntimeError("the weights differ from those of the undisturbed run")
    ours, theirs = ([(m["step"], m["loss"]) for m in metrics(run)] for run in (out, undisturbed))
    if ours != theirs:
        raise RuntimeError("metrics.jsonl differs from that of the undisturbed run")
    return moments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_sample_corpus(folder / "corpus")
        unicoder.prepare(folder / "corpus", out=folder / "data", vocab_size=1500)
        moments = drill(folder / "data", folder, arguments.kills, arguments.seed)
    print(f"killed while {', '.join(f'{name}: {count}' for name, count in moments.items())}")
    print("every restart worked; weights and losses equal the undisturbed run's, bit for bit")


if __name__ == "__main__":
    main()
