"""Reading questions, passages and answer spans from a file in SQuAD's format."""

import json
import re
from collections.abc import Iterator
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.json_records import read_json
from unicoder.trainer.formats.squad import LAYOUT, answer_place
from unicoder.trainer.formats.tables import cell_text, open_table, valid_text
from unicoder.trainer.formats.text import File, is_parquet, open_text, suffix_of


def question_items(file: File) -> tuple[list[Item], list[str]]:
    """Returns the questions, and warnings of answers that are empty or away from their offsets.

    A question with no `answers` has no label, and one with an empty list is unanswerable.
    """
    items, moved, blank, groups = list[Item](), [], [], dict[str, str]()
    try:
        for context, question in _questions(file):
            name, answers = str(question.get("id", len(items) + 1)), []
            for answer in [] if question.get("is_impossible") else question.get("answers", []):
                text, given = answer["text"].strip(), int(answer["answer_start"])
                if not text:
                    blank.append(name)
                    continue
                if (start := answer_place(context, answer)) < 0:
                    raise UserError(
                        f"{_place(file, name)}: the answer {text[:40]!r} is not in its passage; "
                        "correct it"
                    )
                if context[given:start].strip() or start < given:
                    moved.append((name, f"{text[:40]!r} is at {start}, and not at {given}"))
                answers.append([start, text])
            is_labelled = "answers" in question or question.get("is_impossible")
            label = json.dumps(answers, ensure_ascii=False) if is_labelled else ""
            text, group = cell_text(question["question"]), groups.setdefault(context, name)
            items.append(Item(text, context, label, name, len(items) + 1, group))
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise UserError(
            f"{file}, question {len(items) + 1}: expected {LAYOUT} ({error!r})"
        ) from None
    if blank and all(item.label == "[]" for item in items):  # as test sets hide their answers
        return [item._replace(label="") for item in items], []
    warnings = [
        f"{_place(file, name)}: the answer is empty. Of {len(blank):,} such, each is taken to mean "
        "that the passage has none"
        for name in blank[:1]
    ]
    return items, warnings + [
        f"{_place(file, name)}: the answer {fault}. "
        f"Of {len(moved):,} such, each is taken where its text is nearest"
        for name, fault in moved[:1]
    ]


def _questions(file: File) -> Iterator[tuple[str, Any]]:
    for passage in _passages(file):
        context = valid_text(passage["context"])
        yield from ((context, question) for question in passage["qas"])


def _passages(file: File) -> Iterator[Any]:
    """Yields SQuAD's paragraphs, also of the Hugging Face form: a record for each question."""
    if not is_parquet(file) and suffix_of(file) not in (".jsonl", ".ndjson"):
        yield from (each for article in read_json(file)["data"] for each in article["paragraphs"])
        return
    for _, record in open_table(file, bool):
        if isinstance(answers := record.get("answers"), dict):
            pairs = zip(answers["text"], answers["answer_start"], strict=True)
            record["answers"] = [{"text": text, "answer_start": at} for text, at in pairs]
        yield {"context": record["context"], "qas": [record]}


def _place(file: File, name: str) -> str:
    """Finds the line that has a question's id, as parsed JSON no longer knows."""
    if is_parquet(file):
        return f"{file}, question {name}"
    with open_text(file) as lines:
        found = (
            at
            for at, line in enumerate(lines, 1)
            if re.search(rf'"id"\s*:\s*"?{re.escape(name)}\b', line)
        )
        return f"{file}, line {next(found, 1)}, question {name}"
