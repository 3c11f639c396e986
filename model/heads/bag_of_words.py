"""The bag-of-words loss: a sentence's vector predicts its translation's tokens. Ours: `--gist`.

The paper's objectives let a small model keep its languages apart. `pc` gives one bit a pair, `tlm`
can be answered from the same side, and `wr` from the attention weights. A translation's tokens
cannot be guessed in those ways, and each is a signal. Nothing uses this head after training.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.batch import Packing, Targets
from unicoder.model.config import ModelConfig
from unicoder.model.heads.head import Encoded, Scored
from unicoder.model.heads.pooling import mean_pool
from unicoder.model.ops.output_loss import output_loss
from unicoder.model.parallel import new_parameter

NAME = "bag_of_words"
LANGUAGE_GAIN = 5  # so that the language vectors learn faster than the tokens that they point to
COSINE_GAIN, NEUTRAL_COSINE = 10, 0.5  # see `with_cosines`


@dataclass(frozen=True)
class Sides:
    """The sentences of P of a batch's pairs, with a pair's two together."""

    rows: Tensor  # of their tokens, in the batch
    packing: Packing  # of the 2P sentences, among `rows`
    groups: Tensor  # [P] a group of each pair's objective, as in `Targets`
    targets: Tensor  # [P] how many of that objective's targets the pair has

    @property
    def first_rows(self) -> Tensor:
        """The row at which each sentence starts, [2P]."""
        return self.rows[self.packing.bounds[:-1]]

    def among(self, labelled: Targets) -> Tensor:
        """Returns each pair's index among the labelled sequences, [P]."""
        return torch.searchsorted(labelled.rows, self.first_rows[::2].contiguous())

    def means(self, states: Tensor) -> Tensor:
        """Returns the mean state of each sentence, [2P, h]."""
        return mean_pool(states.index_select(0, self.rows), self.packing, len(self.packing.lengths))


@dataclass(frozen=True)
class Pairs:
    """The pairs of a batch that this loss applies to."""

    translations: Sides  # those of `tlm` and `wr`
    paraphrases: Sides  # those of `pc`, whose labels say which are translations


class LanguageQuery(nn.Module):
    """Turns a sentence's vector into a query for its tokens in a given language.

    The language is added here, so a sentence's own vector has no reason to carry one.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.table = new_parameter(len(config.languages), config.hidden)  # which starts at zero

    def forward(self, vectors: Tensor, languages: Tensor) -> Tensor:
        standardised = F.rms_norm(vectors, vectors.shape[1:])
        return standardised + LANGUAGE_GAIN * F.embedding(languages, self.table).float()


def build(config: ModelConfig) -> LanguageQuery | None:
    return LanguageQuery(config) if config.gist else None


def with_cosines(logits: Tensor, encoded: Encoded) -> Tensor:
    """Adds the cosine of each pair's two vectors to the log odds in `pc`'s logits.

    From scratch, a classifier on the first token's state alone stays at chance.
    """
    sides: Sides = encoded.batch.extras[NAME].paraphrases
    vectors = sides.means(encoded.sentence)
    cosines = F.cosine_similarity(vectors[::2], vectors[1::2])
    odds = F.pad(COSINE_GAIN * (cosines[:, None] - NEUTRAL_COSINE), (1, 0))
    return logits.index_add(0, sides.among(encoded.batch.pairs), odds)


def score(encoded: Encoded) -> Scored:
    """Scores three kinds of prediction, each of which weighs as much as its example's objective.

    In `tlm` and `wr`, the mean of one side's token embeddings predicts the other side. In `pc`, a
    side's vector at the sentence layer predicts its own words, and those of a true translation.
    """
    model, batch, weights = encoded.model, encoded.batch, encoded.weights
    pairs: Pairs = batch.extras[NAME]
    translations, paraphrases = pairs.translations, pairs.paraphrases

    def side_weights(sides: Sides) -> Tensor:
        return (weights[sides.groups] * sides.targets / 2).repeat_interleave(2)

    unmasked = batch.tokens.index_put((batch.words.rows,), batch.words.labels)
    embedded = model.embeddings.tokens(unmasked)
    translation_bags, paraphrase_bags = translations.means(embedded), paraphrases.means(embedded)
    vectors = paraphrases.means(encoded.sentence)
    first_rows = [translations.first_rows, paraphrases.first_rows, paraphrases.first_rows]
    queries = model.gist(
        torch.cat([_swapped(translation_bags), vectors, _swapped(vectors)]),
        batch.languages[torch.cat(first_rows)],
    )
    own_side = side_weights(paraphrases)
    is_true = batch.pairs.labels[paraphrases.among(batch.pairs)].repeat_interleave(2)
    other_side = 2 * own_side * is_true  # doubled, as only half of the pairs are true
    shares = torch.cat([side_weights(translations), own_side, other_side])
    # A bag's mean cross-entropy is the log-sum-exp of the logits, which is the loss with no label,
    # less the logit of its mean embedding. So it costs one row of logits, whatever its length.
    table, bias, _ = model.output_layer()
    unset = batch.tokens.new_full([len(queries)], -1)
    total, _ = output_loss(
        queries.to(table.dtype), table, bias.detach(), unset, shares, model.kernels, model.parallel
    )
    logits = (queries * torch.cat([translation_bags, paraphrase_bags, paraphrase_bags])).sum(1)
    return Scored.unreported(total - shares @ logits)


def _swapped(sides: Tensor) -> Tensor:
    return torch.unflatten(sides, 0, (-1, 2)).flip(1).flatten(0, 1)
