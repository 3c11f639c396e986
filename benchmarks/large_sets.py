"""A rank's peak memory under `contrastive`, by the size of the set and of the micro-batch."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from unicoder.trainer.base.console import markdown

CASES = (1, 1024, 1024), (3, 1024, 342), (3, 1024, 32), (3, 96, 32)  # ranks, pairs, micro-batch
RUN = "--model tiny --hidden 256 --objectives contrastive --steps 1 --warmup 0 --eval-every 0"


def peak(data: str, ranks: int, pairs: int, micro_batch: int) -> float:
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        f"--nproc-per-node={ranks}",
    ]
    sizes = f"--batch-size {pairs} --contrastive-pairs {pairs} --micro-batch-size {micro_batch}"
    with TemporaryDirectory() as folder:
        flags = ["--data", data, "--out", folder, *RUN.split(), *sizes.split()]
        subprocess.run([*launcher, "-m", "unicoder", "pretrain", *flags], check=True, stdout=2)
        return float(json.loads(Path(folder, "metrics.jsonl").read_text())["memory_gb"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    data = parser.parse_args().data
    rows = [[*case, f"{peak(data, *case):.2f}"] for case in CASES]
    print(markdown(["ranks", "pairs in the set", "micro-batch", "rank 0's peak, GB"], rows))


if __name__ == "__main__":
    main()
