"""Loads an export with its stock classes, and compares its outputs with ours."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.tasks.classify import Classify, TextTask, windows
from unicoder.trainer.tasks.task import Encoding

PROBES = ["The cat, they say, slept for 14 hours.", "Ça va très bien", "Кошка спит."]
CLASSES = {
    None: "MaskedLM",
    "classifier": "SequenceClassification",
    "tagger": "TokenClassification",
    "span": "QuestionAnswering",
}


def their_class(config: ModelConfig) -> Any:
    import transformers

    return getattr(transformers, f"AutoModelFor{CLASSES[config.task_head]}")


def opened(folder: Path, config: ModelConfig) -> tuple[Any, Any]:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder), their_class(config).from_pretrained(folder)


def largest_difference(folder: Path, ours: Embedder, lang: str | None, sentences: bool) -> float:
    """Returns the export's largest error on a few texts, as a share of our largest output."""
    checks = {None: _model_outputs, "classifier": _label_outputs}
    outputs = checks.get(ours.model.config.task_head, _token_outputs)
    pairs = (_sentence_outputs if sentences else outputs)(folder, ours, lang)
    return float(torch.stack([(a - b).abs().max() / a.abs().max() for a, b in pairs]).max())


@torch.no_grad()
def _model_outputs(folder: Path, ours: Embedder, lang: str | None) -> list[tuple[Tensor, Tensor]]:
    """Returns our logits and the export's, each computed through its own tokenizer."""
    tokenizer, model = opened(folder, ours.model.config)
    pairs, own = [], ours.model
    for probe in PROBES:
        ids = tokenizer(probe, return_tensors="pt")["input_ids"]
        (our_ids,) = ours.tokenizer.encode([probe])
        if ids[0, 1:-1].tolist() != our_ids:
            raise UserError(f"the exported tokenizer cuts {probe!r} differently, so it is not kept")
        row = (getattr(model.config, "lang2id", None) or {}).get(lang)
        theirs = model(ids, **({} if row is None else {"langs": torch.full_like(ids, row)})).logits
        states = torch.from_numpy(ours.token_states([our_ids], lang, [own.config.layers])[0][0])
        if own.config.switches.output_transform:
            states = own.get_submodule("transform")(states)
        logits = F.linear(states, own.embeddings.tokens.weight, own.output_bias)
        pairs.append((_centred(logits), _centred(theirs[0, 1:-1])))
    return pairs


def _centred(logits: Tensor) -> Tensor:
    return logits - logits.mean(1, keepdim=True)


def _label_outputs(folder: Path, ours: Embedder, lang: str | None) -> list[tuple[Tensor, Tensor]]:
    """Returns our probabilities and those of the export's pipeline, for a text and for a pair."""
    from transformers import pipeline

    theirs = pipeline("text-classification", str(folder), device="cpu", top_k=None)
    config, pairs = ours.model.config, []
    task = Classify(labels=config.labels).of_model(config)  # as the pipeline reads any task's head
    assert isinstance(task, TextTask)
    for texts in (PROBES[:1], PROBES[1:]):
        (scores,) = theirs([dict(zip(("text", "text_pair"), texts, strict=False))])
        found = {score["label"]: score["score"] for score in scores}
        own = task.activation(task.logits(ours, [texts], lang)[0], ours.model.config)[0]
        pairs.append((own, torch.tensor([found[label] for label in task.labels])))
    return pairs


@torch.no_grad()
def _token_outputs(folder: Path, ours: Embedder, lang: str | None) -> list[tuple[Tensor, Tensor]]:
    """Returns our scores of each token and theirs, for a tagger or for answer spans."""
    (tokenizer, model), pairs = opened(folder, ours.model.config), []
    for texts in (PROBES[:1], PROBES[1:]):
        outputs = model(**tokenizer(*texts, return_tensors="pt"))
        theirs = outputs.logits if "logits" in outputs else torch.stack(outputs[:2], dim=2)
        (example,) = windows(texts, Encoding.of(ours, lang))
        if example.length != theirs.shape[1]:
            raise UserError(f"the exported tokenizer cuts {texts} differently, so it is not kept")
        pairs.append((ours.token_scores([example])[0], theirs[0]))
    return pairs


def _sentence_outputs(
    folder: Path, ours: Embedder, lang: str | None
) -> list[tuple[Tensor, Tensor]]:
    from sentence_transformers import SentenceTransformer

    own = ours.model.config.sentences
    probes = [*PROBES, " ".join(PROBES * (own.length // 20))] if own else PROBES  # to be cut
    theirs = SentenceTransformer(str(folder), device="cpu").encode(probes, convert_to_tensor=True)
    return [(torch.from_numpy(ours.embed(probes, lang)), theirs)]
