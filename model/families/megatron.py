"""Megatron's BERT (Shoeybi and others, 2019), which normalises before each sub-layer."""

from unicoder.model.families import bert
from unicoder.model.families.family import LANGUAGES, Architecture


def block(layer: int, layers: int) -> list[str]:
    """Names a block's modules. Each of our norms ends a sub-layer; theirs begins the next."""
    *attention, _, up, down, _ = bert.block(layer, layers)
    following = f"layer.{layer + 1}.attention.ln" if layer + 1 < layers else "ln"
    return [*attention, f"bert.encoder.layer.{layer}.ln", up, down, f"bert.encoder.{following}"]


FAMILY = bert.FAMILY._replace(
    switches=Architecture(pre_norm=True, output_transform=True, eps=1e-5),
    model_type="megatron-bert",
    names={
        **bert.FAMILY.names,
        LANGUAGES: "bert.embeddings.token_type_embeddings.weight",
        "encoder.norm": "bert.encoder.layer.0.attention.ln",
    },
    block=block,
)
