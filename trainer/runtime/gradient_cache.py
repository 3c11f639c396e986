"""Contrastive sets that span ranks and micro-batches, with the gradient of one large batch.

The method is Gao and others' gradient cache (2021). The sentences are first encoded without a
gradient, and the ranks share the vectors. That gives the loss, and its gradient by each vector.
The ordinary pass then encodes them again, with the same dropout, and carries that gradient back.
Where words are linked, the same is done for each token's state.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from unicoder.model.batch import Batch, Packing
from unicoder.model.heads.contrastive import score_some
from unicoder.model.heads.pooling import pool_of
from unicoder.model.heads.sub_batches import Circle, Words, circles
from unicoder.model.unicoder import Unicoder
from unicoder.trainer.data.packing import to_device
from unicoder.trainer.data.plan import ShardOffsets
from unicoder.trainer.runtime.cluster import Cluster

ROWS_AT_ONCE = 256


class GradientCache:
    """The first pass over a step's divided sets. All ranks must make it."""

    def __init__(
        self,
        model: Unicoder,
        cluster: Cluster,
        batches: Sequence[Batch],
        seats: ShardOffsets,
        weights: Tensor,
    ) -> None:
        self._model, self._cluster, self._seats = model, cluster, seats
        self._seeds = torch.randint(2**62, (len(batches),)).tolist()
        none = torch.zeros(0, 2, dtype=torch.int64)
        texts = [batch.divided.texts if batch.divided else none for batch in batches]
        groups = torch.cat([none, *(batch.divided.groups for batch in batches if batch.divided)])
        counts = [2 * len(each) for each in texts]
        self._pairs = range(seats.first, seats.first + len(groups))
        taught = [batch.teachers for batch in batches if batch.teachers is not None]
        # ZeRO-3 needs as many passes on each rank, and a rank with no pairs must join the others.
        needed, has_teacher = cluster.highest(sum(map(bool, counts)), len(taught))
        own, states = zip(
            *(self._encode(batches[n], n, counts[n]) for n in range(needed)), strict=True
        )
        vectors = self._of_all_ranks(torch.cat(own).unflatten(0, (-1, 2)))
        groups = self._of_all_ranks(groups)
        self.totals = weights.new_zeros(len(weights), 2, dtype=torch.float64)
        gradients = self._gradients(vectors, self._of_all_ranks(torch.cat(texts)), groups, weights)
        teachers, words = None, None
        self._by_token: Sequence[Tensor] = ()
        if has_teacher:
            teachers = self._of_all_ranks(torch.cat([torch.zeros(0, vectors.shape[2]), *taught]))
        if model.plan.link_weight:
            words = self._words(batches[:needed], counts[:needed], states)
        if has_teacher or words:
            by_token = self._add_circles(gradients, vectors, teachers, words, groups, weights)
            if words and by_token is not None:
                first = words.rows(self._pairs).start
                self._by_token = self._own(by_token, first, [len(rows) for rows in states])
        self._by_batch = self._own(gradients, 2 * seats.first, counts)

    def replay(self, batch: Batch, number: int) -> Batch:
        """Readies a micro-batch for its second pass, which must follow at once."""
        torch.manual_seed(self._seeds[number])
        if not batch.divided:
            return batch
        by_token = self._by_token[number] if self._by_token else None
        divided = replace(batch.divided, gradients=self._by_batch[number], by_token=by_token)
        return replace(batch, divided=divided)

    @torch.no_grad()
    def _encode(self, batch: Batch, number: int, count: int) -> tuple[Tensor, Tensor]:
        """Returns the first `count` sentences' vectors; and their states, if words are linked."""
        self._cluster.watchdog.tick()
        batch = to_device(batch, self._cluster.device)
        torch.manual_seed(self._seeds[number])
        states = self._model.encode(batch, self._model.config.sentence_layer)
        kept = sum(batch.packing.lengths[:count]) if self._model.plan.link_weight else 0
        return pool_of(self._model)(states, batch.packing, count), states[:kept].float().clone()

    def _of_all_ranks(self, own: Tensor) -> Tensor:
        """Returns a row for every pair of the step, given this rank's."""
        first, sets, size = self._seats
        return self._joined(own, first, sets * size)

    def _joined(self, own: Tensor, first: int, total: int) -> Tensor:
        rows = own.new_zeros(total, *own.shape[1:], device=self._cluster.device)
        rows[first : first + len(own)] = own
        dist.all_reduce(rows, group=self._cluster.data_group)
        return rows

    def _own(self, gradients: Tensor, first: int, sizes: list[int]) -> Sequence[Tensor]:
        """Sums the ranks' gradients, and returns the rows of each of this rank's micro-batches."""
        dist.all_reduce(gradients, group=self._cluster.data_group)
        return torch.split(gradients.flatten(0, -2)[first : first + sum(sizes)].clone(), sizes)

    def _words(
        self, batches: Sequence[Batch], counts: list[int], states: Sequence[Tensor]
    ) -> Words:
        """Returns the tokens of every pair of the step, given this rank's states."""
        own = [b.packing.bounds[: n + 1].diff() for b, n in zip(batches, counts, strict=True)]
        sizes = self._of_all_ranks(torch.cat(own).view(-1, 2)).flatten()
        packing = Packing(tuple(sizes.tolist()), F.pad(sizes.cumsum(0), (1, 0)).int())
        place = sum(packing.lengths[: 2 * self._seats.first]), sum(packing.lengths)
        tokens = [b.tokens[: len(rows)] for b, rows in zip(batches, states, strict=True)]
        all_states, all_tokens = (self._joined(torch.cat([*p]), *place) for p in (states, tokens))
        return Words(all_states, all_tokens, packing)

    def _gradients(self, vectors: Tensor, texts: Tensor, groups: Tensor, weights: Tensor) -> Tensor:
        """Scores this rank's pairs, and returns that loss's gradient by every pair's vectors."""
        first, stop, size = self._pairs.start, self._pairs.stop, self._seats.size
        gradients, margin = torch.zeros_like(vectors), self._model.plan.margin
        for start in range(first // size * size, stop, size):
            members = slice(start, start + size)
            own = torch.arange(max(first, start), min(stop, start + size), device=vectors.device)
            of_set = vectors[members].requires_grad_()
            for rows in own.split(ROWS_AT_ONCE):
                scored = score_some(
                    of_set, texts[members], rows - start, groups[rows], weights, margin
                )
                gradients[members] += torch.autograd.grad(scored.loss, of_set)[0]
                self.totals.index_add_(0, scored.groups, scored.scores.double())
        return gradients

    def _add_circles(
        self,
        gradients: Tensor,
        vectors: Tensor,
        teachers: Tensor | None,
        words: Words | None,
        groups: Tensor,
        weights: Tensor,
    ) -> Tensor | None:
        """Scores the circles that start among this rank's pairs, and adds to `gradients`.

        Returns the gradient by every token's state, if there are `words`.
        """
        by_token = torch.zeros_like(words.states) if words else None
        for circle in circles(self._seats.sets, self._seats.size):
            if circle.start not in self._pairs:
                continue
            own = Circle.among(circle, vectors, teachers, words)
            places = [(own.vectors, gradients[circle])]
            if words and own.words and by_token is not None:
                places.append((own.words.states, by_token[words.rows(circle)]))
            inputs = [each.requires_grad_() for each, _ in places]
            plan, whose = self._model.plan, groups[circle].flatten()
            losses = own.losses(plan.link_weight, plan.anchor_weight)
            found = torch.autograd.grad(losses @ weights[whose], inputs, materialize_grads=True)
            for (_, total), gradient in zip(places, found, strict=True):
                total += gradient
            self.totals[:, 0].index_add_(0, whose, losses.detach().double())
        return by_token
