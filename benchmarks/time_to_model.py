"""The time in which `tiny` reaches a held-out masked loss, beside transformers' `Trainer`.

Each run is a process of its own, which is timed from its start until its model is written. Both
sides have ModernBERT's shape and the same text, anneal their rate over the steps that they are
given, and are scored on the same held-out masks. The peer has sparse prediction, fused AdamW and
our allocator settings, and reads examples that our loader has masked, which is faster than its own.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any

import torch

from benchmarks.contenders import padded, peer_model, streams_of
from benchmarks.experiment import command
from unicoder.api.pretrain import pretrain_settings
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.packing import pack
from unicoder.trainer.data.plan import ExampleStreams, Plan
from unicoder.trainer.model_files.saved_model import SavedModel, for_inference
from unicoder.trainer.objectives import objectives_named
from unicoder.trainer.runtime import hardware
from unicoder.trainer.runtime.heap import Heap

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
HELD_OUT = 256  # sequences


def train_peer(flags: dict[str, Any], compiled: bool) -> None:
    import transformers

    Heap()
    settings, _ = pretrain_settings(**flags)
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):  # which `Trainer` would take for a cluster
        del os.environ[name]
    dataset = Dataset(settings.data)
    examples = streams_of(settings, dataset)
    plan = Plan(examples, settings.batch_size, settings.alpha, steps=settings.steps)

    class Text(torch.utils.data.IterableDataset):
        def __iter__(self) -> Any:
            for step in range(1, settings.steps + 1):
                yield from (examples[each] for each in plan.ids(step).singles)

    transformers.set_seed(settings.seed)
    recipe = transformers.TrainingArguments(
        str(settings.out), per_device_train_batch_size=settings.batch_size,
        max_steps=settings.steps, learning_rate=settings.lr, warmup_steps=0.075,
        optim="adamw_torch_fused", adam_beta2=0.98, weight_decay=0.1,
        bf16=hardware.native_precisions(DEVICE)[0] == "bf16", use_cpu=DEVICE.type == "cpu",
        lr_scheduler_type="warmup_stable_decay",
        lr_scheduler_kwargs={"num_decay_steps": settings.steps // 2, "decay_type": "linear"},
        save_strategy="no", logging_strategy="no", report_to=[], disable_tqdm=True,
        remove_unused_columns=False,
    )  # fmt: skip
    model = peer_model(settings, dataset, compiled)
    transformers.Trainer(model, recipe, lambda some: padded(some, settings), Text()).train()
    model.save_pretrained(settings.out)


@torch.no_grad()
def held_out_loss(flags: dict[str, Any], is_peer: bool) -> float:
    """Returns the loss on uniform masks of 15%, in fp32, as `pretrain` reports it."""
    import transformers

    settings, _ = pretrain_settings(**flags)
    dataset = Dataset(settings.data)
    objectives, languages = objectives_named(["mlm"]), dataset.manifest.languages
    streams = ExampleStreams(
        dataset, objectives, languages, 0, "held_out", rarity=0, restarts=False
    )
    examples = [streams[each] for each in streams.first(HELD_OUT).singles]
    if is_peer:
        inputs = padded(examples, settings)
        return float(transformers.AutoModelForMaskedLM.from_pretrained(settings.out)(**inputs).loss)
    saved, batch = SavedModel(str(settings.out)), pack(examples)
    model = for_inference(saved.config, saved.weights(), "cpu", torch.float32)
    table, bias, _ = model.output_layer()
    logits = model.transform(model.encode(batch)[batch.words.rows]) @ table.T + bias
    return float(torch.nn.functional.cross_entropy(logits, batch.words.labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", help="prepared data")
    add("--batch-size", type=int, default=16)
    add("--steps", type=int, nargs="*", default=[], help="the lengths of our runs")
    add("--peer-steps", type=int, nargs="*", default=[], help="those of the peer's")
    add("--peer-rates", type=float, nargs="+", default=[3e-3])
    add("--peer-masks", type=float, nargs="+", default=[0.4], help="the shares of tokens masked")
    add("--compiled", action="store_true", help="compile the peer's layers")
    arguments = parser.parse_args()
    shared = {"data": arguments.data, "model": "tiny", "objectives": "mlm"}
    shared["batch_size"] = arguments.batch_size
    peers = product(arguments.peer_steps, arguments.peer_rates, arguments.peer_masks)
    runs = [{"steps": steps} for steps in arguments.steps]
    runs += ({"steps": steps, "lr": lr, "mask_rate": mask} for steps, lr, mask in peers)
    for own in runs:
        with tempfile.TemporaryDirectory() as folder:
            flags, started = shared | own | {"out": Path(folder, "run")}, time.monotonic()
            if is_peer := "lr" in own:
                context = multiprocessing.get_context("spawn")
                process = context.Process(target=train_peer, args=(flags, arguments.compiled))
                process.start()
                process.join()
            else:  # with no validation, as the peer has none
                words = (f"--{name.replace('_', '-')}={value}" for name, value in flags.items())
                command("pretrain", *words, "--eval-every=0")
            seconds = time.monotonic() - started
            side, loss = "Trainer" if is_peer else "unicoder", held_out_loss(flags, is_peer)
        print(f"{side} {own}: {seconds:.0f} s, held-out loss {loss:.3f}", flush=True)


if __name__ == "__main__":
    main()
