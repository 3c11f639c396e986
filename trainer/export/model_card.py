"""Writes the text of an exported model's README.md."""

import re
from collections.abc import Sequence

import yaml

from unicoder.model.config import ModelConfig
from unicoder.trainer.inference.answerer import LONGEST_ANSWER
from unicoder.trainer.inference.tagger import WORD
from unicoder.trainer.tokenizer import Tokenizer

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

# This cuts a text at the model's length limit, where `unicoder predict` reads it in windows.
classify = pipeline("text-classification", "PATH", truncation=True, top_k=None)
classify([{"text": "A sentence.", "text_pair": "Another, if it was trained on pairs."}])"""
# A pipeline finds words and entities by other rules than those that the model was tested with.
TAGS = """\
import regex, torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("PATH")
model = AutoModelForTokenClassification.from_pretrained("PATH")
tags = [model.config.id2label[number] for number in range(model.config.num_labels)]
# I-X may only follow B-X or I-X. The last row is for the first word.
banned = torch.tensor(
    [[b[:2] == "I-" and a[1:] != b[1:] and "B" + b[1:] in tags for b in tags] for a in tags + ["O"]]
)


def tag(text):  # of one window; `unicoder predict` also reads long texts, and Thai or kana
    words = list(regex.finditer(r"<WORD>", text))
    ids, places = [tokenizer.cls_token_id], []
    for word in words:
        pieces = tokenizer.tokenize(<SPACE> * bool(places) + word[0]) or [tokenizer.unk_token]
        places.append(len(ids) + (len(pieces) > 1 and pieces[0] in ("▁", "Ġ")))
        ids += tokenizer.convert_tokens_to_ids(pieces)
    logits = model(torch.tensor([ids + [tokenizer.sep_token_id]])).logits[0, places].detach()
    best, paths = torch.zeros(1), [[]]  # the likeliest well-formed sequence, by Viterbi
    for number, row in enumerate(logits):
        best, before = (best[:, None] - 1e9 * (banned[:-1] if number else banned[-1:])).max(0)
        best, paths = best + row, [paths[at] + [name] for at, name in zip(before, tags)]
    found, last = [], "O"
    for word, name in zip(words, paths[best.argmax()]):
        if name[:2] == "I-" and last[2:] == name[2:]:
            found[-1].update(end=word.end(), text=text[found[-1]["start"] : word.end()])
        elif name != "O":
            label = regex.sub("^[BI]-", "", name)
            found.append(dict(text=word[0], label=label, start=word.start(), end=word.end()))
        last = name
    return found


tag("A sentence.")"""
ANSWERS = """\
import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("PATH")
model = AutoModelForQuestionAnswering.from_pretrained("PATH")


def answer(question, passage):  # of one window; `unicoder predict` also reads long passages
    inputs = tokenizer(question, passage, return_tensors="pt")
    outputs = model(**inputs)
    inside = torch.tensor([part == 1 for part in inputs.sequence_ids()])
    allowed = (inside[:, None] & inside).triu().tril(<LONGEST> - 1)
    allowed[0, 0] = <UNANSWERABLE>  # whether the first token may stand for no answer
    scores = (outputs.start_logits.T + outputs.end_logits).masked_fill(~allowed, -torch.inf)
    first, last = divmod(int(scores.argmax()), len(scores))
    offsets = inputs.encodings[0].offsets
    return passage[offsets[first][0] : offsets[last][1]].strip()


answer("A question?", "A passage.")"""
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
    if sentences and not config.sentences:
        facts.append("This library cuts a long text, where `unicoder embed` reads it in windows.")
    if folded:
        facts.append(
            f"The embedding of `{folded}` is folded in, so it is for text in that language only."
        )
    if caveat:
        facts.append(caveat)
    languages = LANGUAGES.format(language=config.languages[0]) if config.language_embeddings else ""
    codes = {None: usage.format(languages=languages), "tagger": TAGS, "span": ANSWERS}
    code = SENTENCES if sentences else codes.get(config.task_head, LABELS)
    blanks = {
        "WORD": WORD.pattern,
        "SPACE": f'"{tokenizer.word_opening}"',
        "LONGEST": LONGEST_ANSWER,
        "UNANSWERABLE": config.unanswerable,
    }
    code = re.sub("<([A-Z]+)>", lambda blank: str(blanks[blank[1]]), code)
    front = f"---\n{yaml.safe_dump(header)}---"
    parts = [front, "# Unicoder", " ".join(facts), f"```python\n{code}\n```"]
    return "\n\n".join([*parts, *["## Training"] * bool(history), *history]) + "\n"
