"""Exports a model for stock `transformers` or `sentence-transformers`, and checks its outputs."""

import json
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.model.convert import to_transformers
from unicoder.model.convert.configs import config_for_transformers
from unicoder.model.families.family import LANGUAGES
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import dump_record, parse_record, sha256
from unicoder.trainer.base.languages import matching
from unicoder.trainer.base.outputs import contents, has_fields, refuse_foreign, replacing_folder
from unicoder.trainer.export.model_card import model_card
from unicoder.trainer.inference.batching import language_row
from unicoder.trainer.inference.classifier import Classifier, to_example
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.model_files.huggingface import quietly, require
from unicoder.trainer.model_files.model_folder import writing_tensors
from unicoder.trainer.tokenizer import Tokenizer

PROBES = ["The cat, they say, slept for 14 hours.", "Ça va très bien", "Кошка спит."]
CLASSES = {
    None: "MaskedLM",
    "classifier": "SequenceClassification",
    "tagger": "TokenClassification",
    "span": "QuestionAnswering",
}
TOLERANCE = 1e-3  # of the largest output
CARD, CONTENTS, FORMAT = "README.md", "export.json", 1


@dataclass(frozen=True)
class Contents:
    """Lists the files that an export wrote, which a later one may therefore delete."""

    names: list[str]
    sha256: dict[str, str] = field(default_factory=dict)  # of each; release 0.1.0 wrote none


def export(name: str, out: Path, lang: str | None, sentences: bool) -> float:
    """Exports a model, and returns its largest error as a share of our largest output."""
    require("sentence_transformers" if sentences else "transformers", "export")
    refuse_foreign(out, _exported_names(out))
    ours = Embedder.open(name, "cpu")
    config, weights = ours.model.config, dict(ours.model.state_dict())
    if sentences:
        config = replace(config, labels=(), task="")
    if config.task == "scores":  # which were learnt standardised
        (mean, deviation), head = config.scale, "classifier.scores"
        weights[f"{head}.weight"] = deviation * weights[f"{head}.weight"]
        weights[f"{head}.bias"] = deviation * weights[f"{head}.bias"] + mean
    if lang := _language_to_fold(config, lang, sentences):
        positions = "embeddings.positions.weight"
        weights[positions] = weights[positions] + weights[LANGUAGES][config.languages.index(lang)]
        config = replace(config, language_embeddings=False, languages=(lang,))

    caveat = ours.tokenizer.export_caveat
    with quietly(), replacing_folder(out, _exported_names) as draft:
        write = _write_sentence_model if sentences else _write_model
        with writing_tensors(draft):
            write(draft, config, weights, ours.tokenizer)
        card = model_card(config, lang, sentences, caveat)
        (draft / CARD).write_text(card, encoding="utf-8")
        names = list(contents(draft))
        sums = {name: sha256(draft / name) for name in names if (draft / name).is_file()}
        record = dump_record(Contents(names, sums), FORMAT)
        (draft / CONTENTS).write_text(record, encoding="utf-8")
        probed = lang or (config.languages[-1] if config.language_embeddings else None)
        checks = {None: _model_outputs, "classifier": _label_outputs}
        outputs = checks.get(config.task_head, _token_outputs)
        pairs = (_sentence_outputs if sentences else outputs)(draft, ours, probed)
        difference = float(
            torch.stack([(a - b).abs().max() / a.abs().max() for a, b in pairs]).max()
        )
        if not difference <= TOLERANCE:
            raise UserError(
                f"the export of {name} differs from it by {difference:.0e}, so it is not kept"
            )
    if caveat:
        say(f"warning: {caveat}")
    return difference


def _exported_names(out: Path) -> set[str]:
    if not has_fields(record := out / CONTENTS, "format", "names"):
        return set()
    written = parse_record(record.read_bytes(), Contents, FORMAT, record)
    for name, checksum in written.sha256.items():
        if (path := out / name).is_file() and sha256(path) != checksum:
            raise UserError(
                f"{path} has changed since it was exported; move it away, or choose another --out"
            )
    return {CONTENTS, *written.names}


def _language_to_fold(config: ModelConfig, lang: str | None, sentences: bool) -> str | None:
    known = ", ".join(config.languages)
    if not config.language_embeddings:
        return None
    if lang and not matching(lang, config.languages):
        raise UserError(f"--lang {lang}: this model's languages are {known}")
    if lang or len(config.languages) == 1:
        return matching(lang or config.languages[0], config.languages)
    if sentences or config.labels or not config.family.takes_languages:
        target = "sentence-transformers" if sentences else f"transformers' {config.architecture}"
        target = "a classifier's pipeline" if config.labels else target
        raise UserError(
            f"this model has language embeddings, and {target} cannot take a language id. Fold "
            f"one in with --lang ({known}), or train with --no-language-embeddings"
        )
    return None


def _write_model(
    folder: Path, config: ModelConfig, weights: dict[str, Tensor], tokenizer: Tokenizer
) -> None:
    from transformers import AutoConfig

    specials = tokenizer.specials
    ids = {"bos": specials.start, "eos": specials.end, "pad": specials.pad,
           "unk": specials.unknown, "mask": specials.mask}  # fmt: skip
    model = _their_class(config).from_config(
        AutoConfig.for_model(**config_for_transformers(config, ids))
    )
    model.load_state_dict(to_transformers(config, weights), strict=False)  # the rest are tied
    model.save_pretrained(folder)
    theirs = tokenizer.for_transformers()
    theirs.model_max_length = config.positions
    theirs.save_pretrained(folder)
    _name_tokenizer_portably(folder)


