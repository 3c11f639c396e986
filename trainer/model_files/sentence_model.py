"""Reads what a `sentence-transformers` folder adds to its encoder.

A key that we do not reproduce is refused by name, unless it has its default value. Asking that
library would load every weight twice, and import whatever classes the folder names.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import REGRESSION, ModelConfig, SentenceConfig
from unicoder.trainer.model_files.huggingface import read_tensor_files

MODULES = "modules.json"
_OLDER_POOLING = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
_ENCODERS = "bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"
_DEFAULTS = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "model_type": "SentenceTransformer",
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
}
_WIDTH = "embedding_dimension word_embedding_dimension"
_KNOWN = {  # the keys that we read, or that do not change a vector
    "Transformer": "max_seq_length do_lower_case unpad_inputs",
    "Pooling": f"{_WIDTH} include_prompt pooling_mode",
    "Dense": "in_features out_features bias activation_function",
    "Normalize": "",
    "WeightedLayerPooling": f"{_WIDTH} layer_start num_hidden_layers",
    "": "__version__ prompts default_prompt_name similarity_fn_name",
}


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _settings(path: Path, kind: str, **defaults: str) -> dict[str, Any]:
    if kind not in _KNOWN:
        raise ValueError(f"its module {kind} is not supported")
    settings: dict[str, Any] = _read(path)
    for key, value in settings.items():
        is_known = key in _KNOWN[kind].split() or key.startswith("pooling_mode_")
        if not is_known and value and value != (_DEFAULTS | defaults).get(key):
            raise ValueError(f"{key} = {json.dumps(value)}, in {path.name}, is not supported")
    return settings


def _modules(folder: Path) -> list[tuple[str, str]]:
    """Returns each module's class, and its folder."""
    return [(each["type"].rpartition(".")[2], each["path"]) for each in _read(folder / MODULES)]


def with_sentences(config: ModelConfig, folder: Path, name: str) -> ModelConfig:
    """Adds the folder's way of making a sentence's vector to `config`, if it has one."""
    if config.labels:  # a reranker, whose last function newer versions of that library keep here
        named = _read(folder / "config_sentence_transformers.json").get("activation_fn")
        is_score = named and config.problem_type == REGRESSION
        return replace(config, sigmoid=named.endswith("Sigmoid")) if is_score else config
    if not (folder / MODULES).exists():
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
    paths = [folder / f"sentence_{encoder}_config.json" for encoder in _ENCODERS]
    path = next(filter(Path.exists, paths), paths[0])
    own = _settings(path, "Transformer", module_output_name="token_embeddings")
    general = _settings(folder / "config_sentence_transformers.json", "")
    tokenizer = _read(folder / "tokenizer_config.json")
    side = tokenizer.get("truncation_side") or _stored_side(folder / "tokenizer.json")
    for key, value in (("truncation_side", side), ("padding_side", tokenizer.get("padding_side"))):
        if str(value).lower() == "left":
            raise ValueError(f"{key} = left is not supported")
    length = own.get("max_seq_length") or tokenizer.get("model_max_length")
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
    for kind, place in _modules(folder):
        if (kind, place) == ("Transformer", ""):
            continue
        settings = _settings(folder / place / "config.json", kind)
        if kind == "Pooling":
            fields["pooling"] = _pooling(settings)
            if prompts and not settings.get("include_prompt", True):
                raise ValueError("its pooling leaves the prompt out")
        elif kind == "Dense" and "pooling" in fields and not fields.get("normalize"):
            activation = settings["activation_function"].rpartition(".")[2]
            shape = {"width": settings["out_features"], "bias": settings["bias"]}
            fields["dense"].append(shape | {"activation": activation})
        elif kind == "Normalize":
            fields["normalize"] = True
        elif kind == "WeightedLayerPooling":  # by which our export picks an inner block
            (shares,) = read_tensor_files(name, place).values()
            (chosen,), *others = shares.nonzero().tolist()
            if others:
                raise ValueError("it mixes several blocks")
            layer = settings["layer_start"] + chosen
        else:
            raise ValueError(f"its module {kind} is not supported in that place")
    return fields, layer


def _stored_side(path: Path) -> str | None:
    """Reads how a tokenizer.json truncates, which it says first, and not its whole vocabulary."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        found = re.search(rb'"truncation":\s*{[^}]*"direction":\s*"(\w+)"', file.read(4096))
        return found[1].decode() if found else None
    return None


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
