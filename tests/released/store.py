"""`python -m tests.released.store` keeps what this release writes, for every later one to open."""

import json
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

import unicoder
from tests.foreign import latin_lines, save_xlm, save_xlm_r
from tests.job import Job, metrics
from tests.runtime.test_faults import before_steps, send
from tests.sample import write_sample_corpus, write_sample_labels
from unicoder.trainer.model_files.saved_model import tokenizer_of
from unicoder.trainer.runtime.trackers import TrackerState

HERE = Path(__file__).parent
RECIPE = """format: 1
model: tiny
layers: 2
hidden: 16
heads: 2
objectives: mlm,tlm,wr,pc,xmlm,contrastive
contrastive_pairs: 4
batch_size: 16
steps: 4
lr: 1e-2
warmup: 2
dropout: 0
log_every: 1
eval_every: 0
"""
PREPARE = "prepare corpus --out shards --vocab-size 1001 --langs en,fr --workers 1"
PRETRAIN = "pretrain --recipe recipe.yaml --data shards --precision fp32 --out"
FINETUNE = "finetune classify --model run --data labels --target fr --precision fp32 --out tuned"
EXPORT = "export tuned --out exported --lang fr"
TAUGHT = (
    "pretrain --recipe taught.yaml --data shards --precision fp32 --init-from run/model "
    "--teacher run/model --out"
)
TAUGHT_RECIPE = """format: 1
objectives: mlm,tlm,pc,contrastive,distill
contrastive_pairs: 4
batch_size: 16
steps: 4
optimizer: muon
gist: true
link_weight: 1
shortest_of: 2
lr: 1e-3
warmup: 2
dropout: 0
log_every: 1
eval_every: 0
"""
EMBED = "embed --model taught texts.txt --lang en --out vectors.npy"
QUICK = "--precision fp32 --loader-workers 0 --batch-size 16"
DEFAULT = f"pretrain --recipe default.yaml --data shards {QUICK} --out"
DEFAULT_RECIPE = """format: 2
model: tiny
layers: 2
hidden: 16
heads: 2
steps: 4
planned_steps: 4
log_every: 1
eval_examples: 8
"""
ADAPT = f"adapt corpus/parallel --model default/model --steps 2 {QUICK} --out adapted"
PARALLEL = (
    f"finetune classify --model default/model --data labels --source en --target fr {QUICK} "
    "--steps 4 --parallel corpus/parallel --out projected"
)
SEARCH = f"finetune search --model default/model --data queries.tsv --steps 4 {QUICK} --out search"
TEXTS = ["The cat sat.", "My brother is at home."]


def run(command):
    words = [sys.executable, "-m", "unicoder", *command.split()]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def write():
    write_sample_corpus(Path("corpus"))
    write_sample_labels(Path("labels"))
    Path("recipe.yaml").write_text(RECIPE)
    for command in (PREPARE, f"{PRETRAIN} run", FINETUNE, EXPORT, f"{PRETRAIN} longer --steps 6"):
        run(command)
    Path("taught.yaml").write_text(TAUGHT_RECIPE)
    Path("texts.txt").write_text("\n".join(TEXTS))
    for command in (f"{TAUGHT} taught", EMBED, f"{TAUGHT} longer/taught --steps 6"):
        run(command)
    TrackerState("kept", 4).write(Path("taught/.unicoder-wandb.json"))
    write_since_0_3()
    expected = {
        "default": [line["loss"] for line in metrics(Path("longer/default"))],
        "searching": [line["loss"] for line in metrics(Path("longer/search"))],
        "taught": [line["loss"] for line in metrics(Path("longer/taught"))],
        "losses": [line["loss"] for line in metrics(Path("longer"))],
        "vectors": unicoder.load("run").embed(TEXTS, lang="en").tolist(),
        "ids": {},
    }
    for save in (save_xlm, save_xlm_r):
        tokenizer = tokenizer_of(str(save(Path("foreign").resolve(), latin_lines(Path("corpus")))))
        Path(tokenizer.file_name).write_bytes(tokenizer.content)
        expected["ids"][tokenizer.file_name] = tokenizer.encode(TEXTS)
        shutil.rmtree("foreign")
    Path("expected.json").write_text(json.dumps(expected))
    shutil.rmtree("longer")
    for config in Path().rglob("config.yaml"):  # which names the folder that its run started in
        config.write_text(config.read_text().replace(str(Path.cwd()), "."))


def write_since_0_3():
    Path("default.yaml").write_text(DEFAULT_RECIPE)
    sides = (Path(f"corpus/parallel/stories.en-fr.{side}") for side in ("en", "fr"))
    rows = map("\t".join, zip(*(side.read_text().splitlines() for side in sides), strict=True))
    Path("queries.tsv").write_text("\n".join(["query\tdocument", *rows]))
    for command in (f"{DEFAULT} default", f"{DEFAULT} longer/default --steps 6", ADAPT, PARALLEL):
        run(command)
    run(SEARCH.replace("--out ", "--out longer/"))
    stop = partial(before_steps, [2], 0, partial(send, signal.SIGUSR1, 1))
    assert Job(Path("search"), SEARCH.split()[1:], first=stop, command="finetune").wait() == [75]
    for log in Path().glob("*.log"):
        log.unlink()


def impersonal(member):
    """Locks, heartbeats and TensorBoard's files name the machine."""
    if not re.search(r"/tensorboard|heartbeats|[./]lock$", member.name):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)
    return None


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write()
        with tarfile.open(HERE / f"{unicoder.__version__}.tar.xz", "x:xz") as archive:
            archive.add(".", filter=impersonal)
