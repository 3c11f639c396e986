"""Converts weights to and from `transformers`' models, by the names that their family gives."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.model.families.family import LANGUAGES
from unicoder.model.unicoder import Unicoder

Weights = dict[str, Tensor]
QKV = "attention.qkv"
POSITIONS, TYPES = "embeddings.positions.weight", "embeddings.token_type"
LANGUAGE_MODEL = "transform.", "output_bias"  # our weights that a bare encoder lacks
_IGNORED = ".pooler.", "position_ids", "token_type_ids"
_OLD_SUFFIXES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


class _Match(NamedTuple):
    """Tensors of ours and of theirs that hold the same rows, once each side's are joined."""

    ours: tuple[str, ...]
    theirs: tuple[str, ...]


def _tensors(ours: str, theirs: str) -> list[tuple[str, str]]:
    """Expands a module's name into those of its two tensors; a tensor's name stays as it is."""
    if ours.endswith(("norm", "after_attention", "after_feed_forward")):
        return [(f"{ours}.gain", f"{theirs}.weight"), (f"{ours}.shift", f"{theirs}.bias")]
    if ours.endswith(("dense", "scores")):
        return [(f"{ours}.{part}", f"{theirs}.{part}") for part in ("weight", "bias")]
    return [(ours, theirs)]


def _task_names(config: ModelConfig) -> dict[str, str]:
    family, head = config.family, config.task_head
    heads = {
        "classifier": family.classifier,
        "tagger": {"tagger.scores": "classifier"},
        "span": {"span.scores": family.span},
    }
    names = dict(heads.get(head or "", {}))
    if head and config.switches.task_transform:
        names |= {f"{head}.{m}": family.names[m] for m in ("transform.dense", "transform.norm")}
    return names


def _candidates(config: ModelConfig) -> Iterator[_Match]:
    """Yields the names of every weight that the family might have."""
    names = {**config.family.names, **_task_names(config)}
    for layer in range(config.layers):
        block = f"encoder.blocks.{layer}"
        *qkv, output, first_norm, up, down, second_norm = config.family.block(layer, config.layers)
        for part in ("weight", "bias"):
            theirs = tuple(f"{module}.{part}" for module in dict.fromkeys(qkv))
            yield _Match((f"{block}.{QKV}.{part}",), theirs)
        inner = ("up", "gate") if config.switches.gated else ("up",)
        yield _Match(tuple(f"{block}.feed_forward.{m}.weight" for m in inner), (f"{up}.weight",))
        names |= {
            f"{block}.attention.output.weight": f"{output}.weight",
            f"{block}.after_attention.bias": f"{output}.bias",
            f"{block}.after_attention": first_norm,
            f"{block}.feed_forward.bias": f"{up}.bias",
            f"{block}.feed_forward.down.weight": f"{down}.weight",
            f"{block}.after_feed_forward.bias": f"{down}.bias",
            f"{block}.after_feed_forward": second_norm,
        }
    for module in names.items():
        yield from (_Match((our,), (their,)) for our, their in _tensors(*module))


def _names(config: ModelConfig) -> list[_Match]:
    with torch.device("meta"):
        own = Unicoder(config).state_dict()
    return [match for match in _candidates(config) if match.ours[0] in own]


def _spare_type_table(config: ModelConfig) -> str | None:
    """Names their token-type table, if it stands for language embeddings that this model lacks."""
    unused = not (config.language_embeddings or config.family.takes_languages)
    return config.family.names.get(LANGUAGES) if unused else None


def to_transformers(config: ModelConfig, weights: Mapping[str, Tensor]) -> Weights:
    """Returns our weights under the names, and in the layout, that `transformers` uses.

    It leaves out the tied copies, which `transformers` makes itself, and the weights of word
    recovery and the pair classifier.
    """
    converted: Weights = {}
    for ours, theirs in _names(config):
        whole = torch.cat([weights[name] for name in ours]) if len(ours) > 1 else weights[ours[0]]
        if QKV in ours[0]:
            whole = whole.unflatten(0, (config.heads, 3, -1)).transpose(0, 1).flatten(0, 2)
        converted |= _split(whole, theirs)
    if types := _spare_type_table(config):
        converted[types] = torch.zeros(1, config.hidden)
    return converted


def from_transformers(config: ModelConfig, weights: Mapping[str, Tensor], source: str) -> Weights:
    """Returns a `transformers` model's weights under our names, in fp32.

    All of the encoder must be there, with nothing left over. The language-model head may be
    missing as a whole, and other heads are passed over.
    """
    base, types = f"{config.family.base}.", _spare_type_table(config)
    weights, names = _with_current_names(weights, base), _names(config)
    head = [match for match in names if match.ours[0].startswith(LANGUAGE_MODEL)]
    if config.labels or config.family.names["output_bias"] not in weights:
        names = [match for match in names if match not in head]
    expected = {name for match in names for name in match.theirs} | ({types} if types else set())
    left = (name for name in weights.keys() - expected if name.startswith(base))
    unexpected = [name for name in left if not any(part in name for part in _IGNORED)]
    for problem, found in (("lacks", expected - weights.keys()), ("has unexpected", unexpected)):
        if found:
            raise UserError(
                f"{source} {problem} weights, {len(found)} in all, such as {min(found)}; "
                "they must be those that its config.json describes"
            )
    converted: Weights = {}
    for ours, theirs in names:
        parts = [weights[name].float() for name in theirs]
        if QKV in ours[0]:
            outputs = 3 * config.hidden // len(parts)
            shape = [outputs, config.hidden] if ours[0].endswith("weight") else [outputs]
            for name, part in zip(theirs, parts, strict=True):
                if list(part.shape) != shape:
                    raise UserError(f"{source}: {name} is {list(part.shape)}, not {shape}")
            by_head = torch.cat(parts).unflatten(0, (3, config.heads, -1)).transpose(0, 1)
            parts = [by_head.flatten(0, 2)]
        converted |= _split(parts[0], ours)
    if TYPES in converted:  # a model with one row gets it for the second text too
        rows = [0, min(1, len(converted[TYPES]) - 1)]
        converted[TYPES] = converted[TYPES][rows[: 1 + config.switches.segments]]
    if types:
        converted[POSITIONS] = converted[POSITIONS] + weights[types][0].float()
    return converted


def _split(whole: Tensor, names: tuple[str, ...]) -> Weights:
    parts = map(torch.clone, whole.tensor_split(len(names))) if len(names) > 1 else [whole]
    return dict(zip(names, parts, strict=True))


def _with_current_names(weights: Mapping[str, Tensor], base: str) -> Weights:
    """Gives a bare encoder's weights, and the first BERT's, the names of today's classes."""
    prefix = "" if any(name.startswith(base) for name in weights) else base
    renamed = {}
    for name, tensor in weights.items():
        suffix = ".".join(name.split(".")[-2:])
        renamed[prefix + name.removesuffix(suffix) + _OLD_SUFFIXES.get(suffix, suffix)] = tensor
    return renamed
