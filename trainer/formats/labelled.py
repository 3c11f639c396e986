"""Reading one labelled file, whose columns are found by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from unicoder.errors import UserError
from unicoder.trainer.base.languages import canonical
from unicoder.trainer.formats.items import Item, TaskName
from unicoder.trainer.formats.squad import is_squad, squad_records
from unicoder.trainer.formats.tables import (
    NoHeaderError,
    Record,
    cell_text,
    column_name,
    is_json_lines,
    records,
)
from unicoder.trainer.formats.text import File, is_parquet, opening, plain_name

TEXTS = (
    ("sentence1", "sentence2"), ("premise", "hypothesis"), ("premise", "hypo"),
    ("question", "answer"), ("question", "sentence"), ("question", "passage"),
    ("text", "text_pair"), ("text_a", "text_b"), ("text1", "text2"), ("text_1", "text_2"),
    ("sentence_1", "sentence_2"), ("question1", "question2"), ("query", "passage"),
    ("text",), ("sentence",), ("review",), ("content",), ("message",), ("comment",), ("tweet",),
)  # fmt: skip
LABELS = "gold_label", "label", "labels", "class", "category", "sentiment", "intent", "target"
LANGUAGES, IDS = ("language", "lang"), ("id", "pairid")
QAM = "question", "passage", "label"  # XGLUE's columns, which no header names
# The numbers are those of the Hugging Face sets, and `contradictory` is XNLI-MT's.
NLI = "entailment", "neutral", "contradiction"
SPELLINGS: dict[TaskName, dict[str, str]] = {
    "xnli": {**{label: label for label in NLI}, **dict(zip("012", NLI, strict=True)),
             "contradictory": NLI[2], "-": "", "-1": ""},
    "xqa": {"0": "0", "1": "1", "false": "0", "true": "1"},
}  # fmt: skip


class Columns(NamedTuple):
    texts: tuple[str, ...]
    label: str | None


def find_columns(names: Collection[str], chosen: Sequence[str], labelled: bool) -> Columns | None:
    """`chosen` are the user's: one or two texts, then the label if the file is `labelled`."""
    if chosen := [column_name(name) for name in chosen]:
        if len(chosen) - labelled not in (1, 2):
            raise UserError(
                f"--columns takes one or two text columns{', then the label' * labelled}"
            )
        if not labelled and (labels := set(chosen) & set(LABELS) - {"target"}):
            raise UserError(f"--columns names only the texts here; leave out {min(labels)}")
        found = Columns(tuple(chosen[: len(chosen) - labelled]), chosen[-1] if labelled else None)
        return found if set(chosen) <= set(names) else None
    texts = next((texts for texts in TEXTS if set(texts) <= set(names)), None)
    label = next((name for name in LABELS if name in names), None)
    return Columns(texts, label) if texts and (label or not labelled) else None


def is_table(path: File, chosen: Sequence[str]) -> bool:
    """As opposed to a text on each line."""
    named = plain_name(path).lower().endswith((".csv", ".tsv")) or _is_qam(path)
    start = opening(path)
    first = [column_name(cell) for cell in start.partition("\n")[0].split("\t")]
    headed = find_columns(first, (), labelled=True)
    return bool(named or headed or chosen) or is_parquet(path) or is_json_lines(start)


def _is_qam(path: File) -> bool:
    return "qam" in re.split(r"[\W_]", path.name.lower())


def read_records(
    path: File, lang: str, chosen: Sequence[str], labelled: bool, skipped: Counter[str]
) -> Iterator[tuple[int, Record, Columns]]:
    """`lang` is for splitting SQuAD's passages."""
    find = cache(lambda names: find_columns(names, chosen, labelled))
    if is_squad(opening(path)):
        found = squad_records(path, lang, skipped)
    else:
        unheaded = QAM if _is_qam(path) else ()
        found = records(path, lambda names: bool(find(tuple(names))), unheaded)
    with _naming_columns(chosen, labelled):
        for line, record in found:
            if not (columns := find(tuple(record))):
                raise NoHeaderError(f"{path}, line {line}: it has {', '.join(record)}, and not")
            for each in _one_language_each(record, columns):
                if any(
                    isinstance(each[name], list | dict)
                    for name in filter(None, (*columns.texts, columns.label))
                ):
                    raise UserError(f"{path}, line {line}: a text or label is a list or a mapping")
                yield line, each, columns


