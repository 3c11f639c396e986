"""Fine-tuning beside transformers' Trainer: the same XLM-R, pairs, batches and recipe.

`speed` times whole optimiser steps, in turns. `accuracy` trains the Trainer to the end, chooses its
epoch on the same dev data, and tests it on the same examples as `unicoder finetune` would.
Every other flag is one of `unicoder finetune xnli`'s.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch
from torch import Tensor

from benchmarks.experiment import settings_in
from unicoder.trainer.base.console import say, table
from unicoder.trainer.finetune.experiment import PlannedModel, planned_models, protocol_of
from unicoder.trainer.finetune.protocol import Protocol
from unicoder.trainer.formats.items import Item
from unicoder.trainer.model_files.saved_model import SavedModel
from unicoder.trainer.runtime import hardware
from unicoder.trainer.runtime.session import open_session
from unicoder.trainer.runtime.stopping import Signals
from unicoder.trainer.settings.deepspeed_file import AdamSettings, DeepSpeedFile
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.settings.loading import load_settings

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
PEERS = {"Trainer": "random", "Trainer, grouped by length": "group_by_length"}
SIMILAR = 0.72  # a part's shortest pair, as a share of its longest
STRIDE = 19  # through runs of 50 batches that go from long to short: any few steps then span them


def planned(settings: FinetuneSettings) -> tuple[Protocol, PlannedModel]:
    source = SavedModel(settings.model)
    protocol = protocol_of("xnli", settings, source, say)
    return protocol, planned_models(protocol, source, DeepSpeedFile())[0]


def ours(settings: FinetuneSettings, after_step: Callable[[], None]) -> None:
    _, model = planned(settings)
    with ExitStack() as stack:
        session = stack.enter_context(open_session(settings, DeepSpeedFile(), Signals()))
        loop = session.set_up(model.job, stack)
        for step, load in enumerate(loop.loads, 1):
            loop.step(step, load)
            after_step()


def loss_in_parts(model: Any, batch: dict[str, Tensor], **_: Any) -> Tensor:
    """The padded batch's loss, from parts of similar length. On a CPU it takes half the time."""
    lengths, order = batch["attention_mask"].sum(1).sort(descending=True)
    embedded = model.get_input_embeddings()(batch["input_ids"])  # once: its gradient is dense
    losses, start = [], 0
    while start < len(order):
        longest = int(lengths[start])
        rows = order[start : (start := int((lengths > SIMILAR * longest).sum()))]
        output = model(
            inputs_embeds=embedded[rows, :longest],
            attention_mask=batch["attention_mask"][rows, :longest],
            labels=batch["labels"][rows],
        )
        losses.append(output.loss * len(rows) / len(order))
    return torch.stack(losses).sum()


