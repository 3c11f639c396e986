"""The tied output projection and cross-entropy in one, which never holds the full logits.

Each chunk of rows is projected, scored, and turned in place into its gradient, which is at once
multiplied back. So the backward pass only scales what the forward pass found, and no matmul is
computed twice. Under tensor parallelism a rank holds a share of the vocabulary, and the ranks
exchange three numbers a row.
"""

from typing import Any

import torch
from torch import Tensor

from unicoder.model.ops import Kernels
from unicoder.model.parallel import TensorParallel

# A CPU wants its chunk in cache; a GPU wants matmuls large enough to fill it.
CPU_CHUNK_ROWS, GPU_CHUNK_ROWS = 256, 8192
# cuBLAS takes its fast kernels only for aligned rows, whatever the vocabulary's size.
ROW_ALIGNMENT = 8
# Weights are rescaled to this sum, which keeps fp16 from both underflow and overflow: the loss
# scale only arrives in the backward pass.
WEIGHT_SUM = 256


def output_loss(
    states: Tensor,
    table: Tensor,
    bias: Tensor,
    labels: Tensor,
    weights: Tensor,
    kernels: Kernels,
    parallel: TensorParallel,
) -> tuple[Tensor, Tensor]:
    """Returns Σ weight × cross-entropy, and [N, 2]: each row's loss and whether it was right.

    `states` is [N, h] and `weights` [N]. `table` [V, h] and `bias` [V] are this rank's share of the
    vocabulary, and `labels` [N] count from that share's first row.
    """
    result: tuple[Tensor, Tensor] = _OutputLoss.apply(
        parallel.fan_out(states), table, bias, labels, weights, kernels, parallel,
        torch.is_grad_enabled(),
    )  # fmt: skip
    return result


def _score(
    logits: Tensor, labels: Tensor, kernels: Kernels, parallel: TensorParallel
) -> tuple[Tensor, Tensor]:
    """Returns each row's log-sum-exp over the whole vocabulary, and its loss and hit [rows, 2]."""
    columns = labels.clamp(0, logits.shape[1] - 1)
    picked = logits.gather(1, columns[:, None]).T.float() * (columns == labels)  # [1, rows]
    own = torch.cat([kernels.logit_statistics(logits), picked])
    shares = parallel.stack(own)  # [ranks, 3, rows]
    log_total, best, picked = shares[:, 0].logsumexp(0), shares[:, 1].amax(0), shares[:, 2].sum(0)
    return log_total, torch.stack([log_total - picked, picked >= best], dim=1)


class _OutputLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        table: Tensor,
        bias: Tensor,
        labels: Tensor,
        weights: Tensor,
        kernels: Kernels,
        parallel: TensorParallel,
        training: bool,
    ) -> tuple[Tensor, Tensor]:
        (count, hidden), vocabulary = states.shape, len(table)
        most = GPU_CHUNK_ROWS if states.is_cuda else max(CPU_CHUNK_ROWS, hidden)
        chunks = max(1, -(-count // most))
        stride = -(-vocabulary // ROW_ALIGNMENT) * ROW_ALIGNMENT
        buffer = states.new_empty(-(-count // chunks), stride)[:, :vocabulary]
        scores = weights.new_empty(count, 2)
        unit = weights.sum().clamp(min=1e-30) / WEIGHT_SUM
        rescaled = (weights / unit).to(states.dtype)
        if training:
            d_states = torch.empty_like(states)
            d_table = torch.empty_like(table) if ctx.needs_input_grad[1] else None
            d_bias = torch.empty_like(bias)

        for chunk in range(chunks):
            rows = slice(count * chunk // chunks, count * (chunk + 1) // chunks)
            logits = kernels.matmul(states[rows], table.T, bias, out=buffer[: len(states[rows])])
            log_total, scores[rows] = _score(logits, labels[rows], kernels, parallel)
            if training:
                kernels.softmax_(logits, log_total, labels[rows])
                kernels.matmul(logits, table, out=d_states[rows])
                keep = min(chunk, 1)  # the first chunk overwrites, so nothing needs zeroing
                if d_table is not None:
                    kernels.add_product_(d_table, logits, states[rows] * rescaled[rows, None], keep)
                d_bias[None].addmm_(rescaled[None, rows], logits, beta=keep)

        if training:
            ctx.save_for_backward(d_states, d_table, d_bias, weights, unit)
        ctx.mark_non_differentiable(scores)
        return (scores[:, 0] * weights).sum(), scores

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        d_states, d_table, d_bias, weights, unit = ctx.saved_tensors
        d_states = (d_states * (grad * weights)[:, None]).to(d_states.dtype)
        if d_table is not None:  # a copy so large costs a CPU 3% of the step, in page faults
            is_needed_again = torch._C._autograd._get_current_graph_task_keep_graph()
            d_table = (d_table.clone() if is_needed_again else d_table).mul_(grad * unit)
        return d_states, d_table, d_bias * (grad * unit), *[None] * 5
