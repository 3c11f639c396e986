"""`unicoder demo`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from unicoder.api.command import Result, command
from unicoder.api.options import StrPath
from unicoder.trainer.base.console import say

PRETRAINING: dict[str, Any] = {
    "model": "tiny",
    "layers": 2,
    "sentence_layer": 2,
    "batch_size": 32,
    "steps": 105,
    "eval_every": 105,
    "eval_examples": 100,
    "log_every": 50,
    "loader_workers": 0,
}
FINE_TUNING: dict[str, Any] = {
    "lr": 3e-4,
    "epochs": 4,
    "dropout": 0,
    "freeze_embeddings": True,
    "log_every": 1000,
    "loader_workers": 0,
}


@command
def demo(
    *,
    out: Annotated[StrPath, "the folder to work in"] = "runs/sample",
    seed: Annotated[int, Field(ge=0, lt=2**31), "the random seed"] = 1,
) -> Result:
    """Prepares, pre-trains and fine-tunes on a bundled sample, offline."""
    import torch

    from unicoder.api.finetune import finetune
    from unicoder.api.prepare import prepare
    from unicoder.api.pretrain import pretrain
    from unicoder.trainer.base.outputs import Outputs
    from unicoder.trainer.runtime.run_folder import TENSORBOARD
    from unicoder.trainer.sample import demo_files

    torch.set_num_threads(1)  # so small a model gains little from more, and loses much if they wait
    out = Path(out)
    outputs, texts = Outputs(out), dict(demo_files())
    outputs.check("corpus", "labelled")
    for name, text in texts.items():
        if not (out / name).exists():
            outputs.write_text(name, text)
    say("1 of 3: preparing model-written sentences in five languages")
    prepare(out / "corpus", out=out / "data", vocab_size=800, held_out=100, workers=1)
    say("\n2 of 3: pre-training a tiny model")
    state = pretrain(data=out / "data", out=out / "run", seed=seed, **PRETRAINING)
    say("\n3 of 3: fine-tuning on English labels alone: is it about food, work or leisure?")
    results = finetune(
        "classify",
        model=out / "run",
        data=out / "labelled",
        out=out / "tuned",
        seed=seed,
        **FINE_TUNING,
    )
    return {
        "before": state["first_held_out"],
        "after": state["held_out"],
        "classifier": results,
        "tensorboard": str(out / "run" / TENSORBOARD),
    }
