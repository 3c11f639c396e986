"""ModernBERT (Warner and others, 2024), and so mmBERT (Marone and others, 2025)."""

from collections.abc import Mapping
from typing import Any

from unicoder.model.families import bert
from unicoder.model.families.family import Architecture, Family

GLOBAL, LOCAL = "full_attention", "sliding_attention"


def block(layer: int, layers: int) -> list[str]:
    """Names a block's modules. Each of our norms ends a sub-layer; theirs begins the next."""
    own = *["attn.Wqkv"] * 3, "attn.Wo", "mlp_norm", "mlp.Wi", "mlp.Wo"
    following = f"layers.{layer + 1}.attn_norm" if layer + 1 < layers else "final_norm"
    return [*(f"model.layers.{layer}.{module}" for module in own), f"model.{following}"]


def read_config(theirs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of `ModelConfig`, as `transformers` 4 or 5 spells them."""
    shape, rope = bert.read_config(theirs), theirs.get("rope_parameters") or {}
    every = theirs.get("global_attn_every_n_layers", 3)
    if kinds := theirs.get("layer_types"):
        every = [*kinds[1:], GLOBAL].index(GLOBAL) + 1
        if kinds != [LOCAL if layer % every else GLOBAL for layer in range(shape["layers"])]:
            raise ValueError("layer_types must have global attention at even intervals")
    rope_types = {each.get("rope_type") for each in rope.values()}
    if theirs.get("rope_scaling") or rope_types - {"default", None}:
        raise ValueError("scaled rotary positions are not supported")
    wide = rope.get(GLOBAL, {}).get("rope_theta") or theirs.get("global_rope_theta", 160_000)
    near = rope.get(LOCAL, {}).get("rope_theta") or theirs.get("local_rope_theta", 10_000) or wide
    return shape | {
        "eps": theirs.get("norm_eps", 1e-5),
        "rotary_bases": (wide, near),
        "window": theirs.get("local_attention", 128) // 2,
        "global_every": every,
        "mean_pooling": theirs.get("classifier_pooling") == "mean",
        "attention_bias": bool(theirs.get("attention_bias")),
    }


def write_config(config: Any, ids: Mapping[str, int]) -> dict[str, Any]:
    """Returns the entries of config.json, in the older spelling, which both versions read."""
    return bert.write_config(config, ids) | {
        "norm_eps": config.eps,
        "global_rope_theta": float(config.rotary_bases[0]),
        "local_rope_theta": float(config.rotary_bases[1]),
        "local_attention": 2 * config.window,
        "global_attn_every_n_layers": config.global_every,
        "attention_bias": config.attention_bias,
        "cls_token_id": ids["bos"],
        "sep_token_id": ids["eos"],
        "classifier_pooling": "mean" if config.mean_pooling else "cls",
    }


FAMILY = Family(
    Architecture(
        pre_norm=True,
        output_transform=True,
        eps=1e-5,
        rotary=True,
        gated=True,
        biases=False,
        normed_input=True,
        task_transform=True,
    ),
    "modernbert",
    {
        "embeddings.tokens.weight": "model.embeddings.tok_embeddings.weight",
        "encoder.norm": "model.embeddings.norm",
        "transform.dense": "head.dense",
        "transform.norm": "head.norm",
        "output_bias": "decoder.bias",
    },
    block,
    {"classifier.scores": "classifier"},
    write_config,
    read_config,
    assumed={
        **dict.fromkeys(["hidden_activation", "classifier_activation"], "gelu"),
        **dict.fromkeys(["mlp_bias", "norm_bias", "classifier_bias"], False),
        "decoder_bias": True,
    },
    base="model",
    span="classifier",
)
