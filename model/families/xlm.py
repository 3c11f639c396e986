"""XLM (Lample and Conneau, 2019), which is the paper's model."""

from collections.abc import Mapping
from typing import Any

from unicoder.model.families.family import LANGUAGES, Architecture, Family


def block(layer: int, _: int) -> list[str]:
    """Names a block's modules in `transformers`, in the order that `Family.block` gives."""
    attention = (f"attentions.{layer}.{part}_lin" for part in ("q", "k", "v", "out"))
    rest = (
        f"layer_norm1.{layer}",
        f"ffns.{layer}.lin1",
        f"ffns.{layer}.lin2",
        f"layer_norm2.{layer}",
    )
    return [f"transformer.{module}" for module in (*attention, *rest)]


def read_config(theirs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of `ModelConfig` that XLM's config.json gives."""
    has_languages = theirs.get("n_langs", 1) > 1 and theirs.get("use_lang_emb", True)
    ids = theirs["lang2id"] if has_languages else {}  # required: rows are matched by name
    return {
        "vocab_size": theirs.get("vocab_size") or theirs["n_words"],
        "languages": tuple(sorted(ids, key=lambda language: int(ids[language]))),
        "layers": theirs["n_layers"],
        "hidden": theirs["emb_dim"],
        "heads": theirs["n_heads"],
        "language_embeddings": has_languages,
        "positions": theirs["max_position_embeddings"],
    }


def write_config(config: Any, ids: Mapping[str, int]) -> dict[str, Any]:
    """Returns the entries of config.json that are particular to XLM."""
    languages = config.languages if config.language_embeddings else ()
    return {
        "n_layers": config.layers,
        "emb_dim": config.hidden,
        "n_heads": config.heads,
        "max_position_embeddings": config.positions,
        "n_langs": max(1, len(languages)),
        "use_lang_emb": bool(languages),
        "lang2id": {language: row for row, language in enumerate(languages)},
        "mask_token_id": ids["mask"],
        **{f"{role}_index": token for role, token in ids.items()},
    }


FAMILY = Family(
    Architecture(pre_norm=False, output_transform=False, eps=1e-12),
    "xlm",
    {
        "embeddings.tokens.weight": "transformer.embeddings.weight",
        "embeddings.positions.weight": "transformer.position_embeddings.weight",
        LANGUAGES: "transformer.lang_embeddings.weight",
        "encoder.norm": "transformer.layer_norm_emb",
        "output_bias": "pred_layer.proj.bias",
    },
    block,
    {"classifier.scores": "sequence_summary.summary"},
    write_config,
    read_config,
    assumed={"gelu_activation": True, "causal": False, "asm": False, "is_encoder": True},
    takes_languages=True,
    base="transformer",
)
