"""What the one encoder class, and the converter, need to know of a family of models."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

LANGUAGES = "embeddings.languages.weight"


class Architecture(NamedTuple):
    """The options in which one family's encoder differs from another's."""

    pre_norm: bool  # LayerNorm before each sub-layer, rather than after its residual sum
    output_transform: bool  # dense + GELU + LayerNorm before the tied output
    eps: float
    roberta_input: bool = False  # positions start at row 2, and one token-type row is added
    segments: bool = False  # two token-type rows tell the texts of a pair apart
    rotary: bool = False  # rotary positions in place of learnt ones, and local attention
    gated: bool = False  # GeGLU in place of GELU
    biases: bool = True
    # With `pre_norm`: whether the embeddings' LayerNorm applies to the residual stream too.
    normed_input: bool = False
    task_transform: bool = False  # dense + GELU + LayerNorm before a task's head as well


class Family(NamedTuple):
    """A family of models: its architecture, and how `transformers` names and configures it.

    `names` and `classifier` map our names to those of `transformers`. One of ours that ends in
    `norm`, `dense` or `scores` stands for both of that module's tensors.
    """

    switches: Architecture
    model_type: str  # in their config.json
    names: Mapping[str, str]  # of the weights outside the blocks
    # Given a block's number, and how many there are, the names of its query, key, value, output,
    # first norm, up, down and second norm. A module that fuses the first three is named for each.
    block: Callable[[int, int], list[str]]
    classifier: Mapping[str, str]
    write_config: Callable[[Any, Mapping[str, int]], dict[str, Any]]  # takes a `ModelConfig`
    read_config: Callable[[Mapping[str, Any]], dict[str, Any]] | None = None  # gives its fields
    assumed: Mapping[str, Any] = {}  # their settings that our encoder takes for granted
    takes_languages: bool = False  # whether their class can be told each token's language
    base: str = ""  # the prefix of the encoder's own weights, which a model with no head omits
    span: str = "qa_outputs"  # their layer that scores an answer's start and end


def bert_block(block: str, first_norm: str, second_norm: str) -> list[str]:
    """Names a block's modules as BERT and its descendants do."""
    return [
        *(f"{block}.attention.self.{part}" for part in ("query", "key", "value")),
        f"{block}.attention.output.dense", first_norm,
        f"{block}.intermediate.dense", f"{block}.output.dense", second_norm,
    ]  # fmt: skip


def bert_config(config: Any, _: Mapping[str, int]) -> dict[str, Any]:
    """Writes a model's shape as BERT and its descendants do."""
    return {
        "num_hidden_layers": config.layers,
        "hidden_size": config.hidden,
        "num_attention_heads": config.heads,
        "intermediate_size": config.feed_forward,
        "max_position_embeddings": config.positions + 2 * config.switches.roberta_input,
        "type_vocab_size": 1 + config.switches.segments,
    }


def read_bert_config(theirs: Mapping[str, Any], first_position: int = 0) -> dict[str, Any]:
    """Returns the fields of `ModelConfig` that the config.json of BERT or a descendant gives."""
    return {
        "vocab_size": theirs["vocab_size"],
        "languages": (),
        "layers": theirs["num_hidden_layers"],
        "hidden": theirs["hidden_size"],
        "heads": theirs["num_attention_heads"],
        "language_embeddings": False,
        "positions": theirs["max_position_embeddings"] - first_position,
        "feed_forward": theirs["intermediate_size"],
    }
