"""The gradient cache (Gao et al., 2021), for contrastive sets that span ranks and micro-batches.

The sentences are first encoded without a gradient, and the ranks share the vectors. That gives the
loss, and its gradient by each vector. The ordinary pass then encodes them again, with the same
dropout, and carries that gradient back. The result is the gradient of one large batch. With the
word-alignment loss, the same is done for each token's state.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from unicoder.model.batch import Batch, Packing
from unicoder.model.heads.contrastive import NAME, PairSets, score_sets
from unicoder.model.heads.pooling import pool_of
from unicoder.model.heads.sub_batches import SubBatch, TokenStates, sub_batches
from unicoder.model.unicoder import Unicoder
from unicoder.trainer.data.packing import to_device
from unicoder.trainer.data.plan import ShardOffsets
from unicoder.trainer.runtime.cluster import Cluster

ROWS_AT_ONCE = 256


class GradientCache:
    """Makes the first pass over a step's sharded sets. All ranks must build it together."""

    def __init__(
        self,
        model: Unicoder,
        cluster: Cluster,
        batches: Sequence[Batch],
        offsets: ShardOffsets,
        weights: Tensor,
    ) -> None:
        self._model, self._cluster, self._offsets, self._weights = model, cluster, offsets, weights
        self._options = model.plan.contrastive
        self._seeds = torch.randint(2**62, (len(batches),)).tolist()
        self.totals = weights.new_zeros(len(weights), 2, dtype=torch.float64)
        inputs: list[PairSets] = [batch.extras[NAME] for batch in batches]
        counts = [each.texts.numel() for each in inputs]  # of sentences
        self._own = range(offsets.first, offsets.first + sum(counts) // 2)  # this rank's pairs
        taught = [each.teacher_vectors for each in inputs if each.teacher_vectors is not None]
        # ZeRO-3 needs as many passes on each rank, and a rank with no pairs must join the others.
        passes, has_teacher = cluster.highest(sum(map(bool, counts)), len(taught))
        encoded = [self._encode(batches[n], self._seeds[n], counts[n]) for n in range(passes)]
        own_vectors, own_states = zip(*encoded, strict=True)

        vectors = self._gather_pairs(own_vectors)
        texts = self._gather_pairs([each.texts.flatten() for each in inputs])
        groups = self._gather_pairs(
            [b.sentence_groups[:n] for b, n in zip(batches, counts, strict=True)]
        )
        teacher = tokens = None
        if has_teacher:
            own = torch.cat([torch.zeros(0, vectors.shape[2]), *taught])
            teacher = self._gather(own, offsets.first, len(vectors))
        if self._options.alignment_weight:
            tokens = self._gather_tokens(batches, counts, own_states)

        gradients = torch.zeros_like(vectors)
        token_gradients = torch.zeros_like(tokens.states) if tokens else vectors.new_zeros(0)
        self._score_sets(vectors, texts, groups, gradients)
        if has_teacher or tokens:
            self._score_sub_batches(
                SubBatch(vectors, teacher, tokens), groups, gradients, token_gradients
            )
        self._gradients = self._scatter(gradients.flatten(0, 1), 2 * offsets.first, counts)
        self._token_gradients: Sequence[Tensor | None] = [None] * len(batches)
        if tokens:
            first = sum(tokens.packing.lengths[: 2 * offsets.first])
            sizes = [sum(b.packing.lengths[:n]) for b, n in zip(batches, counts, strict=True)]
            self._token_gradients = self._scatter(token_gradients, first, sizes)

    def replay(self, batch: Batch, number: int) -> Batch:
        """Readies a micro-batch for its second pass, which must follow at once."""
        torch.manual_seed(self._seeds[number])
        sets = replace(
            batch.extras[NAME],
            gradients=self._gradients[number],
            token_gradients=self._token_gradients[number],
        )
        return batch.with_extra(NAME, sets)

    @torch.no_grad()
    def _encode(self, batch: Batch, seed: int, count: int) -> tuple[Tensor, Tensor]:
        """Returns the first `count` sentences' vectors, and their token states if needed."""
        self._cluster.watchdog.tick()
        batch = to_device(batch, self._cluster.device)
        torch.manual_seed(seed)
        states = self._model.encode(batch, self._model.config.sentence_layer)
        kept = sum(batch.packing.lengths[:count]) if self._options.alignment_weight else 0
        return pool_of(self._model)(states, batch.packing, count), states[:kept].float().clone()

    def _gather(self, own: Tensor, first: int, total: int) -> Tensor:
        """Returns `total` rows from all the ranks. This rank's `own` start at row `first`."""
        rows = own.new_zeros(total, *own.shape[1:], device=self._cluster.device)
        rows[first : first + len(own)] = own
        dist.all_reduce(rows, group=self._cluster.data_group)
        return rows

    def _gather_pairs(self, by_sentence: Sequence[Tensor]) -> Tensor:
        """Returns [pairs, 2, ...] for the whole step, given each micro-batch's [sentences, ...]."""
        first, sets, size = self._offsets
        rows = self._gather(torch.cat([*by_sentence]), 2 * first, 2 * sets * size)
        return torch.unflatten(rows, 0, (-1, 2))

    def _gather_tokens(
        self, batches: Sequence[Batch], counts: list[int], states: Sequence[Tensor]
    ) -> TokenStates:
        own = [b.packing.bounds[: n + 1].diff() for b, n in zip(batches, counts, strict=True)]
        sizes = self._gather_pairs(own).flatten()
        packing = Packing(tuple(sizes.tolist()), F.pad(sizes.cumsum(0), (1, 0)).int())
        first, total = sum(packing.lengths[: 2 * self._offsets.first]), sum(packing.lengths)
        tokens = [b.tokens[: len(rows)] for b, rows in zip(batches, states, strict=False)]
        all_states = self._gather(torch.cat([*states]), first, total)
        return TokenStates(all_states, self._gather(torch.cat(tokens), first, total), packing)

    def _scatter(self, gradients: Tensor, first: int, sizes: list[int]) -> Sequence[Tensor]:
        """Sums the ranks' gradients, and returns the rows of each of this rank's micro-batches."""
        dist.all_reduce(gradients, group=self._cluster.data_group)
        return torch.split(gradients[first : first + sum(sizes)].clone(), sizes)

    def _score_sets(
        self, vectors: Tensor, texts: Tensor, groups: Tensor, gradients: Tensor
    ) -> None:
        """Scores this rank's pairs against their sets, and adds to `gradients`."""
        size, margin = self._offsets.size, self._options.margin
        for start in range(self._own.start // size * size, self._own.stop, size):
            members = None, slice(start, start + size)  # as a batch of one set
            leaf = _accumulating(vectors[members], gradients[members])
            stop = min(self._own.stop - start, size)
            for first in range(max(self._own.start - start, 0), stop, ROWS_AT_ONCE):
                rows = slice(first, min(first + ROWS_AT_ONCE, stop))
                scored = score_sets(
                    leaf, texts[members], groups[members], self._weights, margin, rows
                )
                torch.autograd.backward(scored.loss)
                self.totals.index_add_(0, scored.groups, scored.scores.double())

    def _score_sub_batches(
        self, pairs: SubBatch, groups: Tensor, gradients: Tensor, token_gradients: Tensor
    ) -> None:
        """Scores the sub-batches that start among this rank's pairs, and adds to the gradients."""
        for members in sub_batches(self._offsets.sets, self._offsets.size):
            if members.start not in self._own:
                continue
            part, own_groups = pairs.part(members), groups[members].flatten()
            _accumulating(part.vectors, gradients[members])
            if pairs.tokens and part.tokens:
                _accumulating(part.tokens.states, token_gradients[pairs.tokens.rows(members)])
            losses = part.losses(self._options.alignment_weight, self._options.anchor_weight)
            torch.autograd.backward(losses @ self._weights[own_groups])
            self.totals[:, 0].index_add_(0, own_groups, losses.detach().double())


def _accumulating(values: Tensor, gradients: Tensor) -> Tensor:
    """Makes `values` a leaf whose gradient autograd adds to `gradients`, in place."""
    values.requires_grad_().grad = gradients
    return values
