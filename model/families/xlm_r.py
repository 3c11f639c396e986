"""XLM-RoBERTa (Conneau and others, 2020)."""

from functools import partial

from unicoder.model.families import bert
from unicoder.model.families.family import Architecture, Family

FAMILY = Family(
    Architecture(pre_norm=False, output_transform=True, eps=1e-5, roberta_input=True),
    "xlm-roberta",
    {
        **bert.embedding_names("roberta"),
        "transform.dense": "lm_head.dense",
        "transform.norm": "lm_head.layer_norm",
        "output_bias": "lm_head.bias",
    },
    partial(bert.block, base="roberta"),
    {"classifier.dense": "classifier.dense", "classifier.scores": "classifier.out_proj"},
    bert.write_config,
    partial(bert.read_config, first_position=2),
    assumed={"hidden_act": "gelu", "position_embedding_type": "absolute", "pad_token_id": 1},
    base="roberta",
)
