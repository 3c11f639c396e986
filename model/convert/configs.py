"""Converts a model's shape to and from the config.json of `transformers`."""

from collections.abc import Mapping
from typing import Any

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.model.families import FAMILIES


def config_from_transformers(theirs: Mapping[str, Any], source: str) -> ModelConfig:
    """Reads a config.json, and refuses a model that our encoder cannot reproduce."""
    kind, readable = theirs.get("model_type"), {n: f for n, f in FAMILIES.items() if f.read_config}
    for architecture, family in readable.items():
        if family.model_type == kind and family.read_config:
            for name, value in {**family.assumed, "tie_word_embeddings": True}.items():
                if theirs.get(name, value) != value:
                    raise UserError(
                        f"{source} has {name} = {theirs[name]}; only {value} is supported"
                    )
            try:
                shape, eps = family.read_config(theirs), theirs.get("layer_norm_eps", 1e-12)
                return ModelConfig(architecture=architecture, eps=eps, **shape)
            except (KeyError, TypeError, AttributeError) as error:
                raise UserError(f"the config.json of {source} is incomplete: {error}") from None
    supported = " and ".join(family.model_type for family in readable.values())
    raise UserError(f"{source} is of the architecture {kind}; supported are {supported}")


def config_for_transformers(config: ModelConfig, ids: Mapping[str, int]) -> dict[str, Any]:
    """Returns the content of a config.json. `ids` gives the bos, eos, pad, unk and mask tokens."""
    shared: dict[str, Any] = {"vocab_size": config.vocab_size, "layer_norm_eps": config.eps}
    shared |= {f"{role}_token_id": ids[role] for role in ("bos", "eos", "pad")}
    if kind := {"scores": "regression", "multilabel": "multi_label_classification"}.get(
        config.task
    ):
        shared["problem_type"] = kind
    if config.labels:
        shared["id2label"] = dict(enumerate(config.labels))
        shared["label2id"] = {label: number for number, label in enumerate(config.labels)}
    return {
        "model_type": config.family.model_type,
        **shared,
        **config.family.write_config(config, ids),
    }
