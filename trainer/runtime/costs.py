"""Estimates a step's memory and time by arithmetic. docs/performance.md has the figures."""

from typing import NamedTuple

from unicoder.model.config import ModelConfig
from unicoder.model.ops.output_loss import GPU_CHUNK_ROWS
from unicoder.trainer.runtime.hardware import GPU_PEAKS

GPU_MEMORY = {"A100": 80e9, "H100": 80e9, "H200": 141e9}  # bytes
BYTES_A_SEQUENCE = 4000  # of a packed batch on the host, for the shortest objective's
UTILISATION = 0.46  # of the data sheet's peak, as measured for `paper` on one H200
LAUNCH_SECONDS = 0.015 / 12  # for each block of each micro-batch, however little it holds
BACKWARD_SHARE = 0.43  # of a micro-batch's time, in which gradients are being sent
NODE_GPUS, WITHIN_NODE, BETWEEN_NODES = 8, 300e9, 25e9  # bytes a second


class Step(NamedTuple):
    """The work of one step, over all ranks."""

    tokens: float
    flops: float


def parameters_of(model: ModelConfig) -> int:
    """Counts the parameters in the model's matrices, which are nearly all that it has."""
    return model.block_parameters + model.vocab_size * model.hidden


def state_bytes(model: ModelConfig, stage: int, data_ranks: int, tensor_ranks: int) -> float:
    """Returns the bytes of a rank's weights, gradients and Adam state."""
    # Each stage of ZeRO shares this many of a parameter's 16 bytes among the ranks.
    shared = {0: 0, 1: 12, 2: 14, 3: 16}[stage]
    return parameters_of(model) / tensor_ranks * (16 - shared + shared / data_ranks)


def activation_bytes(model: ModelConfig, tokens: float, width: int, recompute: bool) -> float:
    """Returns the bytes of a micro-batch's activations and logits, at `width` bytes a value."""
    # A block keeps 16 values for each token and hidden unit, or 2 if it is recomputed.
    values = 16 + 2 * model.layers if recompute else 16 * model.layers
    return width * (tokens * values * model.hidden + min(tokens, GPU_CHUNK_ROWS) * model.vocab_size)


def gpu_seconds(
    model: ModelConfig, flops: float, gpus: int, kind: str, stage: int, micro_batches: int
) -> float:
    """Estimates a step's seconds: its computation, and the sending that this does not hide."""
    launching = LAUNCH_SECONDS * model.layers * micro_batches
    computing = max(flops / gpus / (UTILISATION * GPU_PEAKS[kind]), launching)
    # Averaging a gradient takes 4 bytes, and gathering a weight 2.
    sent = {2: 4 * micro_batches + 2, 3: 8 * micro_batches}.get(stage, 6) * parameters_of(model)
    speed = WITHIN_NODE if gpus <= NODE_GPUS else BETWEEN_NODES
    # The blocks' gradients travel during a backward pass. The token table's is ready only after it.
    hidden = min(4 * model.block_parameters / speed, BACKWARD_SHARE * computing / micro_batches)
    passes = {1: 1, 2: micro_batches}.get(stage, 0)
    return computing + (gpus > 1) * (sent / speed - passes * hidden)
