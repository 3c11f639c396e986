"""Muon (Jordan and others, 2024) for the blocks' matrices, with the same result on any layout.

Muon steps along the orthogonalised momentum, which takes a whole matrix. ZeRO hands its optimiser
flat partitions instead, and tensor parallelism slices. So the momentum stays partitioned, where
Adam would keep its mean, and each matrix's update is gathered, orthogonalised and cut up again.
DeepSpeed's own Muon would treat the slices as separate matrices.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from unicoder.model.parallel import split_of
from unicoder.model.unicoder import Unicoder
from unicoder.trainer.runtime.cluster import Cluster

MOMENTUM, ITERATIONS, COEFFICIENTS = 0.95, 5, (3.4445, -4.7750, 2.0315)
ADAM_RMS = 0.2  # of Adam's update (Liu and others, 2025). Matching it lets one rate serve both.


def is_for_muon(name: str) -> bool:
    return name.startswith("encoder.blocks.") and name.endswith(".weight")


def orthogonalised(matrices: Tensor) -> Tensor:
    """Brings the singular values of each [..., m, n] near to 1, by Newton-Schulz iteration."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalised(matrices.mT).mT
    a, b, c = COEFFICIENTS
    x: Tensor = matrices / matrices.norm(dim=(-2, -1), keepdim=True).clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


class Piece(NamedTuple):
    """The values of a parameter that one of the optimiser's tensors holds on this rank."""

    name: str
    parameter: nn.Parameter
    first: int  # among this rank's slice of the parameter, flattened
    first_held: int  # in the optimiser's tensor
    size: int  # which is 0 if other ranks hold it all


class Muon:
    """Steps the groups of an Adam optimiser that are marked `muon`, and hides them from Adam."""

    def __init__(
        self,
        adam: torch.optim.Optimizer,
        model: Unicoder,
        zero: Any,
        stage: int,
        cluster: Cluster,
    ) -> None:
        self._stage, self._cluster, self._heads = stage, cluster, model.config.heads
        self._pieces = defaultdict[Tensor, list[Piece]](list)
        for held, piece in _pieces(model, zero, stage, cluster.data_rank):
            self._pieces[held].append(piece)
        self._hidden: dict[Tensor, Tensor] = {}
        adam.register_step_pre_hook(lambda *_: self._step(adam))
        adam.register_step_post_hook(lambda *_: self._restore_gradients())

    @torch.no_grad()
    def _step(self, adam: torch.optim.Optimizer) -> None:
        for group in (group for group in adam.param_groups if group["muon"]):
            for held in (held for held in group["params"] if held.grad is not None):
                self._hidden[held], held.grad = held.grad, None
                gradient, momentum = self._hidden[held].flatten(), adam.state[held]["exp_avg"]
                momentum = momentum.view(-1).lerp_(gradient, 1 - MOMENTUM)
                held.mul_(1 - group["lr"] * group["weight_decay"])
                for piece in self._pieces[held]:
                    own = slice(piece.first_held, piece.first_held + piece.size)
                    update = self._update(piece, gradient[own].lerp(momentum[own], MOMENTUM))
                    held.view(-1)[own].sub_(update.to(held), alpha=group["lr"])

    def _restore_gradients(self) -> None:
        while self._hidden:
            held, gradient = self._hidden.popitem()
            held.grad = gradient

    def _update(self, piece: Piece, nesterov: Tensor) -> Tensor:
        """Turns this rank's piece of Nesterov's momentum into its piece of the update."""
        split, cluster = split_of(piece.parameter), self._cluster
        part = torch.zeros(_slice_shape(piece.parameter), device=cluster.device)
        own = slice(piece.first, piece.first + piece.size)
        part.view(-1)[own] = nesterov
        if cluster.data_ranks > 1 and self._stage:
            dist.all_reduce(part, group=cluster.data_group)
        if not piece.size:
            return nesterov
        whole = split.whole(part)
        whole = whole.bfloat16() if piece.parameter.dtype == torch.bfloat16 else whole
        if "qkv" in piece.name:  # queries, keys and values are three matrices
            three = whole.unflatten(0, (self._heads, 3, -1)).transpose(0, 1).flatten(1, 2)
            whole = _scaled(three).unflatten(1, (self._heads, -1)).transpose(0, 1).flatten(0, 2)
        else:
            whole = _scaled(whole)
        return split.part(whole).flatten()[own]


def _scaled(matrices: Tensor) -> Tensor:
    return orthogonalised(matrices) * float(ADAM_RMS * max(matrices.shape[-2:]) ** 0.5)


def _slice_shape(parameter: nn.Parameter) -> torch.Size:
    split = split_of(parameter)
    return split.part(torch.empty(split.shape, device="meta")).shape


def _pieces(
    model: nn.Module, zero: Any, stage: int, data_rank: int
) -> Iterator[tuple[Tensor, Piece]]:
    """Finds which of the optimiser's tensors holds this rank's piece of each matrix, and where."""
    for name, parameter in model.named_parameters():
        if not (parameter.requires_grad and is_for_muon(name)):
            continue
        size = _slice_shape(parameter).numel()
        if stage == 0:
            yield parameter, Piece(name, parameter, 0, 0, size)
        elif stage == 3:
            group, first_held, share = zero.grad_position[zero.get_param_id(parameter)]
            first = min(size, data_rank * share)
            piece = Piece(name, parameter, first, first_held, min(share, size - first))
            yield zero.fp32_partitioned_groups_flat[group], piece
        else:
            group = next(
                at for at, all_ in enumerate(zero.bit16_groups) if any(p is parameter for p in all_)
            )
            place = 0, 0, 0
            if mapping := vars(parameter)["_hp_mapping"]:
                own, held = mapping.lp_fragment_address, mapping.hp_fragment_address
                place = own.start, held.start, own.numel
            yield zero.single_partition_of_fp32_groups[group], Piece(name, parameter, *place)
