"""Megatron's BERT (Shoeybi and others, 2019), which normalises before each sub-layer."""

from unicoder.model.families.family import (
    LANGUAGES,
    Architecture,
    Family,
    bert_block,
    bert_config,
    read_bert_config,
)


def block(layer: int, layers: int) -> list[str]:
    """Names a block's modules. Each of our norms ends a sub-layer; theirs begins the next."""
    name = f"bert.encoder.layer.{layer}"
    following = f"layer.{layer + 1}.attention.ln" if layer + 1 < layers else "ln"
    return bert_block(name, f"{name}.ln", f"bert.encoder.{following}")


FAMILY = Family(
    Architecture(pre_norm=True, output_transform=True, eps=1e-5),
    "megatron-bert",
    {
        "embeddings.tokens.weight": "bert.embeddings.word_embeddings.weight",
        "embeddings.positions.weight": "bert.embeddings.position_embeddings.weight",
        LANGUAGES: "bert.embeddings.token_type_embeddings.weight",
        "encoder.norm": "bert.encoder.layer.0.attention.ln",
        "transform.dense": "cls.predictions.transform.dense",
        "transform.norm": "cls.predictions.transform.LayerNorm",
        "output_bias": "cls.predictions.bias",
    },
    block,
    {"classifier.dense": "bert.pooler.dense", "classifier.scores": "classifier"},
    bert_config,
    read_bert_config,
    assumed={"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False},
    base="bert",
)
