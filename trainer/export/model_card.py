"""Writes the text of an exported model's README.md."""

from collections.abc import Sequence

import yaml

from unicoder.model.config import ModelConfig

SENTENCES = """\
from sentence_transformers import SentenceTransformer

vectors = SentenceTransformer("PATH").encode(["A sentence.", "Une phrase."])"""
WORDS = """\
from transformers import AutoModelForMaskedLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("PATH")
model = AutoModelForMaskedLM.from_pretrained("PATH")
inputs = tokenizer("A sentence.", return_tensors="pt")
{languages}logits = model(**inputs).logits"""
STATES = """\
from transformers import AutoModel, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("PATH")
model = AutoModel.from_pretrained("PATH")
inputs = tokenizer("A sentence.", return_tensors="pt")
{languages}states = model(**inputs).last_hidden_state"""
UNTRAINED = "Its language-model head has never been trained, so use only its hidden states."
LABELS = """\
from transformers import pipeline

classify = pipeline("text-classification", "PATH", truncation=True, top_k=None)
classify([{"text": "A sentence.", "text_pair": "Another, if it was trained on pairs."}])"""
TAGS = """\
from transformers import pipeline

tag = pipeline("token-classification", "PATH", aggregation_strategy="first", stride=64)
tag("A sentence.")  # without `stride`, a long text is cut"""
ANSWERS = """\
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

inputs = AutoTokenizer.from_pretrained("PATH")("A question?", "A passage.", return_tensors="pt")
outputs = AutoModelForQuestionAnswering.from_pretrained("PATH")(**inputs)
start, end = outputs.start_logits.argmax(), outputs.end_logits.argmax()"""
LANGUAGES = """\
# Always give `langs`: without it, transformers silently leaves the language embeddings out.
inputs["langs"] = 0 * inputs["input_ids"] + model.config.lang2id["{language}"]
"""


def model_card(
    config: ModelConfig,
    folded: str | None,
    sentences: bool,
    caveat: str,
    history: Sequence[str] = (),
) -> str:
    plain, usage = ("feature-extraction", STATES) if UNTRAINED in caveat else ("fill-mask", WORDS)
    kinds = {None: plain, "tagger": "token-classification", "span": "question-answering"}
    kind = kinds.get(config.task_head, "text-classification")
    header = {
        "library_name": "sentence-transformers" if sentences else "transformers",
        "pipeline_tag": "sentence-similarity" if sentences else kind,
        "language": list(config.languages),
        "tags": ["unicoder"],
    }
    facts = [
        f"Exported by unicoder-trainer: a multilingual encoder, `{config.architecture}`, "
        f"with {config.layers} block(s) of width {config.hidden}."
    ]
    if sentences and not config.sentences:
        facts.append(f"A sentence's vector is the mean output of block {config.sentence_layer}.")
    if folded:
        facts.append(
            f"The embedding of `{folded}` is folded in, so it is for text in that language only."
        )
    if caveat:
        facts.append(caveat)
    languages = LANGUAGES.format(language=config.languages[0]) if config.language_embeddings else ""
    codes = {None: usage.format(languages=languages), "tagger": TAGS, "span": ANSWERS}
    code = SENTENCES if sentences else codes.get(config.task_head, LABELS)
    front = f"---\n{yaml.safe_dump(header)}---"
    parts = [front, "# Unicoder", " ".join(facts), f"```python\n{code}\n```"]
    return "\n\n".join([*parts, *["## Training"] * bool(history), *history]) + "\n"
