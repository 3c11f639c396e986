"""Fits ZeRO 1 and 2 to a CPU, where copies take a sixth of a small step, and nothing overlaps."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

PIECE = 1024  # values whose squares are summed in fp32; those sums are then added in fp64


def streamline(zero: Any, alone: bool) -> None:
    """Changes DeepSpeed's optimiser in place. `alone` says that there is one data-parallel rank."""
    norm, joined = zero.get_grad_norm_direct, zero._get_preflattened_grad_partition
    # Kept, as glibc seldom finds room for so large a block again, and faults in a new one.
    flats = [torch.empty_like(master) for master in zero.single_partition_of_fp32_groups]

    def norm_by_pieces(gradients: list[Tensor], *others: Any, **options: Any) -> Any:
        real = (each for each in gradients if not getattr(each, "_zero_padding", False))
        return norm([norms_of_pieces(each) for each in real], *others, **options)

    def joined_in_fp32(group: int) -> Any:
        if (flat := joined(group)) is not None:
            return flat
        parts = [part.flatten() for part in zero.averaged_gradients[group]]  # with any padding
        torch._foreach_copy_(flats[group].split([*map(len, parts)]), parts)
        return flats[group]

    zero.get_grad_norm_direct = norm_by_pieces  # DeepSpeed's copies every gradient to fp64
    zero._get_preflattened_grad_partition = joined_in_fp32  # it would join them, and then convert
    if alone and not zero.partition_gradients:  # it would copy them to average over one rank
        zero.reduce_ready_partitions_and_remove_grads = lambda parameter, group: None
    elif zero.overlap_comm:
        _reduce_in_a_thread(zero)


def _reduce_in_a_thread(zero: Any) -> None:
    """DeepSpeed's `overlap_comm` needs a CUDA stream. On a CPU, a thread takes its place."""
    reduce = zero.reduce_ready_partitions_and_remove_grads
    finish = zero.independent_gradient_partition_epilogue
    thread, pending = ThreadPoolExecutor(1), list[Future[None]]()

    def submit(parameter: Tensor, group: int) -> None:
        if zero.partition_gradients or zero.is_gradient_accumulation_boundary():
            pending.append(thread.submit(reduce, parameter, group))

    def wait_and_finish() -> None:
        while pending:
            pending.pop(0).result()
        finish()

    zero.reduce_ready_partitions_and_remove_grads = submit
    zero.independent_gradient_partition_epilogue = wait_and_finish


def norms_of_pieces(gradient: Tensor) -> Tensor:
    """Returns a far shorter vector that has the same norm."""
    flat = gradient.flatten()
    whole = len(flat) // PIECE * PIECE
    norms = torch.linalg.vector_norm(flat[:whole].view(-1, PIECE), dim=1, dtype=torch.float32)
    return torch.cat([norms, flat[whole:].float()])
