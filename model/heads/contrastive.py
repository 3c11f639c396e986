"""The contrastive loss: a sentence must pick out its partner among in-batch negatives.

It scores sets of pairs, in both directions. A pair may be a sentence and its translation, or a
query and its document.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from unicoder.model.heads.head import Encoded, Scored, classify
from unicoder.model.heads.pooling import pool_of
from unicoder.model.heads.sub_batches import SubBatch, TokenStates, sub_batches

NAME = "contrastive"
INVERSE_TEMPERATURE = 20


@dataclass(frozen=True)
class ContrastiveOptions:
    margin: float = 0  # of cosine, by which the right answer must win, as in LaBSE
    # The weights of two of the losses in sub_batches.py.
    alignment_weight: float = 0
    anchor_weight: float = 0


@dataclass(frozen=True)
class PairSets:
    """A batch's C sets of P pairs, whose sentences come first in the packing.

    With a gradient cache, a batch instead has one run of pairs, cut from larger sets.
    """

    texts: Tensor  # [C, P, 2] a hash of each sentence
    teacher_vectors: Tensor | None = None  # [C × P, width]
    # From the gradient cache: the loss's gradient by each sentence's vector and each token's state.
    gradients: Tensor | None = None  # [2P, width]
    token_gradients: Tensor | None = None  # [tokens, h]


def in_batch_logits(
    queries: Tensor,
    candidates: Tensor,
    margin: float = 0,
    negatives: Tensor | None = None,
    first: int = 0,
) -> Tensor:
    """Scores unit `queries` [..., Q, width] against unit `candidates` [..., K, width].

    The right answer of query i is candidate `first + i`. It competes with every other candidate,
    or with those that are true in `negatives` [..., Q, K].
    """
    columns = torch.arange(candidates.shape[-2], device=queries.device)
    is_answer = columns[first : first + queries.shape[-2], None] == columns
    logits = INVERSE_TEMPERATURE * (queries @ candidates.mT - margin * is_answer)
    return logits if negatives is None else logits.masked_fill(~(is_answer | negatives), -torch.inf)


def score_sets(
    vectors: Tensor, texts: Tensor, groups: Tensor, weights: Tensor, margin: float, rows: slice
) -> Scored:
    """Scores both sides of the pairs `rows` in each set, against the whole set.

    `texts` and `groups` are [C, P, 2], and `vectors` has a row for each of those sentences.
    """
    x, y = F.normalize(vectors, dim=-1).view(*texts.shape, vectors.shape[-1]).unbind(2)
    negatives = (texts[:, rows, None] != texts[:, None]).all(3)  # pairs that share no sentence
    forward = in_batch_logits(x[:, rows], y, margin, negatives, rows.start)
    if rows == slice(0, x.shape[1]):
        backward = forward.mT
    else:
        backward = in_batch_logits(y[:, rows], x, margin, negatives, rows.start)
    logits, groups = torch.stack([forward, backward], dim=2), groups[:, rows]
    answers = torch.arange(rows.start, rows.stop, device=x.device)[:, None].expand_as(groups)
    return classify(logits.flatten(0, 2), answers.flatten(), groups.flatten(), weights)


def score(encoded: Encoded) -> Scored:
    batch, states, weights = encoded.batch, encoded.sentence, encoded.weights
    sets: PairSets = batch.extras[NAME]
    options: ContrastiveOptions = encoded.model.plan.contrastive
    (set_count, size, _), sentences = sets.texts.shape, sets.texts.numel()
    vectors = pool_of(encoded.model)(states, batch.packing, sentences)
    if sets.gradients is not None:
        # The gradient cache has counted the loss already. This surrogate has the same gradient.
        surrogate = (vectors * sets.gradients).sum()
        if sets.token_gradients is not None:
            surrogate += (states[: len(sets.token_gradients)] * sets.token_gradients).sum()
        return Scored.unreported(surrogate)

    groups = batch.sentence_groups[:sentences].view_as(sets.texts)
    scored = score_sets(vectors, sets.texts, groups, weights, options.margin, slice(0, size))
    tokens = TokenStates(states, batch.tokens, batch.packing) if options.alignment_weight else None
    if not set_count or (tokens is None and sets.teacher_vectors is None):
        return scored
    pairs = SubBatch(vectors.unflatten(0, (-1, 2)), sets.teacher_vectors, tokens)
    parts = map(pairs.part, sub_batches(set_count, size))
    extra = torch.cat([p.losses(options.alignment_weight, options.anchor_weight) for p in parts])
    return Scored(
        scored.loss + extra @ weights[scored.groups],
        scored.groups,
        scored.scores + F.pad(extra.detach()[:, None], (0, 1)),
    )
