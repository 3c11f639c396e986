"""Exports a model for another library, and keeps the export only if it gives our outputs."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import REGRESSION, ModelConfig, SentenceConfig
from unicoder.model.convert import POSITIONS, to_transformers
from unicoder.model.convert.configs import config_for_transformers
from unicoder.model.families.family import LANGUAGES
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import dump_record, parse_record, sha256
from unicoder.trainer.base.languages import matching
from unicoder.trainer.base.outputs import contents, has_fields, refuse_foreign, replacing_folder
from unicoder.trainer.export import onnx
from unicoder.trainer.export.checks import largest_difference, their_class
from unicoder.trainer.export.model_card import TRIMMED, UNTRAINED, model_card
from unicoder.trainer.export.trimming import with_trimmed_vocabulary
from unicoder.trainer.formats.tables import cell_text
from unicoder.trainer.inference.embedder import Embedder
from unicoder.trainer.model_files.huggingface import quietly, require
from unicoder.trainer.model_files.model_folder import writing_tensors
from unicoder.trainer.runtime.origin import history
from unicoder.trainer.tokenizer import Tokenizer

TOLERANCE = 1e-3  # of the largest output
CARD, CONTENTS, FORMAT = "README.md", "export.json", 1


@dataclass(frozen=True)
class Contents:
    """Lists the files that an export wrote, which a later one may therefore delete."""

    names: list[str]
    sha256: dict[str, str] = field(default_factory=dict)  # of each; release 0.1.0 wrote none


@dataclass(frozen=True)
class Options:
    format: str | None  # by default, it follows the model
    lang: str | None
    precision: str  # of ONNX's weights
    trim_to: Iterable[str] | None  # the text whose pieces are kept
    probes: Sequence[str]  # short texts, on which an ONNX export is measured


def export(name: str, out: Path, options: Options) -> dict[str, Any]:
    """Exports a model, and returns how far the export's outputs are from ours."""
    refuse_foreign(out, _exported_names(out))
    ours, probes = Embedder.open(name, "cpu"), options.probes
    config, is_onnx = ours.model.config, options.format == "onnx"
    is_sentence_encoder = not config.labels and (is_onnx or bool(config.sentences))
    sentences = options.format == "sentence-transformers" or (
        is_sentence_encoder and options.format != "transformers"
    )
    require("sentence_transformers" if sentences else "transformers", "export")
    if is_onnx:
        require("onnx", "--format onnx", "onnx")
        require("onnxruntime", "--format onnx", "onnx")
        if ours.tokenizer.export_caveat:
            raise UserError(f"{name} has XLM's tokenizer, which `tokenizers` cannot run")
    if options.trim_to is not None:
        if not (lines := list(dict.fromkeys(filter(str.strip, options.trim_to)))):
            raise UserError("--trim-vocab: its files have no text")
        ours = with_trimmed_vocabulary(ours, lines)
        probes = _short_sample(ours, lines, len(probes)) or probes
    config, weights, lang = ours.model.config, dict(ours.model.state_dict()), options.lang
    if sentences:
        config = config.without_task()
    if config.problem_type == REGRESSION:  # which were learnt standardised
        (mean, deviation), head = config.scale, "classifier.scores"
        weights[f"{head}.weight"] = deviation * weights[f"{head}.weight"]
        weights[f"{head}.bias"] = deviation * weights[f"{head}.bias"] + mean
    if lang := _language_to_fold(config, lang, sentences):
        # With no table of positions, the tokens' takes it. That table is the output layer's too,
        # so every logit of a token moves alike, and its probabilities stay as they were.
        table = "embeddings.tokens.weight" if config.switches.rotary else POSITIONS
        weights[table] = weights[table] + weights[LANGUAGES][config.languages.index(lang)]
        config = replace(config, language_embeddings=False, languages=(lang,))

    caveat = ours.tokenizer.export_caveat
    if not (sentences or config.labels or weights["output_bias"].any()):  # it starts at zero
        caveat = f"{caveat} {UNTRAINED}".strip()
    with quietly(), replacing_folder(out, _exported_names) as draft:
        write = _write_sentence_model if sentences else _write_model
        probed = lang or (config.languages[-1] if config.language_embeddings else None)
        if is_onnx:
            draft.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=draft) as scratch:
                with writing_tensors(Path(scratch)):
                    write(Path(scratch), config, weights, ours.tokenizer)
                onnx.write_onnx(Path(scratch), draft, config, options.precision)
            measured = onnx.measure(draft, ours, probed, probes)
            result = {"precision": options.precision, **measured._asdict()}
            is_right = measured.mean_cosine >= onnx.LEAST_COSINE[options.precision]
        else:
            with writing_tensors(draft):
                write(draft, config, weights, ours.tokenizer)
            result = {"difference": largest_difference(draft, ours, probed, sentences)}
            is_right = result["difference"] <= TOLERANCE
        if not is_right:
            remedy = "; try --precision fp32" if is_onnx and options.precision != "fp32" else ""
            raise UserError(
                f"the export of {name} differs from it by {result['difference']:.0e}, so it is not "
                f"kept{remedy}"
            )
        facts = [caveat, TRIMMED.format(config.vocab_size) if options.trim_to is not None else ""]
        card = model_card(config, ours.tokenizer, lang, sentences, facts, history(name), result)
        (draft / CARD).write_text(card, encoding="utf-8")
        names = list(contents(draft))
        sums = {name: sha256(draft / name) for name in names if (draft / name).is_file()}
        (draft / CONTENTS).write_text(dump_record(Contents(names, sums), FORMAT), encoding="utf-8")
    if is_sentence_encoder and not sentences:
        say("its pooling and dense layers are left out; --format sentence-transformers keeps them")
    if lang:
        say(f"the embedding of {lang} is folded in, so the export is for that language only")
    if caveat:
        say(f"warning: {caveat}")
    return result


