"""Writes the text of an exported model's README.md."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import yaml

from unicoder.model.config import ModelConfig
from unicoder.trainer.inference.embedder import prompt_text
from unicoder.trainer.tasks import task_of
from unicoder.trainer.tokenizer import Tokenizer

SENTENCES = """\
from sentence_transformers import SentenceTransformer

vectors = SentenceTransformer("PATH").encode(["A sentence.", "Une phrase."])"""
ENCODER = """\
from transformers import {auto_class}, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("PATH")
model = {auto_class}.from_pretrained("PATH")
inputs = tokenizer("A sentence.", return_tensors="pt")
{languages}{output} = model(**inputs).{output}"""
UNTRAINED = "Its language-model head has never been trained, so use only its hidden states."
TRIMMED = (
    "Its vocabulary is trimmed to {:,} pieces, so other text than it was trimmed for falls into "
    "smaller pieces, and is understood less well."
)
SERVED = """\
import numpy as np, onnxruntime
from tokenizers import Tokenizer

tokenizer = Tokenizer.from_file("PATH/tokenizer.json")  # which pads, and cuts a long text
session = onnxruntime.InferenceSession("PATH/onnx/model.onnx")
batch = tokenizer.encode_batch({texts!r})
ids, mask = np.array([e.ids for e in batch]), np.array([e.attention_mask for e in batch])
({output},) = session.run(None, {{"input_ids": ids, "attention_mask": mask}})"""
MEASURED = (
    "In {precision} it takes {megabytes:,.1f} MB. On {texts:,} short texts, its outputs have a "
    "mean cosine of {mean_cosine:.4f} to the fp32 model's, and {least_cosine:.4f} at the least. "
    "One CPU thread of the machine that exported it served {texts_a_second:,.0f} of them a second."
)
LANGUAGES = """\
# Always give `langs`: without it, transformers silently leaves the language embeddings out.
inputs["langs"] = 0 * inputs["input_ids"] + model.config.lang2id["{language}"]
"""


def model_card(
    config: ModelConfig,
    tokenizer: Tokenizer,
    folded: str | None,
    sentences: bool,
    caveats: Sequence[str],
    history: Sequence[str],
    measured: Mapping[str, Any],
) -> str:
    library, kind, code = "sentence-transformers", "sentence-similarity", SENTENCES
    if not sentences:
        library, (kind, code) = "transformers", _usage(config, tokenizer, " ".join(caveats))
    if "precision" in measured:
        library, code = "onnx", _served(config)
        caveats = [*caveats, MEASURED.format_map(measured)]
    header = {
        "library_name": library,
        "pipeline_tag": kind,
        "language": list(config.languages),
        "tags": ["unicoder"],
    }
    facts = [
        f"Exported by unicoder-trainer: a multilingual encoder, `{config.architecture}`, "
        f"with {config.layers} block(s) of width {config.hidden}."
    ]
    if sentences and not config.sentences:
        facts.append(f"A sentence's vector is the mean output of block {config.sentence_layer}.")
        facts.append("This library cuts a long text, where `unicoder embed` reads it in windows.")
    if folded:
        facts.append(
            f"The embedding of `{folded}` is folded in, so it is for text in that language only."
        )
    facts += filter(None, caveats)
    front = f"---\n{yaml.safe_dump(header)}---"
    parts = [front, "# Unicoder", " ".join(facts), f"```python\n{code}\n```"]
    if history:
        parts += ["## Training", *history]
    return "\n\n".join(parts) + "\n"


def _usage(config: ModelConfig, tokenizer: Tokenizer, caveat: str) -> tuple[str, str]:
    """Returns the hub's name for what the model does, and an example for `transformers`."""
    if config.labels:
        task = task_of(config)
        return task.pipeline_tag, task.usage(config, tokenizer)
    languages = LANGUAGES.format(language=config.languages[0]) if config.language_embeddings else ""
    code = partial(ENCODER.format, languages=languages)
    if UNTRAINED in caveat:
        return "feature-extraction", code(auto_class="AutoModel", output="last_hidden_state")
    return "fill-mask", code(auto_class="AutoModelForMaskedLM", output="logits")


def _served(config: ModelConfig) -> str:
    if not config.labels:
        code = SERVED.format(
            texts=[prompt_text(config.sentences, None) + "A sentence."], output="vectors"
        )
        prompts = dict(config.sentences.prompts) if config.sentences else {}
        return f"{code}\nprompts = {prompts!r}  # put the right one first" if prompts else code
    texts = ["A sentence." if config.paired is False else ("A first text.", "A second.")]
    code = SERVED.format(texts=texts, output="logits")
    if config.task_head == "tagger":
        code += "\n# A word's tag is at its first token, or its second if the first is a space."
    return f"{code}\nlabels = {list(config.labels)!r}  # of the last axis"