def _their_class(config: ModelConfig) -> Any:
    import transformers

    return getattr(transformers, f"AutoModelFor{CLASSES[config.task_head]}")


def _name_tokenizer_portably(folder: Path) -> None:
    """Renames the class TokenizersBackend, which `transformers` 5 writes and 4 does not know."""
    path = folder / "tokenizer_config.json"
    settings = json.loads(path.read_bytes())
    if settings["tokenizer_class"] == "TokenizersBackend":
        path.write_text(
            json.dumps(settings | {"tokenizer_class": "PreTrainedTokenizerFast"}, indent=1)
        )


def _write_sentence_model(
    folder: Path, config: ModelConfig, weights: dict[str, Tensor], tokenizer: Tokenizer
) -> None:
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    # A pre-LayerNorm model normalises its last output, so the one that we want must not be last.
    layer = config.sentence_layer
    inner = config.switches.pre_norm and layer < config.layers
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        _write_model(Path(scratch), replace(config, layers=layer + inner), weights, tokenizer)
        stack = [modules.Transformer(scratch, config_kwargs={"output_hidden_states": inner})]
        if inner:
            first = torch.nn.Parameter(torch.tensor([1.0, 0.0]))
            stack.append(modules.WeightedLayerPooling(config.hidden, layer + 1, layer, first))
        model = SentenceTransformer(
            modules=[*stack, modules.Pooling(config.hidden, "mean")], device="cpu"
        )
        model.save(str(folder), create_model_card=False)
    _name_tokenizer_portably(folder)


@torch.no_grad()
def _model_outputs(folder: Path, ours: Embedder, lang: str | None) -> list[tuple[Tensor, Tensor]]:
    """Returns our logits and the export's, each computed through its own tokenizer."""
    from transformers import AutoModelForMaskedLM, AutoTokenizer

    tokenizer, model = (
        AutoTokenizer.from_pretrained(folder),
        AutoModelForMaskedLM.from_pretrained(folder),
    )
    pairs, own = [], ours.model
    for probe in PROBES:
        ids = tokenizer(probe, return_tensors="pt")["input_ids"]
        (our_ids,) = ours.tokenizer.encode([probe])
        if ids[0, 1:-1].tolist() != our_ids:
            raise UserError(f"the exported tokenizer cuts {probe!r} differently, so it is not kept")
        row = (getattr(model.config, "lang2id", None) or {}).get(lang)
        theirs = model(ids, **({} if row is None else {"langs": torch.full_like(ids, row)})).logits
        states = torch.from_numpy(ours.token_states([our_ids], lang, [own.config.layers])[0][0])
        states = (
            own.get_submodule("transform")(states)
            if own.config.switches.output_transform
            else states
        )
        pairs.append(
            (F.linear(states, own.embeddings.tokens.weight, own.output_bias), theirs[0, 1:-1])
        )
    return pairs


def _label_outputs(folder: Path, ours: Embedder, lang: str | None) -> list[tuple[Tensor, Tensor]]:
    """Returns our probabilities and those of the export's pipeline, for a text and for a pair."""
    from transformers import pipeline

    theirs = pipeline("text-classification", str(folder), device="cpu", top_k=None)
    classifier, pairs = Classifier(ours.model, ours.tokenizer), []
    for texts in (PROBES[:1], PROBES[1:]):
        (scores,) = theirs([dict(zip(("text", "text_pair"), texts, strict=False))])
        found = {score["label"]: score["score"] for score in scores}
        own = torch.from_numpy(classifier.probabilities([texts], lang)[0])
        pairs.append((own, torch.tensor([found[label] for label in classifier.labels])))
    return pairs


@torch.no_grad()
def _token_outputs(folder: Path, ours: Embedder, lang: str | None) -> list[tuple[Tensor, Tensor]]:
    """Returns our scores of each token and theirs, for a tagger or for answer spans."""
    from transformers import AutoTokenizer

    config, pairs = ours.model.config, []
    tokenizer, model = (
        AutoTokenizer.from_pretrained(folder),
        _their_class(config).from_pretrained(folder),
    )
    for texts in (PROBES[:1], PROBES[1:]):
        outputs = model(tokenizer(*texts, return_tensors="pt")["input_ids"])
        theirs = outputs.logits if config.task == "tag" else torch.stack(outputs[:2], dim=2)
        example = to_example(
            ours.tokenizer, texts, None, language_row(config, lang), config.positions
        )
        if example.length != theirs.shape[1]:
            raise UserError(f"the exported tokenizer cuts {texts} differently, so it is not kept")
        pairs.append((ours.token_scores([example])[0], theirs[0]))
    return pairs


def _sentence_outputs(
    folder: Path, ours: Embedder, lang: str | None
) -> list[tuple[Tensor, Tensor]]:
    from sentence_transformers import SentenceTransformer

    theirs = SentenceTransformer(str(folder), device="cpu").encode(PROBES, convert_to_tensor=True)
    vectors = ours.embed_ids(ours.tokenizer.encode(PROBES), lang, [ours.layer(None)])[0]
    return [(torch.from_numpy(vectors), theirs)]