@contextmanager
def _naming_columns(chosen: Sequence[str], labelled: bool) -> Iterator[None]:
    try:
        yield
    except NoHeaderError as error:
        usual = "text" + " and label" * labelled + ", or the like; name yours with --columns"
        raise NoHeaderError(f"{error} the columns {', '.join(chosen) or usual}") from None


def _one_language_each(record: Record, columns: Columns) -> Iterator[Record]:
    """XNLI's `all_languages` on the Hugging Face hub has every translation in one record."""
    premises, hypotheses = record.get("premise"), record.get("hypothesis")
    if not (isinstance(premises, dict) and isinstance(hypotheses, dict)):
        yield record
        return
    languages, texts = hypotheses.get("language", []), hypotheses.get("translation", [])
    for language, text in zip(languages, texts, strict=False):
        yield {
            **record,
            "language": language,
            "premise": premises.get(language),
            "hypothesis": text,
        }


def _cell(record: Record, names: Sequence[str], columns: Columns) -> str:
    """Of the first of `names` that is there, and is neither a text nor the label."""
    free = (name for name in names if name not in (*columns.texts, columns.label))
    return next((cell_text(record[name]) for name in free if name in record), "")


def language_of(record: Record, columns: Columns, place: str) -> str | None:
    tag = _cell(record, LANGUAGES, columns)
    try:
        return canonical(tag) if tag else None
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def read_items(
    path: File, task: TaskName, lang: str, chosen: Sequence[str], skipped: Counter[str]
) -> dict[tuple[str | None, str], list[Item]]:
    """By what their `language` and `split` columns say, if there are any."""
    items: dict[tuple[str | None, str], list[Item]] = defaultdict(list)
    rows, groups = Counter[str | None](), defaultdict[str | None, dict[str, str]](dict)
    for line, record, columns in read_records(path, lang, chosen, True, skipped):
        place = f"{path}, line {line}"
        language = language_of(record, columns, place)
        rows[language] += 1
        row, texts = rows[language], [cell_text(record[name]) for name in columns.texts]
        label = _label(record[columns.label or ""], task, place)
        if task != "classify" and len(texts) < 2:
            raise UserError(f"{place}: {task} needs two texts; for one, use `finetune classify`")
        if not (label and all(texts)):
            skipped["an empty text" if label else "no label"] += 1
            continue
        split = _cell(record, ["split"], columns).lower()
        items[language, split].append(to_item(record, columns, label, row, groups[language]))
    return items


def to_item(record: Record, columns: Columns, label: str, row: int, groups: dict[str, str]) -> Item:
    """`groups` are those of the earlier rows, by their premise or passage."""
    first, second, *_ = *(cell_text(record[name]) for name in columns.texts), ""
    shared = second if columns.texts == QAM[:2] else first
    group = _cell(record, ["passage_id"], columns) or groups.setdefault(shared, str(row))
    return Item(first, second, label, _cell(record, IDS, columns) or str(row), row, group)


def _label(value: object, task: TaskName, place: str) -> str:
    """Empty if there is none."""
    label = re.sub(r"^(-?\d+)[.,]0$", r"\1", cell_text(value))  # as spreadsheets write integers
    if not label or task not in SPELLINGS:
        return label
    if label.lower() not in SPELLINGS[task]:
        known = ", ".join(dict.fromkeys(filter(None, SPELLINGS[task].values())))
        raise UserError(f"{place}: the label {label[:40]!r} is none of {task}'s: {known}")
    return SPELLINGS[task][label.lower()]
