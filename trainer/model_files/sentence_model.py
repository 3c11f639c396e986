"""Reads what a `sentence-transformers` folder adds to its encoder."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig, SentenceConfig
from unicoder.trainer.model_files.huggingface import read_tensor_files

MODULES = "modules.json"
_OLDER_POOLING = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _modules(folder: Path) -> list[tuple[str, str]]:
    """Returns each module's class, and its folder."""
    return [(each["type"].rpartition(".")[2], each["path"]) for each in _read(folder / MODULES)]


def with_sentences(config: ModelConfig, folder: Path, name: str) -> ModelConfig:
    """Adds the folder's way of making a sentence's vector to `config`, if it has one."""
    if config.labels or not (folder / MODULES).exists():
        return config
    try:
        fields, layer = _fields(config, folder, name)
        sentences = TypeAdapter(SentenceConfig).validate_python(fields)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"cannot reproduce the sentence vectors of {name}: {cause}") from None
    return replace(config, sentences=sentences, sentence_layer=layer)


def _fields(config: ModelConfig, folder: Path, name: str) -> tuple[dict[str, Any], int]:
    """Returns the fields of a `SentenceConfig`, and the block whose states are pooled."""
    own = _read(folder / "sentence_bert_config.json")
    general = _read(folder / "config_sentence_transformers.json")
    length = own.get("max_seq_length") or _read(folder / "tokenizer_config.json").get(
        "model_max_length"
    )
    prompts = general.get("prompts") or {}
    prompts = prompts if any(prompts.values()) else {}  # they save two empty ones by default
    default = general.get("default_prompt_name")
    fields: dict[str, Any] = {
        "length": min(length or config.positions, config.positions),
        "lower_case": own.get("do_lower_case", False),
        "prompts": list(prompts.items()),
        "default_prompt": default if default in prompts else None,
        "dense": [],
    }
    layer = config.layers
    for kind, path in _modules(folder):
        settings = _read(folder / path / "config.json")
        if kind == "Pooling":
            fields["pooling"] = _pooling(settings)
            if prompts and not settings.get("include_prompt", True):
                raise ValueError("its pooling leaves the prompt out")
        elif kind == "Dense" and not (fields.get("normalize") or settings.get("use_residual")):
            activation = settings["activation_function"].rpartition(".")[2]
            shape = {"width": settings["out_features"], "bias": settings["bias"]}
            fields["dense"].append(shape | {"activation": activation})
        elif kind == "Normalize":
            fields["normalize"] = True
        elif kind == "WeightedLayerPooling":  # by which our export picks an inner block
            (shares,) = read_tensor_files(name, path).values()
            (chosen,), *others = shares.nonzero().tolist()
            if others:
                raise ValueError("it mixes several blocks")
            layer = settings["layer_start"] + chosen
        elif (kind, path) != ("Transformer", ""):
            raise ValueError(f"its module {kind} is not supported")
    return fields, layer


def _pooling(settings: dict[str, Any]) -> str:
    older = [key.removeprefix("pooling_mode_") for key, on in settings.items() if on is True]
    modes = settings.get("pooling_mode") or [m for m in older if m != "include_prompt"]
    mode = modes if isinstance(modes, str) else "+".join(modes)
    return _OLDER_POOLING.get(mode, mode)


def dense_weights(folder: Path, name: str) -> Iterator[tuple[str, Tensor]]:
    """Yields the dense layers' weights under our names. An activation follows each layer."""
    for number, path in enumerate(path for kind, path in _modules(folder) if kind == "Dense"):
        for key, tensor in read_tensor_files(name, path).items():
            yield f"sentence.dense.{2 * number}.{key.removeprefix('linear.')}", tensor.float()
