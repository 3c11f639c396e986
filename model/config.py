"""The shape of a model."""

from dataclasses import dataclass, field, replace
from typing import Literal

from unicoder.errors import UserError, suggest
from unicoder.model.families import FAMILIES
from unicoder.model.families.family import Architecture, Family

REGRESSION, MULTI_LABEL = "regression", "multi_label_classification"  # as in `transformers`


@dataclass(frozen=True)
class Dense:
    """A layer that a sentence's vector passes through after pooling."""

    width: int
    bias: bool
    activation: Literal["Tanh", "Identity", "ReLU", "GELU"]  # as `torch.nn` names it


@dataclass(frozen=True)
class SentenceConfig:
    """How a `sentence-transformers` model makes a sentence's vector of its tokens' states."""

    length: int  # the most tokens that it reads
    pooling: Literal["mean", "cls", "max"] = "mean"
    dense: tuple[Dense, ...] = ()
    normalize: bool = False
    lower_case: bool = False
    prompts: tuple[tuple[str, str], ...] = ()  # each name, and the text that goes before a sentence
    default_prompt: str | None = None


@dataclass(frozen=True)
class ModelConfig:
    """A model's family, sizes, languages and labels, which are stored with its weights."""

    vocab_size: int
    languages: tuple[str, ...]
    architecture: str
    layers: int
    hidden: int
    heads: int
    language_embeddings: bool = True
    positions: int = 512
    dropout: float = 0.1
    # For these three, 0 selects the default.
    feed_forward: int = 0
    eps: float = 0
    sentence_layer: int = 0  # the block whose mean output is a sentence's vector
    labels: tuple[str, ...] = ()  # the classes of a fine-tuned model
    paired: bool | None = False  # whether the classifier was trained on pairs; None is unknown
    task: str = ""  # the name of the task that it was fine-tuned for, if that is known
    scale: tuple[float, float] = (0, 1)  # the mean and the deviation of the scores that it learnt
    unanswerable: bool = False  # whether it learnt that a question may have no answer
    # These three apply only to a family with rotary positions.
    rotary_bases: tuple[float, float] = (160_000, 10_000)  # of the global blocks, and the local
    window: int = 64  # the tokens on each side that a local block attends to
    global_every: int = 3  # the first block and every n-th after it attend globally
    sentences: SentenceConfig | None = None  # without it, a sentence's vector is the plain mean
    gist: bool = False  # whether it is pre-trained with the bag-of-words loss
    # Stored runs hold a digest of the `repr`, so these later fields stay out of it.
    head: str = field(default="classifier", repr=False)  # in `HEADS`, if the model has labels
    problem_type: str = field(default="", repr=False)  # a classifier's, unless it picks one class
    attention_bias: bool = field(default=False, repr=False)  # in a family that has no biases
    mean_pooling: bool = field(default=False, repr=False)  # whether a classifier reads the mean
    links_at: int = field(default=0, repr=False)  # the `word_layer`, if not the default
    reads: int = field(default=0, repr=False)  # the tokens of a classifier's window, if not all
    sigmoid: bool = field(default=False, repr=False)  # applied to a single score, as in a reranker
    new_pieces: int = field(default=0, repr=False)  # how many were appended to the vocabulary

    def __post_init__(self) -> None:
        if self.architecture not in FAMILIES:
            hint = suggest(self.architecture, FAMILIES)
            raise UserError(f"unknown architecture {self.architecture}; {hint}")
        if self.hidden % self.heads:
            raise UserError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads})")
        if self.switches.rotary and self.hidden // self.heads % 2:
            raise UserError(f"{self.architecture} needs hidden / heads to be an even number")
        gated = 32 * -(-self.hidden // 12)  # 8/3 of the width, for the same number of weights
        usual = {
            "feed_forward": gated if self.switches.gated else 4 * self.hidden,
            "eps": self.switches.eps,
            "sentence_layer": round(2 * self.layers / 3),  # where languages are closest
        }
        vars(self).update({name: getattr(self, name) or value for name, value in usual.items()})
        vars(self)["gist"] = self.gist and not self.labels  # fine-tuning drops that head
        if self.sentence_layer > self.layers:
            raise UserError(
                f"the sentence layer is {self.sentence_layer}, but the last is {self.layers}"
            )

    def without_task(self) -> "ModelConfig":
        """Returns the encoder's shape, without what fine-tuning has added."""
        names = (
            "labels",
            "task",
            "head",
            "problem_type",
            "scale",
            "unanswerable",
            "reads",
            "sigmoid",
        )
        return replace(self, **{name: getattr(ModelConfig, name) for name in names})

    @property
    def family(self) -> Family:
        return FAMILIES[self.architecture]

    @property
    def task_head(self) -> str | None:
        """The name in `HEADS` of a fine-tuned model's head, or None for any other model."""
        return self.head if self.labels else None

    @property
    def switches(self) -> Architecture:
        return self.family.switches

    @property
    def has_attention_bias(self) -> bool:
        return self.switches.biases or self.attention_bias

    @property
    def vector_width(self) -> int:
        """The length of a sentence's vector."""
        dense = self.sentences.dense if self.sentences else ()
        return dense[-1].width if dense else self.hidden

    @property
    def word_layer(self) -> int:
        """The block whose states align words. A sentence encoder's upper half blurs them."""
        usual = -(-self.layers // 2) if self.sentences else self.sentence_layer
        return min(self.links_at or usual, self.layers)

    @property
    def block_parameters(self) -> int:
        """The number of weights in the blocks' matrices: attention's and the feed-forward's."""
        feed_forward = (2 + self.switches.gated) * self.feed_forward
        return self.layers * self.hidden * (4 * self.hidden + feed_forward)

    def is_local(self, layer: int) -> bool:
        """Tells whether a block, counted from 0, attends only within the `window`."""
        return self.switches.rotary and layer % self.global_every > 0

    def flops(self, tokens: int, attended: int, targets: int) -> int:
        """Counts the useful floating-point operations of a forward and a backward pass.

        `attended` is the sum of the squared sequence lengths.
        """
        output = self.hidden * (self.vocab_size + self.hidden * self.switches.output_transform)
        local = sum(map(self.is_local, range(self.layers)))
        nearby = min(attended, tokens * (2 * self.window + 1))
        attention = 2 * self.hidden * ((self.layers - local) * attended + local * nearby)
        return 6 * (tokens * self.block_parameters + attention + targets * output)