def _short_sample(ours: Embedder, lines: list[str], count: int) -> list[str]:
    """Returns lines from all through the text, so short that any two fit in one window."""
    config = ours.model.config
    length = config.sentences.length if config.sentences else config.positions
    sample = [cell_text(line) for line in lines[:: 1 + len(lines) // (4 * count)]]
    sizes = map(len, ours.tokenizer.encode(sample))
    most = min(length, config.reads or length) // 2 - 4
    fitting = [line for line, size in zip(sample, sizes, strict=True) if 3 < size <= most]
    return fitting[:: 1 + len(fitting) // count] if fitting[1:] else []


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
    model = their_class(config).from_config(
        AutoConfig.for_model(**config_for_transformers(config, ids))
    )
    model.load_state_dict(to_transformers(config, weights), strict=False)  # the rest are tied
    model.save_pretrained(folder)
    theirs = tokenizer.for_transformers()
    own = None if config.labels else config.sentences
    theirs.model_max_length = own.length if own else config.positions
    if not config.switches.segments and "token_type_ids" in theirs.model_input_names:
        inputs = theirs.init_kwargs["model_input_names"] = ["input_ids", "attention_mask"]
        theirs.model_input_names = inputs
    theirs.save_pretrained(folder)
    _name_tokenizer_portably(folder)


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
    layer, own = config.sentence_layer, config.sentences or SentenceConfig(config.positions)
    inner = config.switches.pre_norm and layer < config.layers
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        encoder = replace(config, layers=layer + inner, links_at=config.word_layer)
        _write_model(Path(scratch), encoder, weights, tokenizer)
        options = {"max_seq_length": own.length, "do_lower_case": own.lower_case}
        states = {"output_hidden_states": inner}
        stack = [modules.Transformer(scratch, config_kwargs=states, **options)]
        if inner:
            first = torch.nn.Parameter(torch.tensor([1.0, 0.0]))
            stack.append(modules.WeightedLayerPooling(config.hidden, layer + 1, layer, first))
        model = SentenceTransformer(
            modules=[*stack, *_pooling_modules(config.hidden, own, weights)],
            prompts=dict(own.prompts) or None,
            default_prompt_name=own.default_prompt,
            device="cpu",
        )
        model.save(str(folder), create_model_card=False)
    _name_tokenizer_portably(folder)


def _pooling_modules(width: int, own: SentenceConfig, weights: dict[str, Tensor]) -> Iterator[Any]:
    from sentence_transformers.sentence_transformer import modules

    yield modules.Pooling(width, own.pooling)
    for number, layer in enumerate(own.dense):
        weight, bias = (weights.get(f"sentence.dense.{2 * number}.{p}") for p in ("weight", "bias"))
        activation = getattr(torch.nn, layer.activation)()
        yield modules.Dense(width, layer.width, layer.bias, activation, weight, bias)
        width = layer.width
    if own.normalize:
        yield modules.Normalize()
