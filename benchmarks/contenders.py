"""The two sides of the speed benchmark. Each yields (real tokens, positions, FLOPs) a step.

The first thing that each yields is zeros, when it is ready.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unicoder.model.config import ModelConfig
from unicoder.trainer.base.workers import prefetch
from unicoder.trainer.data.dataset import Dataset
from unicoder.trainer.data.example import Example
from unicoder.trainer.data.packing import pack, to_device
from unicoder.trainer.data.plan import ExampleStreams, Plan
from unicoder.trainer.objectives import objectives_named
from unicoder.trainer.runtime.hardware import DTYPES
from unicoder.trainer.runtime.stopping import Signals
from unicoder.trainer.settings.deepspeed_file import DeepSpeedFile
from unicoder.trainer.settings.phases import phases, value_at
from unicoder.trainer.settings.pretrain import PretrainSettings

Steps = Iterator[tuple[int, int, int]]
GROUPED_STEPS = 50  # as transformers' LengthGroupedSampler sorts at once
IGNORED = -100


def ours(settings: PretrainSettings, deepspeed_config: Path | None) -> Steps:
    """The trainer itself: its loader, DeepSpeed, and the loop's own step."""
    from unicoder.trainer.pretrain.job import PretrainJob
    from unicoder.trainer.runtime.session import open_session

    file = DeepSpeedFile.read(deepspeed_config) if deepspeed_config else DeepSpeedFile()
    with ExitStack() as stack:
        session = stack.enter_context(open_session(settings, file, Signals()))
        loop = session.set_up(PretrainJob(settings, print), stack)
        rows: list[int] = []
        loop.run.engine.model.encoder.register_forward_pre_hook(lambda _, x: rows.append(len(x[0])))
        yield 0, 0, 0
        for step, load in enumerate(loop.loads, 1):
            rows.clear()
            loop.step(step, load)
            tokens, attended, words = load.cost.tolist()
            yield tokens, sum(rows), loop.run.model.flops(tokens, attended, words)


@dataclass(frozen=True)
class Peer:
    """transformers' model on the same examples, with fused AdamW and autocast in half precision."""

    compiled: bool
    grouped: bool  # by length, to spare it padding
    keeps_memory: bool = False  # our allocator settings, which make it faster and larger

    def __str__(self) -> str:
        options = {
            "compiled": self.compiled,
            "grouped by length": self.grouped,
            "our allocator": self.keeps_memory,
        }
        return ", ".join(["transformers", *(name for name, chosen in options.items() if chosen)])

    def __call__(self, settings: PretrainSettings, device: torch.device) -> Steps:
        dataset = Dataset(settings.data)
        examples = streams_of(settings, dataset)
        plan, size = Plan(examples, settings.batch_size), settings.batch_size
        micro_batches = size // (settings.micro_batch_size or size)

        def drawn(step: int) -> list[Example]:
            return [examples[pick] for pick in plan.ids(step + 1).singles]

        dealt = (
            _by_length([drawn(s) for s in range(GROUPED_STEPS)], micro_batches)
            if self.grouped
            else []
        )

        def load(step: int) -> list[dict[str, Tensor]]:
            chosen, micro = (
                dealt[step % len(dealt)] if dealt else drawn(step),
                size // micro_batches,
            )
            return [padded(chosen[at : at + micro], settings) for at in range(0, size, micro)]

        with prefetch(load, range(settings.steps), settings.loader_workers) as loads:
            model = peer_model(settings, dataset, self.compiled).to(device).train()
            optimizer = torch.optim.AdamW(
                model.parameters(), 1e-5, (0.9, 0.98), weight_decay=0, fused=True
            )
            dtype = DTYPES[settings.precision or "fp32"]

            def accumulate(batches: list[dict[str, Tensor]]) -> None:
                for batch in batches:
                    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                        loss = model(**{k: to_device(v, device) for k, v in batch.items()}).loss
                    (loss / len(batches)).backward()

            if self.compiled:
                accumulate(load(0)[:2])
                optimizer.zero_grad()
            yield 0, 0, 0
            for batches in loads:
                accumulate(batches)
                torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
                optimizer.step()
                optimizer.zero_grad()
                masks = [batch["attention_mask"] for batch in batches]
                yield sum(int(mask.sum()) for mask in masks), sum(mask.numel() for mask in masks), 0


