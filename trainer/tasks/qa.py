"""Extractive question answering: the span of a passage that answers a question.

    <s>  question  </s>  </s>  a window of the passage  </s>

A passage that is too long is read in windows that overlap. One that lacks the answer points at <s>.
"""

import json
import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from io import TextIOBase
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unicoder.errors import UserError
from unicoder.model.config import ModelConfig
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.evaluation.projection import Aligner, Alignment
from unicoder.trainer.evaluation.task_measures import Measured, mean_of
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labelled_sets import FileRules
from unicoder.trainer.formats.marked_files import questions_to_mark, write_questions
from unicoder.trainer.formats.output import JSON
from unicoder.trainer.formats.questions import read_questions
from unicoder.trainer.formats.squad import is_squad
from unicoder.trainer.formats.tables import open_table
from unicoder.trainer.formats.text import File, is_parquet, opening, suffix_of
from unicoder.trainer.formats.words import Segmented
from unicoder.trainer.inference.batching import Inference
from unicoder.trainer.tasks.task import Encoding, MarkingTask, Prediction, Texts, Translated
from unicoder.trainer.tokenizer import Tokenizer

LONGEST_QUESTION, LONGEST_ANSWER, OVERLAP, WINDOW = 64, 40, 128, 384  # tokens
FILES = FileRules(read_questions, "train.en.json", needs_split=True, follows_squad=True)
# What MLQA's scoring takes out. It has no rule for other languages.
ARTICLES = {
    "en": r"\b(a|an|the)\b",
    "es": r"\b(un|una|unos|unas|el|la|los|las)\b",
    "de": r"\b(ein|eine|einen|einem|eines|einer|der|die|das|den|dem|des)\b",
    "vi": r"\b(của|là|cái|chiếc|những)\b",
    "ar": "ال",
}
USAGE = """\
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


class Window(NamedTuple):
    example: Example
    first: int  # the place of the passage's first token in it
    spans: list[tuple[int, int]]  # the characters of each of the passage's tokens


class Candidate(NamedTuple):
    """A possible answer. The best is the greatest."""

    score: float
    probability: float
    start: int  # in characters
    end: int


def windows(
    texts: Texts, encoding: Encoding, answer: tuple[int, int] | None = None
) -> list[Window]:
    """Tokenises a question and its passage. `answer` gives the answer's characters in that."""
    tokenizer, length = encoding.tokenizer, encoding.length
    start, end = tokenizer.specials.start, tokenizer.specials.end
    question = tokenizer.encode([" ".join(texts[0].split())], encoding.language)[0]
    separators, has_types = tokenizer.pair_layout
    opening = [start, *question[: min(LONGEST_QUESTION, length // 4)], *[end] * separators]
    ids, spans = tokenizer.locate(texts[1], encoding.language)
    room, found = length - len(opening) - 1, []
    inside = [at for at, (a, b) in enumerate(spans) if answer and a < answer[1] and b > answer[0]]
    overlap = min(OVERLAP, room // 3)
    for left in range(0, max(1, len(ids) - overlap), room - overlap):
        holds = inside and left <= inside[0] and inside[-1] < left + room
        places = [len(opening) + at - left for at in (inside[0], inside[-1])] if holds else [0, 0]
        text = segment(encoding.row, np.array([*opening, *ids[left : left + room], end], np.int32))
        targets = np.array(places, np.int32), np.arange(2, dtype=np.int32)
        example = Example((text,), *targets, second=len(opening) if has_types else 0)
        found.append(Window(example, len(opening), spans[left : left + room]))
    return found


def _candidate(logits: Tensor, first: int, last: int, span: tuple[int, int]) -> Candidate:
    """Scores the answer between two tokens, whose characters are `span`."""
    chances = logits.softmax(0)
    return Candidate(
        float(logits[first, 0] + logits[last, 1]),
        float(chances[first, 0] * chances[last, 1]),
        *span,
    )


def _best_span(window: Window, logits: Tensor) -> Candidate:
    if not window.spans:
        return _candidate(logits, 0, 0, (0, 0))
    starts, ends = logits[window.first : window.first + len(window.spans)].T
    allowed = torch.ones(len(starts), len(ends), dtype=torch.bool).triu().tril(LONGEST_ANSWER - 1)
    scores = (starts[:, None] + ends).masked_fill(~allowed, -torch.inf)
    first, last = divmod(int(scores.argmax()), len(ends))
    span = window.spans[first][0], window.spans[last][1]
    return _candidate(logits, window.first + first, window.first + last, span)


def _carried(
    answer: tuple[int, str], source: Segmented, alignment: Alignment
) -> tuple[int, str] | None:
    """Returns an answer's offset and text in the translation."""
    start, end = answer[0], answer[0] + len(answer[1])
    inside = [number for number, (a, b) in enumerate(source.spans) if a < end and b > start]
    if not (found := alignment.carry([(inside[0], inside[-1] + 1)], are_names=False)):
        return None
    start, end = alignment.target.characters(found[0])
    return start, alignment.target.text[start:end]


def _answer_scores(gold: str, predicted: str, language: str) -> tuple[float, float]:
    """Returns the F1 of the words and the exact match, each against the best of the answers."""
    guess, found = answer_words(predicted, language), []
    truths = [answer_words(text, language) for _, text in json.loads(gold)]
    for truth in list(filter(None, truths)) or [[]]:
        shared, total = (Counter(truth) & Counter(guess)).total(), len(truth) + len(guess)
        found.append((2 * shared / total if total else 1, float(truth == guess)))
    return max(f1 for f1, _ in found), max(exact for _, exact in found)


def answer_words(text: str, language: str) -> list[str]:
    """Normalises as MLQA does: no case, punctuation or articles, and Chinese by character."""
    language = language.partition("-")[0]
    text = "".join(
        c for c in text.lower() if unicodedata.category(c)[0] != "P" and c not in string.punctuation
    )
    text = re.sub(ARTICLES[language], " ", text) if language in ARTICLES else text
    return (re.sub("([\u4e00-\u9fa5])", r" \1 ", text) if language == "zh" else text).split()


@dataclass(frozen=True, kw_only=True)
class Answer(MarkingTask):
    """An item has a question and a passage. Its label lists the answers, as [[start, text], …]."""

    files: FileRules = FILES
    labels: tuple[str, ...] = ("start", "end")

    head = "span"
    pipeline_tag = "question-answering"
    written = JSON
    fields = "answer", "start", "end", "probability"
    measure_name = "F1"

    def configure(self, config: ModelConfig, items: Sequence[Item], length: int) -> ModelConfig:
        return replace(config, unanswerable=any(item.label == "[]" for item in items))

    def encode(self, item: Item, encoding: Encoding) -> list[Example]:
        answer = next(((at, at + len(text)) for at, text in json.loads(item.label)), None)
        return [window.example for window in windows(item[:2], encoding, answer)]

    def predict(
        self, model: Inference, texts: Sequence[Texts], lang: str | None
    ) -> list[Prediction]:
        if any(len(pair) != 2 for pair in texts):
            raise UserError("this model answers questions; give each with its passage")
        encoding = Encoding.of(model, lang, WINDOW)
        cut = [windows(pair, encoding) for pair in texts]
        scores, found = iter(model.token_scores([each.example for each in chain(*cut)])), []
        for (_, passage), own in zip(texts, cut, strict=True):
            scored = [(window, next(scores)) for window in own]
            best = max(_best_span(*each) for each in scored)
            if encoding.config.unanswerable:  # but only if every window has nothing better
                best = max(best, min(_candidate(logits, 0, 0, (0, 0)) for _, logits in scored))
            answer = passage[best.start : best.end].strip()
            start = passage.index(answer, best.start) if answer else 0
            values = answer, start, start + len(answer), round(best.probability, 4)
            found.append(dict(zip(self.fields, values, strict=True)))
        return found

    def measure(self, gold: Sequence[str], predicted: Sequence[str], lang: str) -> Measured:
        pairs = zip(gold, predicted, strict=True)
        f1, exact = np.array([_answer_scores(*pair, lang) for pair in pairs]).T
        return mean_of(f1, {"exact_match": 100 * exact.mean()})

    def project(
        self, aligner: Aligner, items: Sequence[Item], translations: Sequence[Translated]
    ) -> Iterator[Item | None]:
        rows = zip(items, translations, strict=True)
        passages = [list(own) for _, own in groupby(rows, lambda row: (row[0].second, row[1].text))]
        sources = [aligner.segmented(own[0][0].second, 0) for own in passages]
        pairs = [(s.words, own[0][1].text) for s, own in zip(sources, passages, strict=True)]
        for own, source, alignment in zip(passages, sources, aligner.align(pairs), strict=True):
            for item, (target, question) in own:
                answers = [_carried(each, source, alignment) for each in json.loads(item.label)]
                label = json.dumps(answers, ensure_ascii=False)
                is_whole = all(answers) and question and target.spans
                yield (
                    item._replace(first=question, second=target.text, label=label)
                    if is_whole
                    else None
                )

    def recognises(self, file: File, out: Path) -> bool:
        if is_squad(start := opening(file)):  # any other output gets its pairs, for `xqa`
            return suffix_of(out) == ".json"
        keys = re.findall(r'"(\w+)"\s*:', start)
        names = open_table(file, bool).headings if is_parquet(file) else keys
        return {"context", "answers"} <= set(names) and suffix_of(out) in JSON

    def to_translate(self, item: Item) -> tuple[str, str]:
        return item.second, item.first

    def read_translations(
        self, file: File, items: Sequence[Item], aligner: Aligner, tokenised: bool | None
    ) -> list[Translated]:
        segmented = cache(lambda passage: aligner.segmented(passage, 1))
        return [
            Translated(segmented(text), asked) for asked, text in questions_to_mark(file, items)
        ]

    def marked(self, item: Item) -> str:
        return next((text for _, text in json.loads(item.label)), "")

    def write(self, file: TextIOBase, out: Path, rows: Sequence[tuple[Item, Translated]]) -> None:
        write_questions(file, out, [item for item, _ in rows])

    def chance_loss(self, items: Sequence[Item]) -> float:
        """Guesses among the tokens of a window, taking a token for four bytes."""
        tokens = (len((item.first + item.second).encode()) / 4 for item in items)
        return sum(math.log(min(2 + count, 256)) for count in tokens) / len(items)

    def question_id(self, item: Item) -> object:
        return item[:2] if item.id.isdecimal() else item.id  # a mere number identifies nothing

    def usage(self, config: ModelConfig, tokenizer: Tokenizer) -> str:
        code = USAGE.replace("<LONGEST>", str(LONGEST_ANSWER))
        return code.replace("<UNANSWERABLE>", str(config.unanswerable))
