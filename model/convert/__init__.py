"""Weights to and from `transformers`' models. Only this knows their names."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig

Weights = dict[str, Tensor]
LANGUAGES = "embeddings.languages.weight"
QKV = "attention.qkv"
_ROOTS = {"xlm": "transformer", "xlm-r": "roberta", "megatron": "bert"}
_CLASSIFIERS = {
    "xlm": {"scores": "sequence_summary.summary"},
    "xlm-r": {"dense": "classifier.dense", "scores": "classifier.out_proj"},
    "megatron": {"dense": "bert.pooler.dense", "scores": "classifier"},
}


def _modules(config: ModelConfig, layer: int) -> list[str]:
    """Their query, key, value, output, its norm, up, down, and its norm, for one of our blocks."""
    if config.architecture == "xlm":
        attention = [f"attentions.{layer}.{part}_lin" for part in ("q", "k", "v", "out")]
        feed_forward = [f"ffns.{layer}.lin1", f"ffns.{layer}.lin2"]
        return [*attention, f"layer_norm1.{layer}", *feed_forward, f"layer_norm2.{layer}"]
    block = f"encoder.layer.{layer}"
    norms = f"{block}.attention.output.LayerNorm", f"{block}.output.LayerNorm"
    if config.architecture == "megatron":  # its norms belong to the sub-layer after them
        last = layer == config.layers - 1
        norms = f"{block}.ln", "encoder.ln" if last else f"encoder.layer.{layer + 1}.attention.ln"
    return [
        *(f"{block}.attention.self.{part}" for part in ("query", "key", "value")),
        f"{block}.attention.output.dense", norms[0],
        f"{block}.intermediate.dense", f"{block}.output.dense", norms[1],
    ]  # fmt: skip


def _names(config: ModelConfig) -> Iterator[tuple[str, ...]]:
    """One of our names, then theirs: three for the fused QKV."""
    root = _ROOTS[config.architecture]

    def norm(ours: str, theirs: str) -> list[tuple[str, str]]:
        return [(f"{ours}.gain", f"{theirs}.weight"), (f"{ours}.shift", f"{theirs}.bias")]

    if config.architecture == "xlm":
        yield "embeddings.tokens.weight", f"{root}.embeddings.weight"
        yield "embeddings.positions.weight", f"{root}.position_embeddings.weight"
        yield from [(LANGUAGES, f"{root}.lang_embeddings.weight")] * config.language_embeddings
        yield from norm("encoder.norm", f"{root}.layer_norm_emb")
        yield "output_bias", "pred_layer.proj.bias"
    else:
        yield "embeddings.tokens.weight", f"{root}.embeddings.word_embeddings.weight"
        yield "embeddings.positions.weight", f"{root}.embeddings.position_embeddings.weight"
        # Megatron's token types hold our languages.
        types = "embeddings.token_type" if config.switches.roberta_input else LANGUAGES
        yield types, f"{root}.embeddings.token_type_embeddings.weight"
        first, head, transform, transform_norm = {
            "xlm-r": ("embeddings.LayerNorm", "lm_head", "dense", "layer_norm"),
            "megatron": ("encoder.layer.0.attention.ln", "cls.predictions", "transform.dense",
                         "transform.LayerNorm"),
        }[config.architecture]  # fmt: skip
        yield from norm("encoder.norm", f"{root}.{first}")
        yield from ((f"transform.dense.{p}", f"{head}.{transform}.{p}") for p in ("weight", "bias"))
        yield from norm("transform.norm", f"{head}.{transform_norm}")
        yield "output_bias", f"{head}.bias"

    for ours, theirs in _CLASSIFIERS[config.architecture].items() if config.labels else ():
        yield from ((f"classifier.{ours}.{p}", f"{theirs}.{p}") for p in ("weight", "bias"))

    for layer in range(config.layers):
        block = f"encoder.blocks.{layer}"
        *qkv, output, norm_1, up, down, norm_2 = (f"{root}.{m}" for m in _modules(config, layer))
        for part in ("weight", "bias"):
            yield f"{block}.{QKV}.{part}", *(f"{module}.{part}" for module in qkv)
        for theirs, weight, bias in (
            (output, "attention.output.weight", "after_attention.bias"),
            (up, "feed_forward.up.weight", "feed_forward.bias"),
            (down, "feed_forward.down.weight", "after_feed_forward.bias"),
        ):
            yield f"{block}.{weight}", f"{theirs}.weight"
            yield f"{block}.{bias}", f"{theirs}.bias"
        yield from norm(f"{block}.after_attention", norm_1)
        yield from norm(f"{block}.after_feed_forward", norm_2)


def to_transformers(config: ModelConfig, weights: Mapping[str, Tensor]) -> Weights:
    """Without the tied copies, which `transformers` makes itself, and our two small heads."""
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
    """Every weight must be there, and none be left over but tied copies and the unused pooler."""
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
