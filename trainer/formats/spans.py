"""Entities as spans of characters, as doccano, Label Studio, Prodigy and spaCy export them."""

from bisect import bisect_left
from itertools import pairwise
from typing import Any

from unicoder.trainer.formats.tables import Record, cell_text, valid_text
from unicoder.trainer.formats.tag_schemes import Entity
from unicoder.trainer.formats.words import Locate, word_spans

SPANS = "entities", "ents", "spans", "annotations", "label", "labels"
Span = tuple[int, int, str]  # its start, its end and its type


def text_of(record: Record) -> Any:
    """Label Studio keeps the text under `data`, by a name that the project's author chose."""
    if isinstance(data := record.get("data"), dict):
        data = next(iter(data.values())) if len(data) == 1 else data.get("text")
    return record.get("text", data)


def annotated(text: str, given: Any) -> list[Span] | None:
    """Returns the spans, the longest first, or None if Label Studio has no finished annotation."""
    given = given["entities"] if isinstance(given, dict) else given
    if any(isinstance(each, dict) and "result" in each for each in given):
        results = (each["result"] for each in given if not each.get("was_cancelled"))
        marks = ([r["value"] for r in own if "start" in r.get("value", {})] for own in results)
        versions = [annotated(text, own) for own in marks]
        if any(version != versions[0] for version in versions):
            raise ValueError("its annotations differ, so keep only one")
        return versions[0] if versions else None
    spans = {_span(text, each) for each in given}
    return sorted(spans, key=lambda span: (span[0] - span[1], span))


def _span(text: str, given: Any) -> Span:
    if isinstance(given, dict):
        start, end = (given[key if key in given else f"{key}_offset"] for key in ("start", "end"))
        kind = given.get("label", given.get("type")) or given["labels"][0]
    else:
        (start, end, kind), given = given, {}
    if cell_text(given.get("text", text[start:end])) != cell_text(text[start:end]):
        units = valid_text(text).encode("utf-16-le")  # a browser counts an emoji as two characters
        start, end = (len(units[: 2 * at].decode("utf-16-le", "ignore")) for at in (start, end))
    if not (0 <= start < end <= len(text) and text[start:end].strip()):
        raise ValueError(f"{start} to {end} marks no word of its {len(text)} characters")
    if cell_text(given.get("text", text[start:end])) != cell_text(text[start:end]):
        raise ValueError(f"{start} to {end} is {text[start:end]!r}, and not {given['text']!r}")
    if not cell_text(kind):
        raise ValueError(f"{start} to {end} has no label")
    return start, end, cell_text(kind)


def on_words(text: str, spans: list[Span], locate: Locate) -> tuple[list[str], list[Entity]]:
    """Cuts a text into words, also where a span ends. Of overlapping spans, the first stays."""
    edges = sorted({edge for span in spans for edge in span[:2]})
    places = [
        place
        for start, end in word_spans(valid_text(text), locate)
        for place in pairwise(
            [start, *edges[bisect_left(edges, start + 1) : bisect_left(edges, end)], end]
        )
    ]
    starts, taken, found = [start for start, _ in places], set[int](), []
    for start, end, kind in spans:
        words = range(bisect_left(starts, start), bisect_left(starts, end))
        if taken.isdisjoint(words):
            taken.update(words)
            found.append((kind, words.start, words.stop))
    return [text[start:end] for start, end in places], found
