"""Reads the translations that labels are carried to, and writes them with those labels."""

import json
import re
from collections.abc import Sequence
from io import TextIOBase
from itertools import groupby
from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.formats import conll
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labelled_sets import Request
from unicoder.trainer.formats.naming import Named, read_name
from unicoder.trainer.formats.output import DELIMITED, JSON, write_records
from unicoder.trainer.formats.questions import questions_in
from unicoder.trainer.formats.tables import cell_text, holds_records
from unicoder.trainer.formats.tag_schemes import entities, marks_entities, tags_in
from unicoder.trainer.formats.tagged import SOURCE_ROW, SUFFIXES, read_tagged
from unicoder.trainer.formats.text import (
    File,
    as_input,
    hints_of,
    opening,
    raw_lines,
    suffix_of,
    words_of,
)
from unicoder.trainer.formats.texts import open_texts
from unicoder.trainer.formats.words import Segmented

_ENDING = re.compile(r"(\s?)[.!?。।؟]$")


def sentences_to_tag(
    file: File, language: str, count: int, tokenised: bool | None
) -> Sequence[str | list[str]]:
    """Returns `count` sentences, each as its words if the file gives those, or as raw text."""
    found: Sequence[str | list[str]]
    if re.search(r'"(tokens|words)": *\[', opening(file)) or suffix_of(file) == ".conllu":
        parts = read_tagged(file, Named(), Request(plain_classes=True)).parts
        found = [item.first.split("\t") for items in parts.values() for item in items]
    elif suffix_of(file) in SUFFIXES or _has_a_word_a_line(file, count):
        blocks = groupby((cells for _, cells in conll.conll_lines(file)), bool)
        sentences = [list(rows) for is_filled, rows in blocks if is_filled]
        is_numbered = all(len(rows[0]) > 2 and rows[0][0].isdecimal() for rows in sentences)
        found = [[cells[is_numbered] for cells in rows] for rows in sentences]
    else:
        texts = open_texts(as_input(file).path, language, (), hints_of(file))
        found = lines = [text.texts[0] for text in texts]
        if tokenised is None:  # tokenisers put a space before the full stop
            endings = [bool(end[1]) for line in lines if (end := _ENDING.search(line))]
            if tokenised := bool(endings) and sum(endings) >= 0.9 * len(endings):
                say(f"{file} is taken to be tokenised; if it is raw text, give --words raw")
        found = list(map(words_of, lines)) if tokenised else lines
    if len(found) < count or any(found[count:]):
        raise UserError(
            f"{file} has {len(found):,} sentences, and the labelled file has {count:,}; give one "
            "translation for each, in the same order"
        )
    return found[:count]


def _has_a_word_a_line(file: File, sentences: int) -> bool:
    runs = [
        list(lines)
        for is_filled, lines in groupby(raw_lines(file), lambda x: bool(x.strip()))
        if is_filled
    ]
    return not holds_records(file) and len(runs) >= sentences < sum(map(len, runs))


def questions_to_mark(file: File, items: Sequence[Item]) -> list[tuple[str, str]]:
    """Returns each example's translated question and passage. It ignores any answers."""
    if not holds_records(file):
        originals, lines = dict.fromkeys(item.second for item in items), list(raw_lines(file))
        if len(lines) < len(originals) or any(lines[len(originals) :]):
            raise UserError(
                f"{file} has {len(lines):,} lines, and the labelled file has {len(originals):,} "
                "passages; give a passage a line, or a file in SQuAD's format"
            )
        say(f"warning: {file} has only passages, so the questions stay untranslated")
        passages = dict(zip(originals, lines, strict=False))
        return [(item.first, passages[item.second]) for item in items]
    try:
        by_id = {
            str(each.get("id", row)): (cell_text(each["question"]), passage)
            for row, (passage, each) in enumerate(questions_in(file), 1)
        }
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{file}: each question needs `question` and `context` ({error!r})"
        ) from None
    if by_id.keys().isdisjoint(item.id for item in items):
        raise UserError(f"{file} has none of the labelled questions' ids, such as {items[0].id}")
    return [by_id.get(item.id, ("", "")) for item in items]


def write_tagged(file: TextIOBase, out: Path, rows: Sequence[tuple[Item, Segmented]]) -> None:
    """Writes JSON, CoNLL-U or a word a line. A file that is named as a translation has the ids
    by which `finetune` finds each sentence's original.
    """
    suffix = suffix_of(out)
    if suffix in JSON:
        write_records(file, suffix, {}, (_tagged_record(*row) for row in rows))
        return
    words = [
        [
            {SOURCE_ROW: item.id, "word": word, "tag": tag}
            for word, tag in zip(text.words, tags_in(item.label), strict=True)
        ]
        for item, text in rows
    ]
    if suffix in DELIMITED:
        headings = {name: name for name in (SOURCE_ROW, "word", "tag")}
        write_records(file, suffix, headings, (word for own in words for word in own))
        return
    line = "{word}\t{tag}\n"
    if suffix == ".conllu":
        line = "{number}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n"
    elif read_name(out).translated_from:
        line = "{source_row}\t" + line
        file.write(f"{SOURCE_ROW}\tword\ttag\n")
    for own in words:
        file.writelines(line.format(number=number, **word) for number, word in enumerate(own, 1))
        file.write("\n")


def _tagged_record(item: Item, text: Segmented) -> dict[str, object]:
    tags = tags_in(item.label)
    record: dict[str, object] = {
        SOURCE_ROW: item.id,
        "text": text.text,
        "tokens": text.words,
        "tags": tags,
    }
    if marks_entities(tags):
        record["entities"] = [
            [*text.characters(range(a, b)), kind] for kind, a, b in entities(tags)
        ]
    return record


def write_questions(file: TextIOBase, out: Path, items: Sequence[Item]) -> None:
    """Writes SQuAD's format; or for JSON lines, a record for each question."""

    def question(item: Item) -> dict[str, object]:
        answers = [{"text": text, "answer_start": at} for at, text in json.loads(item.label)]
        return {
            "id": item.id,
            "question": item.first,
            "answers": answers,
            "is_impossible": not answers,
        }

    if suffix_of(out) != ".json":
        write_records(file, ".jsonl", {}, (question(i) | {"context": i.second} for i in items))
        return
    by_passage = groupby(items, lambda item: item.second)
    paragraphs = [{"context": text, "qas": list(map(question, own))} for text, own in by_passage]
    data = [{"title": out.stem, "paragraphs": paragraphs}]
    json.dump({"version": "2.0", "data": data}, file, ensure_ascii=False)
