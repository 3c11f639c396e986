"""BERT (Devlin and others, 2019), and so mBERT, LaBSE, multilingual MiniLM and the small E5."""

from collections.abc import Mapping
from typing import Any

from unicoder.model.families.family import Architecture, Family


def block(layer: int, _: int, base: str = "bert") -> list[str]:
    """Names a block's modules in `transformers`, in the order that `Family.block` gives."""
    attention = "self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"
    feed_forward = "intermediate.dense", "output.dense", "output.LayerNorm"
    modules = *(f"attention.{module}" for module in attention), *feed_forward
    return [f"{base}.encoder.layer.{layer}.{module}" for module in modules]


def embedding_names(base: str) -> dict[str, str]:
    return {
        "embeddings.tokens.weight": f"{base}.embeddings.word_embeddings.weight",
        "embeddings.positions.weight": f"{base}.embeddings.position_embeddings.weight",
        "embeddings.token_type": f"{base}.embeddings.token_type_embeddings.weight",
        "encoder.norm": f"{base}.embeddings.LayerNorm",
    }


def write_config(config: Any, _: Mapping[str, int]) -> dict[str, Any]:
    """Writes a model's shape as BERT and its descendants do."""
    return {
        "num_hidden_layers": config.layers,
        "hidden_size": config.hidden,
        "num_attention_heads": config.heads,
        "intermediate_size": config.feed_forward,
        "max_position_embeddings": config.positions + 2 * config.switches.roberta_input,
        "type_vocab_size": 1 + config.switches.segments,
    }


def read_config(theirs: Mapping[str, Any], first_position: int = 0) -> dict[str, Any]:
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


FAMILY = Family(
    Architecture(pre_norm=False, output_transform=True, eps=1e-12, segments=True),
    "bert",
    {
        **embedding_names("bert"),
        "transform.dense": "cls.predictions.transform.dense",
        "transform.norm": "cls.predictions.transform.LayerNorm",
        "output_bias": "cls.predictions.bias",
    },
    block,
    {"classifier.dense": "bert.pooler.dense", "classifier.scores": "classifier"},
    write_config,
    read_config,
    assumed={"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False},
    base="bert",
)
