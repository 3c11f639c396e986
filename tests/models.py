"""Small models and batches, built without any data."""

from dataclasses import replace

import numpy as np
import torch

from unicoder.model.config import ModelConfig
from unicoder.model.ops import PLAIN
from unicoder.model.unicoder import Unicoder
from unicoder.trainer.data.example import Example, Segment

VOCABULARY = 101


def small_model(
    architecture="megatron",
    kernels=PLAIN,
    dropout=0.0,
    vocabulary=VOCABULARY,
    config=None,
    **options,
):
    """Every parameter is random, biases and gains too, so that none can be misplaced unseen."""
    more = {"dropout": dropout, "window": 5, **(config or {})}
    config = ModelConfig(vocabulary, ("aa", "bb", "cc"), architecture, 2, 32, 4, **more)
    model, generator = Unicoder(config, kernels, **options), torch.Generator().manual_seed(0)
    model.load_state_dict(
        {
            name: w + 0.1 * torch.randn(w.shape, generator=generator)
            for name, w in model.initial_weights(0)
        }
    )
    return model


def random_segment(length, language=0, seed=0):
    return Segment(
        np.random.default_rng([seed, length]).integers(5, VOCABULARY, length, np.int32), language
    )


def masked(length, targets, seed=0):
    segment = random_segment(length, 1, seed)
    return Example(
        (segment,), np.arange(targets, dtype=np.int32), segment.tokens[::-1][:targets].copy()
    )


def recovery(n, m, seed=0):
    x, y = random_segment(n, 0, seed), random_segment(m, 2, seed)
    return Example((x,), np.arange(n, dtype=np.int32), x.tokens, recover_from=y, objective="wr")


def pair(label, seed=0):
    sides = random_segment(5, 0, seed), random_segment(4, 1, seed)
    return Example(sides, label=label, objective="pc")


def in_set(pairs, number=0):
    return [replace(pair, separate=True, set_number=number) for pair in pairs]


def mixed_examples(seed=0):
    return [masked(33, 5, seed), pair(True, seed), masked(1, 1, seed), masked(33, 4, seed + 1),
            pair(False, seed + 1), recovery(7, 3, seed), recovery(2, 9, seed)]  # fmt: skip


def gradients(model, batches, weights):
    model.zero_grad()
    for batch in batches:
        model(batch, weights)[0].backward()
    return {name: parameter.grad.clone() for name, parameter in model.named_parameters()}
