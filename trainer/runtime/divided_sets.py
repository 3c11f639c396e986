"""Contrastive sets that span ranks and micro-batches, with the gradient of one large batch.

The method is Gao and others' gradient cache (2021). The sentences are first encoded without a
gradient, and the ranks share the vectors. That gives the loss, and its gradient by each vector.
The ordinary pass then encodes them again, with the same dropout, and carries that gradient back.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.distributed as dist
from torch import Tensor

from unicoder.model.batch import Batch
from unicoder.model.heads.contrast import pool_of, score_some
from unicoder.model.unicoder import Unicoder
from unicoder.trainer.data.packing import to_device
from unicoder.trainer.data.plan import Seats
from unicoder.trainer.runtime.cluster import Cluster

ROWS_AT_ONCE = 256


class DividedSets:
    """The first pass over a step's divided sets. All ranks must make it."""

    def __init__(
        self,
        model: Unicoder,
        cluster: Cluster,
        batches: Sequence[Batch],
        seats: Seats,
        weights: Tensor,
    ) -> None:
        self._model, self._cluster, self._seats = model, cluster, seats
        self._seeds = torch.randint(2**62, (len(batches),)).tolist()
        none = torch.zeros(0, 2, dtype=torch.int64)
        texts = [batch.divided.texts if batch.divided else none for batch in batches]
        groups = torch.cat([none, *(batch.divided.groups for batch in batches if batch.divided)])
        counts = [2 * len(each) for each in texts]
        (needed,) = cluster.highest(sum(map(bool, counts)))  # ZeRO-3 needs as many on each rank
        vectors = torch.cat([self._vectors(batches[n], n, counts[n]) for n in range(needed)])
        self.totals = weights.new_zeros(len(weights), 2, dtype=torch.float64)
        gradients = self._gradients(
            self._of_all_ranks(vectors.unflatten(0, (-1, 2))),
            self._of_all_ranks(torch.cat(texts).to(cluster.device)),
            groups.to(cluster.device),
            weights,
        )
        self._by_batch = gradients.flatten(0, 1).split(counts)

    def replay(self, batch: Batch, number: int) -> Batch:
        """Readies a micro-batch for its second pass, which must follow at once."""
        torch.manual_seed(self._seeds[number])
        divided = batch.divided and replace(batch.divided, gradients=self._by_batch[number])
        return replace(batch, divided=divided)

    @torch.no_grad()
    def _vectors(self, batch: Batch, number: int, count: int) -> Tensor:
        self._cluster.watchdog.tick()
        batch = to_device(batch, self._cluster.device)
        torch.manual_seed(self._seeds[number])
        states = self._model.encode(batch, self._model.config.sentence_layer)
        return pool_of(self._model)(states, batch.packing, count)

    def _of_all_ranks(self, own: Tensor) -> Tensor:
        """Returns a row for every pair of the step, given this rank's."""
        first, sets, size = self._seats
        rows = own.new_zeros(sets * size, *own.shape[1:])
        rows[first : first + len(own)] = own
        dist.all_reduce(rows, group=self._cluster.data_group)
        return rows

    def _gradients(self, vectors: Tensor, texts: Tensor, groups: Tensor, weights: Tensor) -> Tensor:
        """Scores this rank's pairs, and returns the whole loss's gradient by their vectors."""
        first, _, size = self._seats
        stop, gradients = first + len(groups), torch.zeros_like(vectors)
        for start in range(first // size * size, stop, size):
            members = slice(start, start + size)
            own = torch.arange(max(first, start), min(stop, start + size), device=vectors.device)
            of_set = vectors[members].requires_grad_()
            for rows in own.split(ROWS_AT_ONCE):
                margin, whose = self._model.plan.margin, groups[rows - first]
                scored = score_some(of_set, texts[members], rows - start, whose, weights, margin)
                gradients[members] += torch.autograd.grad(scored.loss, of_set)[0]
                self.totals.index_add_(0, scored.groups, scored.scores.double())
        dist.all_reduce(gradients, group=self._cluster.data_group)
        return gradients[first:stop]
