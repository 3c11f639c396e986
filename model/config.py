"""The shape of a model."""

from dataclasses import dataclass

from unicoder.errors import UserError, suggest
from unicoder.model.families import FAMILIES
from unicoder.model.families.family import Architecture, Family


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
    # 0 stands for the usual value of each of these.
    feed_forward: int = 0
    eps: float = 0
    sentence_layer: int = 0  # the block whose mean output is a sentence's vector
    labels: tuple[str, ...] = ()  # the classes of a fine-tuned model
    paired: bool = False  # whether the classifier was trained on pairs of texts
    # What a fine-tuned model does, if not choose one label: scores, multilabel, tag or qa.
    task: str = ""
    scale: tuple[float, float] = (0, 1)  # the mean and the deviation of the scores that it learnt
    unanswerable: bool = False  # whether it learnt that a question may have no answer

    def __post_init__(self) -> None:
        if self.architecture not in FAMILIES:
            hint = suggest(self.architecture, FAMILIES)
            raise UserError(f"unknown architecture {self.architecture}; {hint}")
        if self.hidden % self.heads:
            raise UserError(f"hidden ({self.hidden}) must be a multiple of heads ({self.heads})")
        usual = {
            "feed_forward": 4 * self.hidden,
            "eps": self.switches.eps,
            "sentence_layer": round(2 * self.layers / 3),  # where languages are closest
        }
        vars(self).update({name: getattr(self, name) or value for name, value in usual.items()})
        if self.sentence_layer > self.layers:
            raise UserError(
                f"the sentence layer is {self.sentence_layer}, but the last is {self.layers}"
            )

    @property
    def family(self) -> Family:
        return FAMILIES[self.architecture]

    @property
    def task_head(self) -> str | None:
        """The name, in the table of heads, of a fine-tuned model's."""
        return {"tag": "tagger", "qa": "span"}.get(self.task, "classifier") if self.labels else None

    @property
    def switches(self) -> Architecture:
        return self.family.switches

    @property
    def block_parameters(self) -> int:
        """The number of weights in the blocks' matrices: four for attention, two feed-forward."""
        return self.layers * self.hidden * (4 * self.hidden + 2 * self.feed_forward)

    def flops(self, tokens: int, attended: int, targets: int) -> int:
        """Counts the useful floating-point operations of a forward and a backward pass.

        `attended` is the sum of the squared sequence lengths.
        """
        output = self.hidden * (self.vocab_size + self.hidden * self.switches.output_transform)
        attention = 2 * self.layers * self.hidden
        return 6 * (tokens * self.block_parameters + attended * attention + targets * output)
