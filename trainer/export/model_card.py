"""Writes the text of an exported model's README.md."""

from collections.abc import Sequence
from functools import partial

import yaml

from unicoder.model.config import ModelConfig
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
LANGUAGES = """\
# Always give `langs`: without it, transformers silently leaves the language embeddings out.
inputs["langs"] = 0 * inputs["input_ids"] + model.config.lang2id["{language}"]
"""


def model_card(
    config: ModelConfig,
    tokenizer: Tokenizer,
    folded: str | None,
    sentences: bool,
    caveat: str,
    history: Sequence[str] = (),
) -> str:
    kind, code = (
        ("sentence-similarity", SENTENCES) if sentences else _usage(config, tokenizer, caveat)
    )
    header = {
        "library_name": "sentence-transformers" if sentences else "transformers",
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
    if caveat:
        facts.append(caveat)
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
