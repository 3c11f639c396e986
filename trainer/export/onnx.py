"""Turns an export into an ONNX graph, which `onnxruntime` and `tokenizers` alone can serve."""

import logging
import time
import warnings
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unicoder.model.config import ModelConfig
from unicoder.trainer.export.checks import opened
from unicoder.trainer.inference.embedder import Embedder, prompt_text
from unicoder.trainer.tasks.classify import Classify, windows
from unicoder.trainer.tasks.task import Encoding

GRAPH, INPUTS = "onnx/model.onnx", ["input_ids", "attention_mask"]
# The least mean cosine to our outputs with which an export is kept.
LEAST_COSINE = {"fp32": 0.99999, "fp16": 0.999, "int8": 0.95}
BATCH = 32


class Measured(NamedTuple):
    """How an export compares with the model that it was made from, on the same texts."""

    texts: int
    megabytes: float
    texts_a_second: float  # on one thread
    mean_cosine: float
    least_cosine: float
    difference: float  # the largest, as a share of our largest output


class SentenceGraph(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Any:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        return self.model(inputs)["sentence_embedding"]


class TaskGraph(nn.Module):
    """If the model tells two texts apart by token types, it finds those from the `separator`."""

    def __init__(self, model: nn.Module, separator: int | None) -> None:
        super().__init__()
        self.model, self.separator = model, separator

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Any:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        if self.separator is not None:
            ends = (input_ids == self.separator).long()
            inputs["token_type_ids"] = (ends.cumsum(1) > ends).long()
        outputs = self.model(**inputs)
        return outputs.logits if "logits" in outputs else torch.stack(outputs[:2], dim=2)


def write_onnx(source: Path, folder: Path, config: ModelConfig, precision: str) -> None:
    """`source` has an export for `transformers`, or `sentence-transformers` if it has no labels."""
    graph: nn.Module
    if config.labels:
        tokenizer, model = opened(source, config)
        has_types = "token_type_ids" in tokenizer.model_input_names
        graph = TaskGraph(model, tokenizer.sep_token_id if has_types else None)
        length = config.reads or config.positions
    else:
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(str(source), device="cpu")
        graph, tokenizer, length = SentenceGraph(model), model.tokenizer, model.max_seq_length
    sample = tokenizer(["a b c", "a"], padding=True, return_tensors="pt")
    output = "logits" if config.labels else "sentence_embedding"
    axes = {name: {0: "texts", 1: "tokens"} for name in INPUTS}
    axes[output] = {0: "texts"} if config.task_head in (None, "classifier") else axes["input_ids"]
    # The warnings are about branches on shapes, which `measure` tests.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            graph.eval(),
            tuple(sample[name] for name in INPUTS),
            traced := source / "traced.onnx",
            input_names=INPUTS,
            output_names=[output],
            dynamic_axes=axes,
            dynamo=False,
        )
    (folder / GRAPH).parent.mkdir()
    _convert(traced, folder / GRAPH, precision, bool(config.labels))
    backend = tokenizer.backend_tokenizer
    backend.enable_truncation(length)
    backend.enable_padding(pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token)
    backend.save(str(folder / "tokenizer.json"), pretty=False)


def _convert(traced: Path, path: Path, precision: str, has_labels: bool) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    is_large = traced.parent.joinpath("model.safetensors").stat().st_size > 2e9  # protobuf's limit
    if precision == "int8":
        _quantise(traced, path, in_blocks=has_labels)
    elif precision == "fp16":
        onnx.save(convert_float_to_float16(onnx.load(traced), keep_io_types=True), path)
    else:
        onnx.save(onnx.load(traced), path, save_as_external_data=is_large, location="weights")


def _quantise(traced: Path, path: Path, in_blocks: bool) -> None:
    """Gives a scale to each channel of the weights, or to each block of weights and activations.

    Blocks take twice the time. Without them, vectors rank as well, but close labels change places.
    """
    logging.basicConfig()  # or else the next imports would log every node
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    if not in_blocks:
        quantize_dynamic(traced, path, per_channel=True)
        return
    tables = traced.with_name("tables.onnx")
    quantize_dynamic(traced, tables, op_types_to_quantize=["Gather"], use_external_data_format=True)
    quantiser = MatMulNBitsQuantizer(  # the accuracy level 4 multiplies in int8
        str(tables), bits=8, block_size=128, is_symmetric=True, accuracy_level=4
    )
    quantiser.process()
    quantiser.model.save_model_to_file(str(path))


def open_export(folder: Path) -> tuple[Any, Any]:
    """Returns an export's session, on one CPU thread, and its tokenizer."""
    import onnxruntime
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / GRAPH, options, ["CPUExecutionProvider"])
    return session, Tokenizer.from_file(str(folder / "tokenizer.json"))


def measure(folder: Path, ours: Embedder, lang: str | None, texts: Sequence[str]) -> Measured:
    """Serves the export as its card says, and compares its outputs with ours."""
    config = ours.model.config
    session, tokenizer = open_export(folder)
    rows = [[text] for text in sorted(texts, key=len)]
    if config.labels and config.paired is not False:
        rows = [[*first, *second] for first, second in pairwise(rows)]
    prompt = "" if config.labels else prompt_text(config.sentences, None)
    theirs, started = [], time.perf_counter()
    for first in range(0, len(rows), BATCH):
        inputs = [tuple(row) if row[1:] else prompt + row[0] for row in rows[first : first + BATCH]]
        batch = tokenizer.encode_batch(inputs)
        ids, mask = np.array([e.ids for e in batch]), np.array([e.attention_mask for e in batch])
        (outputs,) = session.run(None, {"input_ids": ids, "attention_mask": mask})
        own = zip(outputs, mask.sum(1), strict=True)
        theirs += [torch.from_numpy(out[:size] if out.ndim == 2 else out) for out, size in own]
    speed = len(rows) / (time.perf_counter() - started)
    pairs = [
        (a.flatten(), b.flatten()) for a, b in zip(_ours(ours, rows, lang), theirs, strict=True)
    ]
    if config.task_head == "classifier":  # one text has too few outputs for a cosine of its own
        pairs = [(torch.cat([a for a, _ in pairs]), torch.cat([b for _, b in pairs]))]
    cosines = np.array([F.cosine_similarity(a, b, dim=0) for a, b in pairs])
    difference = max(float((a - b).abs().max() / a.abs().max()) for a, b in pairs)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
    return Measured(len(rows), size, speed, float(cosines.mean()), float(cosines.min()), difference)


def _ours(ours: Embedder, rows: list[list[str]], lang: str | None) -> Sequence[Tensor]:
    config = ours.model.config
    if not config.labels:
        return list(torch.from_numpy(ours.embed([text for (text,) in rows], lang)))
    if config.task_head == "classifier":
        mean, deviation = config.scale
        return list(mean + deviation * Classify(labels=config.labels).logits(ours, rows, lang)[0])
    encoding = Encoding.of(ours, lang)
    return ours.token_scores([windows(row, encoding, truncate=True)[0] for row in rows])
