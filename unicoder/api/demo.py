"""`unicoder demo`."""

from pathlib import Path

from unicoder.api.command import Result, StrPath, command
from unicoder.api.finetune import finetune
from unicoder.api.prepare import prepare
from unicoder.api.pretrain import pretrain
from unicoder.trainer.base.console import say
from unicoder.trainer.objectives import THE_PAPERS
from unicoder.trainer.runtime.metrics import read_lines
from unicoder.trainer.runtime.run_folder import METRICS, TENSORBOARD
from unicoder.trainer.sample import write_sample_corpus, write_sample_labels


@command
def demo(*, out: StrPath = "runs/demo") -> Result:
    """Goes the whole way, offline, on a bundled sample, and returns what the model learnt."""
    corpus, data, run, labelled = (
        Path(out, name) for name in ("corpus", "data", "run", "labelled")
    )
    if not (data / "manifest.json").exists():
        say("preparing the bundled sample: model-written stories in five languages")
        write_sample_corpus(corpus)
        prepare(corpus, out=data, vocab_size=1500)
    pretrain(data=data, out=run, model="tiny", steps=200, batch_size=20, warmup=30, eval_every=50)
    first, *_, last = (line for line, _ in read_lines(run / METRICS) if "eval/loss" in line)
    say("\nfine-tuning, on a toy task: does a sentence name a relative or a child?")
    write_sample_labels(labelled)
    results = finetune(
        "classify",
        model=run,
        data=labelled,
        out=Path(out, "tuned"),
        setting="test,multilingual",
        lr=2e-4,
        epochs=6,
        batch_size=16,
        log_every=1000,
    )
    losses = {name: [line[f"eval/loss/{name}"] for line in (first, last)] for name in THE_PAPERS}
    return {"losses": losses, "classifier": results, "tensorboard": str(run / TENSORBOARD)}
