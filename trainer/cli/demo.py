import shlex
import shutil
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import unicoder
from unicoder.trainer.base.console import say, table
from unicoder.trainer.cli import pretrain
from unicoder.trainer.cli.arguments import parse
from unicoder.trainer.corpus.prepare import prepare
from unicoder.trainer.corpus.stages import Sizes
from unicoder.trainer.data.manifest import FILE_NAME
from unicoder.trainer.objectives import THE_PAPERS
from unicoder.trainer.runtime.metrics import METRICS, TENSORBOARD, read_lines
from unicoder.trainer.sample import write_sample_corpus, write_sample_labels

TRAINING = "--model tiny --steps 200 --batch-size 20 --warmup 30 --eval-every 50"
FINE_TUNING = "--setting test,multilingual --lr 2e-4 --epochs 6 --batch-size 16 --log-every 1000"


def run(arguments: Namespace) -> int:
    corpus, data, out = (arguments.out / name for name in ("corpus", "data", "run"))
    if not (data / FILE_NAME).exists():
        say("preparing the bundled sample: model-written stories in five languages")
        write_sample_corpus(corpus)
        prepare(corpus, data, Sizes(vocabulary=1500))

    config = Path(unicoder.__file__).with_name("ds_configs") / "zero1.json"
    files = ["--deepspeed_config", str(config), "--data", str(data), "--out", str(out)]
    if code := pretrain.run(parse([*files, *TRAINING.split()], "pretrain")):
        return code

    first, *_, last = (line for line, _ in read_lines(out / METRICS) if "eval/loss" in line)
    rows = [
        [name, *(f"{line[f'eval/loss/{name}']:.2f}" for line in (first, last))]
        for name in THE_PAPERS
    ]
    print("\n" + table(["held-out loss", "before", "after"], rows))
    beside_python = Path(sys.executable).with_name("tensorboard")
    program = "tensorboard" if shutil.which("tensorboard") else str(beside_python)
    print(
        f"\nSee the curves: {shlex.join([program, '--logdir', str(out / TENSORBOARD)])}", flush=True
    )

    say("\nfine-tuning, on a toy task: does a sentence name a relative or a child?")
    write_sample_labels(labelled := arguments.out / "labelled")
    files = ["--model", str(out), "--data", str(labelled), "--out", str(arguments.out / "tuned")]
    # DeepSpeed remembers its first process group, so a second command needs a process of its own.
    command = [sys.executable, "-m", "unicoder", "finetune", "classify", *files]
    return subprocess.run([*command, *FINE_TUNING.split()], check=False).returncode
