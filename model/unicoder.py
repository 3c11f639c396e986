"""The whole model: one forward pass serves every objective."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.errors import UserError
from unicoder.model.batch import Batch, Targets
from unicoder.model.config import ModelConfig
from unicoder.model.embeddings import Embeddings
from unicoder.model.encoder import Encoder
from unicoder.model.heads import Classifier, Linear, OutputTransform, WordRecovery, contrast_logits
from unicoder.model.ops import PLAIN, Kernels
from unicoder.model.ops.output_loss import output_loss
from unicoder.model.parallel import TensorParallel, new_parameter, split_of

INIT_STD = 0.02
Result = tuple[Tensor, Tensor, Tensor]


@dataclass(frozen=True)
class TrainingPlan:
    """How a model is to be trained. None of it is stored with the weights."""

    # Those of pre-training. A model with labels trains its classifier, and is given none of them.
    heads: frozenset[str] = frozenset({"words", "recovery", "pairs", "contrast"})
    freeze_embeddings: bool = False
    recompute: bool = False
    margin: float = 0


class Unicoder(nn.Module):
    """Built with its parameters unset: fill them from `initial_weights` or a stored model."""

    def __init__(
        self,
        config: ModelConfig,
        kernels: Kernels = PLAIN,
        parallel: TensorParallel | None = None,
        plan: TrainingPlan | None = None,
    ) -> None:
        super().__init__()
        self.config, self.kernels, self.parallel = config, kernels, parallel or TensorParallel()
        self.plan = plan or TrainingPlan()
        if config.heads % self.parallel.size:
            raise UserError(
                f"--tensor-parallel {self.parallel.size} must divide the model's "
                f"{config.heads} attention heads"
            )
        self.embeddings = Embeddings(config, self.parallel)
        self.word_recovery = WordRecovery(config.hidden)
        self.encoder = Encoder(config, kernels, self.parallel, self.plan.recompute)
        self.transform = OutputTransform(config) if config.switches.output_transform else None
        self.output_bias = new_parameter(config.vocab_size, dim=0, parallel=self.parallel)
        self.pair_classifier = Linear(config.hidden, 2)
        self.classifier = Classifier(config) if config.labels else None
        self._freeze_what_is_unused()

    @property
    def depth(self) -> int:
        """How many blocks training runs."""
        return self.config.sentence_layer if self.plan.heads == {"contrast"} else self.config.layers

    def _freeze_what_is_unused(self) -> None:
        """So that it has no gradient, no Adam state and no traffic."""
        heads = self.plan.heads
        unused = list(self.encoder.blocks)[self.depth :]
        unused += [self.embeddings.tokens] * self.plan.freeze_embeddings
        unused += [self.word_recovery] * ("recovery" not in heads)
        unused += [self.pair_classifier] * ("pairs" not in heads)
        if "words" not in heads:
            self.output_bias.requires_grad_(False)
            unused += [self.transform] if self.transform else []
        for module in unused:
            module.requires_grad_(False)

    def encode(self, batch: Batch, layer: int | None = None) -> Tensor:
        """States [T, h] after block `layer`: 0 is the embeddings, and the default the last."""
        return self.encode_layers(batch, [self.config.layers if layer is None else layer])[0]

    def encode_layers(self, batch: Batch, layers: Sequence[int]) -> list[Tensor]:
        embedded = self.embeddings(batch.tokens, batch.positions, batch.languages)
        if "recovery" in self.plan.heads:
            recovered = self.word_recovery(embedded, batch.recovery)
            ordinary = embedded[: sum(batch.packing.lengths) - len(recovered)]
            embedded = torch.cat([ordinary, recovered])
        states: list[Tensor] = self.encoder(embedded, batch.packing, layers)
        return states

    def forward(self, batch: Batch, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, each target counting `weights[its group]`; and [groups, 2] sums of loss, hits.

        Every head of the plan runs, on zero rows if need be: ZeRO aborts if the ranks differ.
        """
        words, pairs, heads = batch.words, batch.pairs, self.plan.heads
        pooled, last = self.encode_layers(batch, [self.config.sentence_layer, self.depth])
        states = last.index_select(0, torch.cat([words.rows, pairs.rows]))
        word_states, pair_states = states.split([len(words.rows), len(pairs.rows)])

        results = []  # each a loss, its targets' groups, and their [N, 2] scores
        if "words" in heads:
            results.append(self._predict_words(word_states, words, weights))
        if "pairs" in heads:
            logits = self.pair_classifier(pair_states).float()  # [P, 2]
            results.append(_classify(logits, pairs.labels, pairs.groups, weights))
        if self.classifier is not None:
            logits = self.classifier(pair_states)  # [P, labels]
            results.append(_classify(logits, pairs.labels, pairs.groups, weights))
        if "contrast" in heads:
            logits = contrast_logits(pooled, batch.packing, batch.contrast, self.plan.margin)
            groups = batch.contrast.groups
            answers = torch.arange(groups.shape[1], device=groups.device)[:, None].expand_as(groups)
            results.append(
                _classify(logits.flatten(0, 2), answers.flatten(), groups.flatten(), weights)
            )

        totals = weights.new_zeros(len(weights), 2, dtype=torch.float64)
        for _, groups, scores in results:
            totals.index_add_(0, groups, scores.double())
        return torch.stack([loss for loss, _, _ in results]).sum(), totals

    def _predict_words(self, states: Tensor, words: Targets, weights: Tensor) -> Result:
        table: Tensor = self.embeddings.tokens.weight
        bias: Tensor = self.output_bias
        share = self.embeddings.tokens.share
        if len(share) < len(bias):  # a padded part
            table, bias = table[: len(share)], bias[: len(share)]
        loss, scores = output_loss(
            states if self.transform is None else self.transform(states),
            table,
            bias,
            words.labels - share.start,
            weights[words.groups],
            self.kernels,
            self.parallel,
        )
        return loss, words.groups, scores

    def initial_weights(
        self, seed: int, only: tuple[str, ...] = ("",)
    ) -> Iterator[tuple[str, Tensor]]:
        """Whole fp32 tensors, one at a time. Each depends only on the seed and its name."""
        for name, parameter in self.named_parameters():
            if not name.startswith(only):
                continue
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


def _classify(logits: Tensor, labels: Tensor, groups: Tensor, weights: Tensor) -> Result:
    losses = F.cross_entropy(logits, labels, reduction="none")
    scores = torch.stack([losses.detach(), logits.argmax(1) == labels], dim=1)
    return (losses * weights[groups]).sum(), groups, scores
