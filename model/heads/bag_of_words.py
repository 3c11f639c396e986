"""Makes a sentence's vector predict the words of its translation, as a bag. Ours: `--gist`.

The paper's objectives let a small model keep its languages apart. `pc` gives one bit a pair, `tlm`
can be answered from the same side, and `wr` from the attention weights. A translation's words
cannot be guessed so, and each of them is a signal. Nothing uses this head after training.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.batch import Sides
from unicoder.model.config import ModelConfig
from unicoder.model.heads.head import Encoded, Scored
from unicoder.model.heads.pooling import mean_pool
from unicoder.model.ops.output_loss import output_loss
from unicoder.model.parallel import new_parameter

LANGUAGE_GAIN = 5  # so that the language vectors learn faster than the tokens that they point to


class Gist(nn.Module):
    """Asks for a sentence's words in a language.

    The language is added here, so a sentence's own vector has no reason to carry one.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.table = new_parameter(len(config.languages), config.hidden)  # which starts at zero

    def forward(self, vectors: Tensor, languages: Tensor) -> Tensor:
        standardised = F.rms_norm(vectors, vectors.shape[1:])
        return standardised + LANGUAGE_GAIN * F.embedding(languages, self.table).float()


def build(config: ModelConfig) -> Gist | None:
    return Gist(config) if config.gist else None


def side_means(states: Tensor, sides: Sides) -> Tensor:
    """Returns the mean state of each sentence, [2P, h], a pair's two together."""
    count = len(sides.packing.lengths)
    return mean_pool(states.index_select(0, sides.rows), sides.packing, count)


def score(encoded: Encoded) -> Scored:
    """Scores three kinds of prediction, each of which weighs as much as its example's objective.

    In `tlm` and `wr`, the mean of one side's token embeddings predicts the other side. In `pc`, a
    side's vector at the sentence layer predicts its own words, and those of a true translation.
    """
    model, batch, weights = encoded.model, encoded.batch, encoded.weights
    translations, judged = batch.translations, batch.judged
    if not (translations and judged):
        raise ValueError("the batch lacks its sides; make it with `pack(..., gist=True)`")
    unmasked = batch.tokens.index_put((batch.words.rows,), batch.words.labels)
    embedded = model.embeddings.tokens(unmasked)
    plain, bags = side_means(embedded, translations), side_means(embedded, judged)
    vectors = side_means(encoded.sentence, judged)
    plain_languages, languages = (batch.languages[s.firsts] for s in (translations, judged))
    plain_weights, own = (
        (weights[s.groups] * s.targets / 2).repeat_interleave(2) for s in (translations, judged)
    )
    labels = batch.pairs.labels[judged.among(batch.pairs)]
    true = 2 * own * labels.repeat_interleave(2)  # half of the pairs are
    queries = model.gist(
        torch.cat([_swapped(plain), vectors, _swapped(vectors)]),
        torch.cat([plain_languages, languages, languages]),
    )
    shares = torch.cat([plain_weights, own, true])
    # A bag's mean cross-entropy is the log-sum-exp of the logits, which is the loss with no label,
    # less the logit of its mean embedding. So it costs one row of logits, whatever its length.
    table, bias, _ = model.output_layer()
    none = batch.tokens.new_full([len(queries)], -1)
    totals, _ = output_loss(
        queries.to(table.dtype), table, bias.detach(), none, shares, model.kernels, model.parallel
    )
    logits = (queries * torch.cat([plain, bags, bags])).sum(1)
    return Scored(totals - shares @ logits, none[:0], shares.new_zeros(0, 2))


def _swapped(sides: Tensor) -> Tensor:
    return torch.unflatten(sides, 0, (-1, 2)).flip(1).flatten(0, 1)
