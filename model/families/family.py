"""What the encoder and the converter need to know of a family of models."""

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
    # Takes a block's number and the count of blocks, and names its query, key, value, output, first
    # norm, up, down and second norm modules. One that fuses the first three is listed three times.
    block: Callable[[int, int], list[str]]
    classifier: Mapping[str, str]
    write_config: Callable[[Any, Mapping[str, int]], dict[str, Any]]  # takes a `ModelConfig`
    read_config: Callable[[Mapping[str, Any]], dict[str, Any]] | None = None  # gives its fields
    assumed: Mapping[str, Any] = {}  # their settings that our encoder takes for granted
    takes_languages: bool = False  # whether their class can be told each token's language
    base: str = ""  # the prefix of the encoder's own weights, which a model with no head omits
    span: str = "qa_outputs"  # their layer that scores an answer's start and end
