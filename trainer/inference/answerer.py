"""Answer spans from a fine-tuned model.

    <s>  question  </s>  </s>  a window of the passage  </s>

A passage that is too long is read in windows that overlap. One that lacks the answer points at <s>.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.inference.batching import Inference, language_row
from unicoder.trainer.tokenizer import Tokenizer

LONGEST_QUESTION, LONGEST_ANSWER, OVERLAP, WINDOW = 64, 40, 128, 384  # tokens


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
    tokenizer: Tokenizer,
    texts: Sequence[str],
    lang: str | None,
    row: int,
    length: int,
    answer: tuple[int, int] | None = None,
) -> list[Window]:
    """`texts` are a question and a passage, and `answer` its characters in that."""
    start, end = tokenizer.specials.start, tokenizer.specials.end
    question = tokenizer.encode([" ".join(texts[0].split())], lang)[0]
    between, typed = tokenizer.pair_layout
    opening = [
        start,
        *question[: min(LONGEST_QUESTION, length // 4)],
        *[end] * between,
    ]
    ids, spans = tokenizer.locate(texts[1], lang)
    room, found = length - len(opening) - 1, []
    inside = [at for at, (a, b) in enumerate(spans) if answer and a < answer[1] and b > answer[0]]
    overlap = min(OVERLAP, room // 3)
    for left in range(0, max(1, len(ids) - overlap), room - overlap):
        holds = inside and left <= inside[0] and inside[-1] < left + room
        places = [len(opening) + at - left for at in (inside[0], inside[-1])] if holds else [0, 0]
        text = segment(row, np.array([*opening, *ids[left : left + room], end], np.int32))
        targets = np.array(places, np.int32), np.arange(2, dtype=np.int32)
        example = Example((text,), *targets, second=typed * len(opening))
        found.append(Window(example, len(opening), spans[left : left + room]))
    return found


class Answerer(Inference):
    """Gives the part of a passage that answers a question."""

    def answer(self, pairs: Sequence[Sequence[str]], lang: str | None) -> list[dict[str, Any]]:
        """Returns each answer with its characters' offsets. It is empty if there is none."""
        config = self.model.config
        row, length = language_row(config, lang), min(WINDOW, config.positions)
        cut = [windows(self.tokenizer, pair, lang, row, length) for pair in pairs]
        scores, found = iter(self.token_scores([each.example for each in chain(*cut)])), []
        for (_, passage), own in zip(pairs, cut, strict=True):
            scored = [(window, next(scores)) for window in own]
            best = max(_best_span(*each) for each in scored)
            # Only if every window has nothing better does the whole passage lack the answer.
            nothing = min(_candidate(logits, 0, 0, (0, 0)) for _, logits in scored)
            _, probability, start, end = max(best, nothing) if config.unanswerable else best
            answer = passage[start:end].strip()
            start = passage.index(answer, start) if answer else 0
            found.append(
                {
                    "answer": answer,
                    "start": start,
                    "end": start + len(answer),
                    "probability": round(probability, 4),
                }
            )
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
    first, last = divmod(
        int((starts[:, None] + ends).masked_fill(~allowed, -torch.inf).argmax()), len(ends)
    )
    span = window.spans[first][0], window.spans[last][1]
    return _candidate(logits, window.first + first, window.first + last, span)
