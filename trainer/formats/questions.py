"""Reading questions, passages and answer spans from a file in SQuAD's format."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labelled import part_of
from unicoder.trainer.formats.labelled_sets import Contents, Request
from unicoder.trainer.formats.listing import Reading
from unicoder.trainer.formats.naming import Named
from unicoder.trainer.formats.squad import LAYOUT, answer_place, is_squad, squad_passages
from unicoder.trainer.formats.tables import cell_text, open_table, valid_text
from unicoder.trainer.formats.text import File, is_parquet, open_text, opening


def read_questions(file: File, named: Named, request: Request) -> Contents:
    """Returns a file's questions, with warnings of answers that are empty or off their offsets.

    A question with no `answers` has no label, and one with an empty list is unanswerable.
    """
    contents, moved, blank = Contents(Reading([str(file)], "SQuAD", "", {})), [], []
    contents.to_translate = ".json", ()
    rows, groups = Counter[str | None](), dict[str, str]()
    try:
        for context, question in questions_in(file):
            language, split = part_of(question, f"{file}, question {rows.total() + 1}")
            name, answers = str(question.get("id", rows[language] + 1)), []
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
            rows[language] += 1
            contents.parts[language, split].append(
                Item(text, context, label, name, rows[language], group)
            )
            sample = {"question": text, "passage": context, "answers": label}
            contents.reading.sample = contents.reading.sample or sample
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise UserError(
            f"{file}, question {rows.total() + 1}: expected {LAYOUT} ({error!r})"
        ) from None
    if blank and all(item.label == "[]" for items in contents.parts.values() for item in items):
        for items in contents.parts.values():  # as test sets hide their answers
            items[:] = [item._replace(label="") for item in items]
    elif blank:
        contents.reading.warnings.append(
            f"{_place(file, blank[0])}: the answer is empty. Such answers ({len(blank):,} in all) "
            "are taken to mean that the passage has none"
        )
    if moved:
        contents.reading.warnings.append(
            f"{_place(file, moved[0][0])}: the answer {moved[0][1]}. Such answers ({len(moved):,} "
            "in all) are moved to the nearest place that has their text"
        )
    return contents


def question_items(file: File) -> tuple[list[Item], list[str]]:
    contents = read_questions(file, Named(None, None), Request())
    return list(chain(*contents.parts.values())), contents.reading.warnings


def questions_in(file: File) -> Iterator[tuple[str, Any]]:
    for passage in _passages(file):
        context = valid_text(passage["context"])
        yield from ((context, question) for question in passage["qas"])


def _passages(file: File) -> Iterator[Any]:
    """Yields SQuAD's paragraphs, also of the Hugging Face form: a record for each question."""
    if is_squad(opening(file)):
        yield from squad_passages(file)
        return
    for _, record in open_table(file, bool).filled():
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
        line = next(found, None)
    return f"{file}, line {line}, question {name}" if line else f"{file}, question {name}"