def theirs(
    settings: FinetuneSettings,
    after_step: Callable[[], None],
    sampling: str = "random",
    in_parts: bool = False,
) -> dict[str, float]:
    import transformers

    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):  # ours, which it would take for a launcher's
        os.environ.pop(name, None)
    protocol, plan = planned(settings)
    labels, adam = protocol.task.labels, AdamSettings.model_construct()
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings.model)

    def encoded(*sets: list[Item], length: int = 512) -> list[Any]:
        return [
            {
                **tokenizer(*item[:2], truncation=True, max_length=length),
                "label": labels.index(item.label),
            }
            for items in sets
            for item in items
        ]

    def scored(*sets: list[Item]) -> list[Any]:
        return sorted(encoded(*sets), key=lambda example: len(example["input_ids"]))

    class Peer(transformers.Trainer):
        def compute_loss(self, model: Any, *batch: Any, **options: Any) -> Any:
            whole = not (in_parts and model.training)
            return (super().compute_loss if whole else loss_in_parts)(model, *batch, **options)

        def _get_train_sampler(self, *dataset: Any) -> Any:
            sampler = super()._get_train_sampler(*dataset)
            if sampling == "random":
                return sampler
            batches = torch.tensor(list(sampler)).split(settings.batch_size)
            return torch.cat(
                [batches[n * STRIDE % len(batches)] for n in range(len(batches))]
            ).tolist()

    class Turns(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            after_step()

    transformers.set_seed(settings.seed)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        settings.model,
        num_labels=len(labels),
        hidden_dropout_prob=settings.dropout,
        attention_probs_dropout_prob=settings.dropout,
    )
    model.get_input_embeddings().requires_grad_(not settings.freeze_embeddings)
    recipe = transformers.TrainingArguments(
        str(settings.out), per_device_train_batch_size=settings.batch_size,
        num_train_epochs=settings.epochs, learning_rate=settings.lr,
        warmup_steps=0.1 if settings.warmup is None else settings.warmup,
        optim="adamw_torch_fused", adam_beta2=adam.betas[1], max_grad_norm=5, seed=settings.seed,
        bf16=(settings.precision or hardware.native_precisions(DEVICE)[0]) == "bf16",
        use_cpu=DEVICE.type == "cpu", train_sampling_strategy=sampling, eval_strategy="epoch",
        save_strategy="best", save_only_model=True, load_best_model_at_end=True,
        metric_for_best_model="accuracy", logging_steps=settings.log_every, report_to=[],
        disable_tqdm=True,
    )  # fmt: skip
    trainer = Peer(
        model, recipe, processing_class=tokenizer, callbacks=[Turns()],
        train_dataset=encoded(*plan.job.train.values(), length=settings.max_length),
        eval_dataset=scored(*plan.job.dev.values()),
        compute_metrics=lambda p: {"accuracy": 100 * fmean(p.predictions.argmax(1) == p.label_ids)},
    )  # fmt: skip
    trainer.train()
    found = {}
    for trial in plan.trials:
        metrics = trainer.predict(scored(protocol.test(trial.tested_on))).metrics
        found[trial.column] = metrics["test_accuracy"]
        say(f"{trial.column}: {found[trial.column]:.1f}")
    return found | {"average": fmean(found[language] for language in protocol.averaged)}


def _serve(pipe: Connection, peer: str | None, settings: FinetuneSettings, steps: int) -> None:
    done, started = 0, time.perf_counter()

    def after_step() -> None:
        nonlocal done, started
        if (done := done + 1) % steps == 0:
            if DEVICE.type == "cuda":
                torch.cuda.synchronize()
            pipe.send(steps * settings.batch_size / (time.perf_counter() - started))
            pipe.recv()
            started = time.perf_counter()

    theirs(settings, after_step, PEERS[peer]) if peer else ours(settings, after_step)


@contextmanager
def contender(
    peer: str | None, settings: FinetuneSettings, steps: int
) -> Iterator[Callable[[], float]]:
    """Each call is a round, and gives its pairs a second."""
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()

    def turn() -> float:
        near.send(True)
        say(f"{peer or 'unicoder'}: {(pairs := near.recv()):.1f} pairs/s")
        return float(pairs)

    with tempfile.TemporaryDirectory() as out:
        own = settings.model_copy(update={"out": Path(out), "hang_timeout": 10**5})
        (process := context.Process(target=_serve, args=(far, peer, own, steps))).start()
        far.close()
        try:
            near.recv()  # a round to warm up
            yield turn
        finally:
            process.kill()
            process.join()


def speed(settings: FinetuneSettings, rounds: int, steps: int) -> str:
    rows = []
    with contender(None, settings, steps) as our_turn:
        for peer in PEERS:
            with contender(peer, settings, steps) as their_turn:
                turns = [(our_turn(), their_turn()) for _ in range(rounds)]
            us, them = map(median, zip(*turns, strict=True))
            rows.append([peer, f"{us:.1f}", f"{them:.1f}", f"{us / them:.2f}"])
    return table(["pairs/s against", "ours", "theirs", "ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("measure", choices=["speed", "accuracy"])
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side")
    parser.add_argument("--round-steps", type=int, default=50 if DEVICE.type == "cuda" else 5)
    arguments, flags = parser.parse_known_args()
    settings, _ = load_settings(FinetuneSettings, settings_in(["finetune", "xnli", *flags]))
    if arguments.measure == "speed":
        print(speed(settings, arguments.rounds, arguments.round_steps))
    else:
        print(json.dumps(theirs(settings, lambda: None, in_parts=DEVICE.type == "cpu")))


if __name__ == "__main__":
    main()