def shape_of(settings: PretrainSettings, dataset: Dataset) -> ModelConfig:
    manifest = dataset.manifest
    return ModelConfig(
        manifest.vocab_size,
        manifest.languages,
        settings.architecture,
        settings.layers,
        settings.hidden,
        settings.heads,
    )


def streams_of(settings: PretrainSettings, dataset: Dataset) -> ExampleStreams:
    """Returns the examples of a run's first step, with its share of masked tokens."""
    objectives, languages = objectives_named(settings.objectives), dataset.manifest.languages
    streams = ExampleStreams(
        dataset, objectives, languages, settings.seed,
        rarity=settings.mask_rarity, restarts=settings.restart_positions,
    )  # fmt: skip
    return streams.at_mask_rate(value_at(1, phases(settings.mask_rate, settings.steps)))


def peer_model(settings: PretrainSettings, dataset: Dataset, compiled: bool) -> Any:
    model = (_xlm if settings.architecture == "xlm" else _modernbert)(settings, dataset)
    # The number of ModernBERT's targets changes with each batch, so only its layers are compiled.
    parts = [model] if settings.architecture == "xlm" else model.model.layers
    for part in parts if compiled else ():
        # With few shapes, it runs fastest compiled for each; pairs have too many.
        part.compile(dynamic=settings.objectives != ["mlm"])
    return model


def _modernbert(settings: PretrainSettings, dataset: Dataset) -> Any:
    """Returns ModernBERT in our shape, which computes logits only for the targets."""
    from transformers import ModernBertConfig, ModernBertForMaskedLM

    shape, specials = shape_of(settings, dataset), dataset.tokenizer.specials
    ids = {"bos": specials.start, "eos": specials.end}
    config = ModernBertConfig(**shape.family.write_config(shape, ids), sparse_prediction=True)
    config.vocab_size, config.pad_token_id = shape.vocab_size, specials.pad
    config.attention_dropout = config.embedding_dropout = config.mlp_dropout = settings.dropout
    return ModernBertForMaskedLM(config)


def _xlm(settings: PretrainSettings, dataset: Dataset) -> Any:
    from transformers import XLMConfig, XLMWithLMHeadModel

    config = XLMConfig(
        vocab_size=dataset.manifest.vocab_size,
        emb_dim=settings.hidden,
        n_layers=settings.layers,
        n_heads=settings.heads,
        n_langs=len(dataset.manifest.languages),
        dropout=settings.dropout,
        attention_dropout=settings.dropout,
        pad_index=dataset.tokenizer.specials.pad,
    )
    return XLMWithLMHeadModel(config)


def _by_length(steps: list[list[Example]], micro_batches: int) -> list[list[Example]]:
    """Micro-batches of like length. A step gets short and long ones, so that each is typical."""
    ordered = sorted((example for step in steps for example in step), key=lambda e: e.length)
    places = np.arange(len(ordered)).reshape(micro_batches, len(steps), -1)
    places[1::2] = places[1::2, ::-1]
    shuffled = np.random.default_rng(0).permutation(len(steps))
    return [[ordered[place] for place in places[:, step].ravel()] for step in shuffled]


def padded(examples: list[Example], settings: PretrainSettings) -> dict[str, Tensor]:
    batch = pack(examples)
    lengths = torch.tensor(batch.packing.lengths)
    mask = torch.arange(-(-int(lengths.max()) // 8) * 8) < lengths[:, None]  # GPUs want eights

    def spread(values: Tensor, padding: int) -> Tensor:
        return torch.full(mask.shape, padding).masked_scatter(mask, values)

    labels = torch.full_like(batch.tokens, IGNORED).index_put(
        (batch.words.rows,), batch.words.labels
    )
    inputs = {
        "input_ids": spread(batch.tokens, 1),
        "labels": spread(labels, IGNORED),
        "attention_mask": mask,
    }
    if settings.architecture == "xlm":
        places = {"position_ids": spread(batch.positions, 0), "langs": spread(batch.languages, 0)}
        return inputs | places | {"lengths": lengths}
    return inputs
