"""XLM-RoBERTa (Conneau and others, 2020)."""

from functools import partial

from unicoder.model.families.family import (
    Architecture,
    Family,
    bert_block,
    bert_config,
    read_bert_config,
)


def block(layer: int, _: int) -> list[str]:
    """Names a block's modules in `transformers`, in the order that `Family.block` gives."""
    name = f"roberta.encoder.layer.{layer}"
    return bert_block(name, f"{name}.attention.output.LayerNorm", f"{name}.output.LayerNorm")


FAMILY = Family(
    Architecture(pre_norm=False, output_transform=True, eps=1e-5, roberta_input=True),
    "xlm-roberta",
    {
        "embeddings.tokens.weight": "roberta.embeddings.word_embeddings.weight",
        "embeddings.positions.weight": "roberta.embeddings.position_embeddings.weight",
        "embeddings.token_type": "roberta.embeddings.token_type_embeddings.weight",
        "encoder.norm": "roberta.embeddings.LayerNorm",
        "transform.dense": "lm_head.dense",
        "transform.norm": "lm_head.layer_norm",
        "output_bias": "lm_head.bias",
    },
    block,
    {"classifier.dense": "classifier.dense", "classifier.scores": "classifier.out_proj"},
    bert_config,
    partial(read_bert_config, first_position=2),
    assumed={"hidden_act": "gelu", "position_embedding_type": "absolute", "pad_token_id": 1},
    base="roberta",
)
