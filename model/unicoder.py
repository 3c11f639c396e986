"""The whole model: one forward pass serves every objective."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from unicoder.errors import UserError
from unicoder.model.batch import Batch
from unicoder.model.config import ModelConfig
from unicoder.model.embeddings import Embeddings
from unicoder.model.encoder import Encoder
from unicoder.model.heads import HEADS
from unicoder.model.heads.contrastive import ContrastiveOptions
from unicoder.model.heads.head import Encoded
from unicoder.model.ops import PLAIN, Kernels
from unicoder.model.parallel import TensorParallel, new_parameter, split_of
from unicoder.model.recovery import WordRecovery

INIT_STD = 0.02
# The weights that a saved model may lack. An imported one has none of them.
OPTIONAL_WEIGHTS = ("word_recovery.", *(f"{h.attribute}." for h in HEADS.values() if h.optional))
TASK_WEIGHTS = tuple(f"{head.attribute}." for head in HEADS.values() if head.of_a_task)


@dataclass(frozen=True)
class TrainingPlan:
    """How a model is to be trained. None of it is stored with the weights."""

    # Names in `HEADS`, and `recovery`. A model with labels trains its task's head in any case.
    heads: frozenset[str] = frozenset({"words", "recovery", "pairs"})
    freeze_embeddings: bool = False
    recompute: bool = False  # activation checkpointing
    contrastive: ContrastiveOptions = field(default_factory=ContrastiveOptions)
    muon: bool = False  # whether Muon trains the blocks' matrices, and Adam only the rest
    new_rows: tuple[int, ...] = ()  # rows of the token table that learn even if it is frozen
    learning_blocks: int | None = None  # if given, only the lowest so many learn, and `new_rows`
    # Learning rates, as multiples of the encoder's.
    head_rate: float = 1  # of a fine-tuning task's head
    embedding_rate: float = 1  # of the token table
    row_rate: float = 10  # of `new_rows`


class Unicoder(nn.Module):
    """The encoder and its heads. It is built uninitialised: load `initial_weights` or a file."""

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
            raise UserError(f"{self.parallel.size} ranks cannot share {config.heads} heads equally")
        self.embeddings = Embeddings(config, self.parallel, self.plan.new_rows)
        self.word_recovery = WordRecovery(config.hidden)
        self.encoder = Encoder(config, kernels, self.parallel, self.plan.recompute)
        self.output_bias = new_parameter(config.vocab_size, dim=0, parallel=self.parallel)
        for head in HEADS.values():
            if head.build:
                setattr(self, head.attribute, head.build(config))
        self.active = self.plan.heads | {config.task_head} - {None}
        self._freeze_what_is_unused()

    @property
    def depth(self) -> int:
        """The number of blocks that training runs."""
        heads = [head for name, head in HEADS.items() if name in self.active]
        if heads and not any(head.reads_last for head in heads):
            return self.config.sentence_layer
        return self.config.layers

    def _freeze_what_is_unused(self) -> None:
        """Freezes what the plan does not train, which saves gradients, Adam state and traffic."""
        used = {head.attribute for name, head in HEADS.items() if name in self.active}
        idle = {head.attribute for head in HEADS.values()} - used
        unused = [getattr(self, attribute, None) for attribute in idle]
        unused += list(self.encoder.blocks)[self.depth :]
        if self.plan.freeze_embeddings:
            unused.append(self.embeddings.tokens)
        if "recovery" not in self.active:
            unused.append(self.word_recovery)
        for module in filter(None, unused):
            module.requires_grad_(False)
        self.output_bias.requires_grad_("words" in self.active)
        if self.plan.learning_blocks is not None:
            self.requires_grad_(False)
            learning = [self.embeddings.new_rows, *self.encoder.blocks[: self.plan.learning_blocks]]
            for module in filter(None, learning):
                module.requires_grad_(True)

    def output_layer(self) -> tuple[Tensor, Tensor, int]:
        """Returns this rank's rows of the tied output, their bias, and the first one's token."""
        tokens = self.embeddings.tokens
        bias, share, new_rows = self.output_bias, tokens.share, self.embeddings.new_rows
        table = new_rows.patched_table(tokens) if new_rows else tokens.weight
        if len(share) < len(bias):  # this rank's part of the vocabulary is padded
            return table[: len(share)], bias[: len(share)], share.start
        return table, bias, share.start

    def encode(self, batch: Batch, layer: int | None = None) -> Tensor:
        """Returns the states [T, h] after block `layer`, or the last. 0 is the embeddings."""
        return self.encode_layers(batch, [self.config.layers if layer is None else layer])[0]

    def encode_layers(
        self, batch: Batch, layers: Sequence[int], firsts_only: bool = False
    ) -> list[Tensor]:
        """Returns the states [T, h] after each of `layers`, from one pass.

        With `firsts_only`, the deepest has only each sequence's first state, and zeros elsewhere.
        """
        embedded = self.embeddings(batch.tokens, batch.positions, batch.languages, batch.types)
        if "recovery" in self.plan.heads:
            recovered = self.word_recovery(embedded, batch.recovery)
            ordinary = embedded[: sum(batch.packing.lengths) - len(recovered)]
            embedded = torch.cat([ordinary, recovered])
        positions = batch.positions[: len(embedded)]
        rows = batch.packing.bounds[:-1].long() if firsts_only else None
        states: list[Tensor] = self.encoder(
            embedded, batch.packing, layers, positions, rows, batch.lower_packing
        )
        return states

    def forward(self, batch: Batch, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the loss, and each group's sums of losses and right answers, [groups, 2].

        A target counts `weights[its group]` in the loss. Every head of the plan runs, on zero rows
        if need be, because ZeRO aborts if the ranks use different parameters.
        """
        layers = self.config.sentence_layer, self.depth
        firsts_only = self.active == {"classifier"} and not self.config.mean_pooling
        sentence, last = self.encode_layers(batch, layers, firsts_only)
        encoded = Encoded(self, batch, last, sentence, weights)
        results = [head.score(encoded) for name, head in HEADS.items() if name in self.active]
        totals = weights.new_zeros(len(weights), 2, dtype=torch.float64)
        for result in results:
            totals.index_add_(0, result.groups, result.scores.double())
        return torch.stack([result.loss for result in results]).sum(), totals

    def initial_weights(
        self, seed: int, only: tuple[str, ...] = ("",)
    ) -> Iterator[tuple[str, Tensor]]:
        """Yields the name and starting value of each parameter that has a prefix in `only`.

        Each value is a whole fp32 tensor, which depends only on the seed and its name.
        """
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
