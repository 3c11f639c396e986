"""Converts weights to and from `transformers`' models, by the names that their family gives."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.model.families.family import LANGUAGES

Weights = dict[str, Tensor]
QKV = "attention.qkv"
_TOKEN_HEADS = {"tagger": {"tagger.scores": "classifier"}, "span": {"span.scores": "qa_outputs"}}


def _tensors(ours: str, theirs: str) -> list[tuple[str, str]]:
    """Expands a module's name into those of its two tensors; a tensor's name stays as it is."""
    if ours.endswith(("norm", "after_attention", "after_feed_forward")):
        return [(f"{ours}.gain", f"{theirs}.weight"), (f"{ours}.shift", f"{theirs}.bias")]
    if ours.endswith(("dense", "scores")):
        return [(f"{ours}.{part}", f"{theirs}.{part}") for part in ("weight", "bias")]
    return [(ours, theirs)]


def _names(config: ModelConfig) -> Iterator[tuple[str, ...]]:
    """Yields each of our names followed by theirs, of which the fused QKV has three."""
    family = config.family
    names = {
        **family.names,
        **{**_TOKEN_HEADS, "classifier": family.classifier}.get(config.task_head or "", {}),
    }
    if family.takes_languages and not config.language_embeddings:
        del names[LANGUAGES]
    for layer in range(config.layers):
        block = f"encoder.blocks.{layer}"
        *qkv, output, first_norm, up, down, second_norm = family.block(layer, config.layers)
        for part in ("weight", "bias"):
            yield f"{block}.{QKV}.{part}", *(f"{module}.{part}" for module in qkv)
        names |= {
            f"{block}.attention.output.weight": f"{output}.weight",
            f"{block}.after_attention.bias": f"{output}.bias",
            f"{block}.after_attention": first_norm,
            f"{block}.feed_forward.up.weight": f"{up}.weight",
            f"{block}.feed_forward.bias": f"{up}.bias",
            f"{block}.feed_forward.down.weight": f"{down}.weight",
            f"{block}.after_feed_forward.bias": f"{down}.bias",
            f"{block}.after_feed_forward": second_norm,
        }
    for ours, theirs in names.items():
        yield from _tensors(ours, theirs)


def to_transformers(config: ModelConfig, weights: Mapping[str, Tensor]) -> Weights:
    """Returns our weights under the names, and in the layout, that `transformers` uses.

    It leaves out the tied copies, which `transformers` makes itself, and the weights of word
    recovery and the pair classifier.
    """
    converted = {}
    for ours, *theirs in _names(config):
        if ours == LANGUAGES and not config.language_embeddings:
            converted[theirs[0]] = torch.zeros(1, config.hidden)
        elif QKV in ours:
            parts = weights[ours].unflatten(0, (config.heads, 3, -1)).transpose(0, 1).flatten(1, 2)
            converted |= dict(zip(theirs, map(torch.clone, parts), strict=True))
        else:
            converted[theirs[0]] = weights[ours]
    return converted


def from_transformers(config: ModelConfig, weights: Mapping[str, Tensor], source: str) -> Weights:
    """Returns a `transformers` model's weights under our names, in fp32.

    Every weight must be there, and none may be left over but tied copies and the unused pooler.
    """
    names = list(_names(config))
    expected = {name for _, *theirs in names for name in theirs}
    spare = (".pooler.", ".decoder.", "pred_layer.proj.weight", "position_ids", "token_type_ids")
    unexpected = [n for n in weights.keys() - expected if not any(part in n for part in spare)]
    for problem, found in (("lacks", expected - weights.keys()), ("has unexpected", unexpected)):
        if found:
            raise UserError(
                f"{source} {problem} weights, {len(found)} in all, such as {min(found)}; "
                "give a masked language model, with its output layer"
            )
    converted = {}
    for ours, *theirs in names:
        parts = [weights[name].float() for name in theirs]
        if QKV in ours:
            for name, part in zip(theirs, parts, strict=True):
                if part.shape != (shape := (config.hidden,) * (1 + name.endswith("weight"))):
                    raise UserError(f"{source}: {name} is {list(part.shape)}, not {list(shape)}")
            parts = [
                torch.stack([p.unflatten(0, (config.heads, -1)) for p in parts], 1).flatten(0, 2)
            ]
        converted[ours] = parts[0][:1] if ours == "embeddings.token_type" else parts[0]
    return converted
