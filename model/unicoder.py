"""The whole model: one forward pass serves every objective."""

import zlib
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.errors import UserError
from unicoder.model.batch import Batch
from unicoder.model.config import ModelConfig
from unicoder.model.embeddings import Embeddings
from unicoder.model.encoder import Encoder
from unicoder.model.heads import Linear, OutputTransform, WordRecovery
from unicoder.model.ops import PLAIN, Kernels
from unicoder.model.ops.output_loss import output_loss
from unicoder.model.parallel import TensorParallel, new_parameter, split_of

INIT_STD = 0.02


class Unicoder(nn.Module):
    """Built with its parameters unset: fill them from `initial_weights` or a stored model."""

    def __init__(
        self,
        config: ModelConfig,
        kernels: Kernels = PLAIN,
        parallel: TensorParallel | None = None,
        activation_checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.config, self.kernels, self.parallel = config, kernels, parallel or TensorParallel()
        if config.heads % self.parallel.size:
            raise UserError(
                f"--tensor-parallel {self.parallel.size} must divide the model's "
                f"{config.heads} attention heads"
            )
        self.embeddings = Embeddings(config, self.parallel)
        self.word_recovery = WordRecovery(config.hidden)
        self.encoder = Encoder(config, kernels, self.parallel, activation_checkpointing)
        self.transform = OutputTransform(config) if config.switches.output_transform else None
        self.output_bias = new_parameter(config.vocab_size, dim=0, parallel=self.parallel)
        self.pair_classifier = Linear(config.hidden, 2)

    def encode(self, batch: Batch, layer: int | None = None) -> Tensor:
        """States [T, h] after block `layer`: 0 is the embeddings, and the default the last."""
        embedded = self.embeddings(batch.tokens, batch.positions, batch.languages)
        recovered = self.word_recovery(embedded, batch.recovery)
        ordinary = embedded[: sum(batch.packing.lengths) - len(recovered)]
        states: Tensor = self.encoder(torch.cat([ordinary, recovered]), batch.packing, layer)
        return states

    def forward(self, batch: Batch, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, each target counting `weights[its group]`; and [groups, 2] sums of loss, hits.

        Every head runs, on zero rows if need be, so that ZeRO never meets an unused parameter.
        """
        words, pairs = batch.words, batch.pairs
        states = self.encode(batch).index_select(0, torch.cat([words.rows, pairs.rows]))
        word_states, pair_states = states.split([len(words.rows), len(pairs.rows)])

        table: Tensor = self.embeddings.tokens.weight
        bias: Tensor = self.output_bias
        share = self.embeddings.tokens.share
        if len(share) < len(bias):  # a padded part
            table, bias = table[: len(share)], bias[: len(share)]
        word_loss, word_scores = output_loss(
            word_states if self.transform is None else self.transform(word_states),
            table,
            bias,
            words.labels - share.start,
            weights[words.groups],
            self.kernels,
            self.parallel,
        )
        logits = self.pair_classifier(pair_states).float()  # [P, 2]
        pair_losses = F.cross_entropy(logits, pairs.labels, reduction="none")
        pair_scores = torch.stack([pair_losses.detach(), logits.argmax(1) == pairs.labels], dim=1)

        totals = weights.new_zeros(len(weights), 2, dtype=torch.float64)
        totals.index_add_(0, words.groups, word_scores.double())
        totals.index_add_(0, pairs.groups, pair_scores.double())
        return word_loss + (pair_losses * weights[pairs.groups]).sum(), totals

    def initial_weights(self, seed: int) -> Iterator[tuple[str, Tensor]]:
        """Whole fp32 tensors, one at a time. Each depends only on the seed and its name."""
        for name, parameter in self.named_parameters():
            value = torch.zeros(split_of(parameter).shape)
            if name.endswith("gain"):
                value.fill_(1)
            elif name.endswith("scorer"):
                value[2 * self.config.hidden :] = self.config.hidden**-0.5  # scaled dot product
            elif name.endswith("weight"):
                generator = torch.Generator().manual_seed(zlib.crc32(f"{seed} {name}".encode()))
                value.normal_(0, self._initial_std(name), generator=generator)
            yield name, value

    def _initial_std(self, name: str) -> float:
        # Word recovery compares summed embeddings. At a token's scale, positions would tie word i
        # to word i of the translation, and languages would swamp a sentence's mean.
        if name.endswith(("positions.weight", "languages.weight")):
            return INIT_STD / 5 if "positions" in name else 0
        if self.config.switches.pre_norm and name.endswith(("output.weight", "down.weight")):
            # As in Megatron: the residual stream sums 2 × layers of these.
            return float(INIT_STD / (2 * self.config.layers) ** 0.5)
        return INIT_STD
