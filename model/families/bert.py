"""BERT (Devlin and others, 2019), and so mBERT, LaBSE, multilingual MiniLM and the small E5."""

from unicoder.model.families.family import (
    Architecture,
    Family,
    bert_block,
    bert_config,
    read_bert_config,
)


def block(layer: int, _: int) -> list[str]:
    """Names a block's modules in `transformers`, in the order that `Family.block` gives."""
    name = f"bert.encoder.layer.{layer}"
    return bert_block(name, f"{name}.attention.output.LayerNorm", f"{name}.output.LayerNorm")


FAMILY = Family(
    Architecture(pre_norm=False, output_transform=True, eps=1e-12, segments=True),
    "bert",
    {
        "embeddings.tokens.weight": "bert.embeddings.word_embeddings.weight",
        "embeddings.positions.weight": "bert.embeddings.position_embeddings.weight",
        "embeddings.token_type": "bert.embeddings.token_type_embeddings.weight",
        "encoder.norm": "bert.embeddings.LayerNorm",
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
