"""Question and sentence pairs from a file in SQuAD's format.

Each question gives two: the sentence that holds its answer (1), and another of its passage (0).
"""

import re
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.formats.json_records import read_json
from unicoder.trainer.formats.sentences import spans
from unicoder.trainer.formats.tables import Record, cell_text, valid_text
from unicoder.trainer.formats.text import MAX_RECORD, File, too_long

LAYOUT = "SQuAD's data, paragraphs, context, qas, question, answers, text and answer_start"


def is_squad(start: str) -> bool:
    return re.match(r'\{.*"data"\s*:\s*\[\s*\{.*"paragraphs"', start, re.DOTALL) is not None


def squad_passages(file: File) -> Iterator[Any]:
    """Yields each paragraph, and refuses one that is longer than a record of a table may be."""
    passages = (each for article in read_json(file)["data"] for each in article["paragraphs"])
    for number, passage in enumerate(passages, 1):
        if len(passage["context"]) > MAX_RECORD:
            raise too_long(f"{file}, passage {number}", MAX_RECORD)
        yield passage


def squad_records(path: File, lang: str, skipped: Counter[str]) -> Iterator[tuple[int, Record]]:
    number, groups = 1, dict[str, str]()
    try:
        for passage in squad_passages(path):
            context = valid_text(passage["context"])
            questions = [
                {"id": f"{number}.{place}", **question}
                for place, question in enumerate(passage["qas"])
            ]
            for record in _pairs(context, questions, lang, skipped):
                group = groups.setdefault(context, str(questions[0]["id"]))
                yield number, {**record, "passage_id": group}
            number += 1
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise UserError(f"{path}, passage {number}: expected {LAYOUT} ({error!r})") from None


def _pairs(
    context: str, questions: list[Any], lang: str, skipped: Counter[str]
) -> Iterator[Record]:
    starts, ends = zip(*spans(context, lang), strict=True)
    texts = [cell_text(context[start:end]) for start, end in zip(starts, ends, strict=True)]
    answered = []
    for question in questions:
        answers = [a for a in question.get("answers", []) if cell_text(a["text"])]
        if found := [at for a in answers if (at := answer_place(context, a)) >= 0]:
            answered.append((question, answers, [bisect_right(starts, at) - 1 for at in found]))
        else:
            skipped["a question with no answer in its passage"] += 1
    useful = {holding[0] for _, _, holding in answered}
    for question, answers, holding in answered:
        others = [
            number
            for number, text in enumerate(texts)
            if text and number not in holding
            if not any(cell_text(answer["text"]) in text for answer in answers)
        ]
        if not others:
            skipped["a question whose passage has no sentence without the answer"] += 1
            continue
        # One that answers another question, if any: then a sentence alone says less of its label.
        others = [number for number in others if number in useful] or others
        other = others[zlib.crc32(cell_text(question["id"]).encode()) % len(others)]
        for label, number in ((1, holding[0]), (0, other)):
            yield {
                "id": f"{question['id']}:{label}",
                "question": question["question"],
                "answer": texts[number],
                "label": label,
            }


def answer_place(context: str, answer: Any) -> int:
    """Where an answer stands in its passage. Translated sets often give offsets a little off."""
    start, text = int(answer["answer_start"]), answer["text"].strip()
    if start >= 0 and context.startswith(text, start):
        return start
    places = [match.start() for match in re.finditer(f"(?={re.escape(text)})", context)]
    return min(places, key=lambda place: abs(place - start), default=-1)
