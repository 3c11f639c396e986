"""Converts a model's shape to and from the config.json of `transformers`."""

from collections.abc import Mapping
from typing import Any

from unicoder.errors import UserError
from unicoder.model.config import MULTI_LABEL, REGRESSION, ModelConfig
from unicoder.model.families import FAMILIES

# What their config.json has no place for is kept under a key of our own, for when it is reopened.
OURS = "unicoder"
_KEPT = "task", "paired", "unanswerable", "sentence_layer", "new_pieces", "links_at", "reads"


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
                fields = {"eps": theirs.get("layer_norm_eps", 1e-12), **family.read_config(theirs)}
                return ModelConfig(architecture=architecture, **fields, **_task_of(theirs))
            except ValueError as error:
                raise UserError(f"the config.json of {source}: {error}") from None
            except (KeyError, TypeError, AttributeError) as error:
                raise UserError(f"the config.json of {source} is incomplete: {error}") from None
    supported = ", ".join(family.model_type for family in readable.values())
    raise UserError(f"{source} is of the architecture {kind}; supported are {supported}")


def _task_of(theirs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields that describe a fine-tuned model's head, if it is one that we have."""
    kind, ours = "".join(theirs.get("architectures") or ()), theirs.get(OURS, {})
    kept = {name: ours[name] for name in _KEPT if name in ours}
    names = theirs.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}  # which they leave unsaid
    labels = tuple(str(names[key]) for key in sorted(names, key=int))
    if kind.endswith("TokenClassification"):
        return kept | {"labels": labels, "head": "tagger"}
    if kind.endswith(("QuestionAnswering", "QuestionAnsweringSimple")):
        return kept | {"labels": labels, "head": "span"}
    pooling = theirs.get("summary_type") or "cls"  # of XLM's kinds, we have only this one
    if kind.endswith("SequenceClassification") and pooling in ("cls", "first"):
        problem = theirs.get("problem_type")
        if problem not in (REGRESSION, MULTI_LABEL):
            problem = REGRESSION if len(labels) == 1 else ""
        sigmoid = problem == REGRESSION and _is_sigmoid(theirs)
        own = {"labels": labels, "problem_type": problem, "sigmoid": sigmoid}
        return {"paired": None} | kept | own
    return kept


def _is_sigmoid(theirs: Mapping[str, Any]) -> bool:
    """Whether a single score is the sigmoid of its logit: as `CrossEncoder` says, or a pipeline."""
    named = theirs.get("sentence_transformers", {}).get("activation_fn")
    named = named or theirs.get("sbert_ce_default_activation_function")
    if named and not named.endswith(("Sigmoid", "Identity")):
        raise ValueError(f"activation_fn = {named} is not supported")
    return bool(named.endswith("Sigmoid") if named else theirs.get("problem_type") != "regression")


def config_for_transformers(config: ModelConfig, ids: Mapping[str, int]) -> dict[str, Any]:
    """Returns the content of a config.json. `ids` gives the bos, eos, pad, unk and mask tokens."""
    shared: dict[str, Any] = {"vocab_size": config.vocab_size, "layer_norm_eps": config.eps}
    shared |= {f"{role}_token_id": ids[role] for role in ("bos", "eos", "pad")}
    if config.problem_type and not config.sigmoid:
        shared["problem_type"] = config.problem_type
    if config.labels:
        shared["id2label"] = dict(enumerate(config.labels))
        shared["label2id"] = {label: number for number, label in enumerate(config.labels)}
    return {
        "model_type": config.family.model_type,
        **shared,
        OURS: {name: getattr(config, name) for name in _KEPT},
        **config.family.write_config(config, ids),
    }
