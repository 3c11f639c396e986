"""Muon (Jordan and others, 2024) for the blocks' matrices, with the same result on any layout.

Muon steps along the orthogonalised momentum, which takes a whole matrix. ZeRO hands its optimiser
flat partitions instead, and tensor parallelism slices. So the momentum stays partitioned, where
Adam would keep its mean, and each matrix has an owner: a rank that holds its largest piece. The
other pieces travel to the owner and back, and it orthogonalises its matrices of one shape together.
DeepSpeed's own Muon would treat the slices as separate matrices.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from unicoder.model.parallel import Split, split_of
from unicoder.model.unicoder import Unicoder
from unicoder.trainer.base.workers import in_chunks
from unicoder.trainer.runtime.cluster import Cluster

MOMENTUM, ITERATIONS, COEFFICIENTS = 0.95, 5, (3.4445, -4.7750, 2.0315)
ADAM_RMS = 0.2  # of Adam's update (Liu and others, 2025). Matching it lets one rate serve both.
LARGEST_BATCH = 1 << 26  # values that are orthogonalised together, which bounds the memory


def is_for_muon(name: str) -> bool:
    return name.startswith("encoder.blocks.") and name.endswith(".weight")


def orthogonalised(matrices: Tensor) -> Tensor:
    """Brings the singular values of each [count, m, n] near to 1, by Newton-Schulz iteration."""
    a, b, c = COEFFICIENTS
    x: Tensor = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    is_tall = x.shape[1] > x.shape[2]
    for _ in range(ITERATIONS):
        gram = x.mT.bmm(x) if is_tall else x.bmm(x.mT)
        factor = gram.baddbmm(gram, gram, beta=b, alpha=c)
        x = x.baddbmm(x, factor, beta=a) if is_tall else x.baddbmm(factor, x, beta=a)
    return x


class Matrix(NamedTuple):
    """Where the ranks hold the values of a parameter, or of its tensor-parallel slice."""

    split: Split
    is_qkv: bool  # queries, keys and values are three matrices
    first_held: int  # where this rank's piece begins in the optimiser's tensor
    sizes: dict[int, int]  # of the pieces, by the data-parallel ranks that hold any, in order
    owner: int


class Muon:
    """Steps the groups of an Adam optimiser that are marked `muon`, and hides them from Adam."""

    def __init__(
        self, adam: torch.optim.Optimizer, model: Unicoder, zero: Any, stage: int, cluster: Cluster
    ) -> None:
        self._cluster, self._heads = cluster, model.config.heads
        self._rank = cluster.data_rank if stage else 0  # under ZeRO 0, each rank holds everything
        is_bf16 = next(model.parameters()).dtype == torch.bfloat16
        self._dtype = torch.bfloat16 if is_bf16 else torch.float32
        self._matrices = defaultdict[Tensor, list[Matrix]](list)
        pieces = list(_pieces(model, zero, stage, cluster.data_rank))
        by_rank = [[size for *_, size in pieces]]
        if stage:
            by_rank = cluster.gather(by_rank[0])[cluster.tensor.rank :: cluster.tensor.size]
        for number, (name, parameter, held, first_held, _) in enumerate(pieces):
            sizes = {rank: own[number] for rank, own in enumerate(by_rank) if own[number]}
            most = max(sizes.values())
            holders = [rank for rank, size in sizes.items() if size == most]
            owner = holders[number % len(holders)]
            matrix = Matrix(split_of(parameter), "qkv" in name, first_held, sizes, owner)
            self._matrices[held].append(matrix)
        self._hidden: dict[Tensor, Tensor] = {}
        adam.register_step_pre_hook(lambda *_: self._step(adam))
        adam.register_step_post_hook(lambda *_: self._restore_gradients())

    @torch.no_grad()
    def _step(self, adam: torch.optim.Optimizer) -> None:
        for group in (group for group in adam.param_groups if group["muon"]):
            if not (weights := [held for held in group["params"] if held.grad is not None]):
                continue
            gradients = [held.grad for held in weights]
            momenta = [adam.state[held]["exp_avg"] for held in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
            torch._foreach_lerp_(gradients, momenta, MOMENTUM)  # which gives Nesterov's
            updates = [each.to(self._cluster.device, self._dtype) for each in gradients]
            self._orthogonalise_in_place(weights, updates)
            updates = [each.to(weights[0].device) for each in updates]  # which may be offloaded
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(weights, updates, alpha=-group["lr"])
            for held in weights:
                self._hidden[held], held.grad = held.grad, None

    def _restore_gradients(self) -> None:
        while self._hidden:
            held, gradient = self._hidden.popitem()
            held.grad = gradient

    def _orthogonalise_in_place(self, weights: list[Tensor], updates: list[Tensor]) -> None:
        """Turns this rank's pieces of the momentum into its pieces of the update."""
        sent, received = defaultdict[int, list[Tensor]](list), defaultdict[int, list[Tensor]](list)
        by_shape = defaultdict[tuple[Split, bool], list[list[Tensor]]](list)
        is_shared = False
        for held, update in zip(weights, updates, strict=True):
            flat = update.view(-1)
            for matrix in self._matrices[held]:
                is_shared |= len(matrix.sizes) > 1
                if self._rank not in matrix.sizes:
                    continue
                own = flat.narrow(0, matrix.first_held, matrix.sizes[self._rank])
                if matrix.owner != self._rank:
                    sent[matrix.owner].append(own)
                    continue
                others = {r: flat.new_empty(n) for r, n in matrix.sizes.items() if r != self._rank}
                for rank, piece in others.items():
                    received[rank].append(piece)
                pieces = [others.get(rank, own) for rank in matrix.sizes]
                by_shape[matrix.split, matrix.is_qkv].append(pieces)
        if is_shared:
            self._exchange(sent, received)
        for (split, is_qkv), matrices in by_shape.items():
            for batch in in_chunks(
                matrices, max(1, LARGEST_BATCH // torch.Size(split.shape).numel())
            ):
                pieces = list(chain(*batch))
                _copy_into(pieces, self._updates(torch.cat(pieces), len(batch), split, is_qkv))
        if is_shared:
            self._exchange(received, sent)

    def _exchange(self, sent: dict[int, list[Tensor]], received: dict[int, list[Tensor]]) -> None:
        """Sends pieces to other ranks, and overwrites those that are `received` from them."""
        ranks = range(self._cluster.data_ranks)
        nothing = torch.empty(0, dtype=self._dtype, device=self._cluster.device)
        outgoing = torch.cat([nothing, *(piece for rank in ranks for piece in sent[rank])])
        coming, going = ([sum(map(len, each[rank])) for rank in ranks] for each in (received, sent))
        incoming = nothing.new_empty(sum(coming))
        dist.all_to_all_single(incoming, outgoing, coming, going, self._cluster.data_group)
        _copy_into([piece for rank in ranks for piece in received[rank]], incoming)

    def _updates(self, flat: Tensor, count: int, split: Split, is_qkv: bool) -> Tensor:
        """Orthogonalises `count` matrices, of which `flat` holds this rank's slices."""
        dim = None if split.dim is None else split.dim + 1
        stack = replace(split, shape=(count, *split.shape), dim=dim)
        whole = stack.whole(flat.view(stack.part_shape))
        if is_qkv:  # whose rows run head by head
            whole = whole.unflatten(1, (self._heads, 3, -1)).transpose(1, 2)
        matrices = whole.reshape(count * (3 if is_qkv else 1), -1, split.shape[1])
        whole = (
            orthogonalised(matrices)
            .mul_(ADAM_RMS * max(matrices.shape[1:]) ** 0.5)
            .view(whole.shape)
        )
        whole = whole.transpose(1, 2).reshape(stack.shape) if is_qkv else whole
        return stack.part(whole).flatten()


def _copy_into(pieces: Sequence[Tensor], flat: Tensor) -> None:
    if pieces:
        torch._foreach_copy_(list(pieces), flat.split([*map(len, pieces)]))


def _pieces(
    model: nn.Module, zero: Any, stage: int, data_rank: int
) -> Iterator[tuple[str, nn.Parameter, Tensor, int, int]]:
    """Yields each matrix with the optimiser's tensor that holds this rank's piece of it.

    The piece's start in that tensor follows, and then its size, which may be 0.
    """
    for name, parameter in model.named_parameters():
        if not (parameter.requires_grad and is_for_muon(name)):
            continue
        size = split_of(parameter).part_shape.numel()
        if stage == 0:
            yield name, parameter, parameter, 0, size
        elif stage == 3:
            group, first_held, share = zero.grad_position[zero.get_param_id(parameter)]
            own = len(range(size)[data_rank * share :][:share])
            yield name, parameter, zero.fp32_partitioned_groups_flat[group], first_held, own
        else:
            group = next(
                at for at, all_ in enumerate(zero.bit16_groups) if any(p is parameter for p in all_)
            )
            place = 0, 0
            if mapping := vars(parameter)["_hp_mapping"]:
                place = mapping.hp_fragment_address.start, mapping.hp_fragment_address.numel
            yield name, parameter, zero.single_partition_of_fp32_groups[group], *place
