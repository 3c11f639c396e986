"""Reads tagged sentences: a word a row, lists of words and of tags, or a text and its spans."""

import ast
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.formats import conll, spans, tag_schemes
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labelled import part_of
from unicoder.trainer.formats.labelled_sets import Contents, Labelled, Request
from unicoder.trainer.formats.layout import column_name
from unicoder.trainer.formats.listing import Reading
from unicoder.trainer.formats.naming import Named
from unicoder.trainer.formats.tables import Record, cell_text, holds_records, open_table
from unicoder.trainer.formats.tag_schemes import as_iob2, marks_entities, tag_label, tags_in
from unicoder.trainer.formats.text import MAX_RECORD, File, suffix_of, too_long
from unicoder.trainer.formats.words import Locate

SUFFIXES = ".conll", ".conllu", ".iob", ".iob1", ".iob2", ".bio", ".bioes", ".bmes", ".ner"
SOURCE_ROW = "source_row"  # in a translation that `project` wrote, the number of its original
SENTENCE_IDS: tuple[str, ...] = (
    SOURCE_ROW, "sentence_id", "sent_id", "sentence", "sentence_#", "sentence_idx", "sentence_no",
)  # fmt: skip
_CLASSES = "a class for each word"
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\d+\b"""
_ARRAY = re.compile(rf"\[\s*(({_ITEM})\s*)+\]")  # as NumPy prints one, with no commas


@dataclass
class TaggedFile:
    records: list[tuple[str, Record]]  # each with its place in the file
    chosen: list[str]  # the names of the columns that --columns gives
    features: dict[str, Any] = field(default_factory=dict)  # as the Hugging Face hub describes them


@dataclass
class Sentence:
    words: list[str]
    tags: list[str]
    places: list[str]  # of each word
    record: Record  # the first, which may give the language and the split


def read_tagged(file: File, named: Named, request: Request) -> Contents:
    """Returns a file's sentences, with any entities in IOB2."""
    contents = Contents(Reading([str(file)], "", "", {}))
    contents.to_translate = ".conll", tuple(request.columns)
    sentences = _sentences(_open(file, request), request, contents.skipped)
    if sentences and all(word in ("", "_") for each in sentences for word in each.words):
        raise UserError(f"{file}: every word is empty or `_`; fill them in, or check --columns")
    _remove_language_prefixes(sentences)
    contents.reading.form = _settle_scheme(sentences, request, contents.reading.warnings)
    rows, groups = Counter[str | None](), defaultdict[str | None, dict[str, str]](dict)
    for each in sentences:
        language, split = part_of(each.record, each.places[0])
        rows[language] += 1
        text, row = "\t".join(cell_text(word) or "_" for word in each.words), rows[language]
        if len(text) > MAX_RECORD:
            raise too_long(each.places[0], MAX_RECORD)
        group = groups[language].setdefault(text, str(row))
        name = cell_text(each.record.get(SOURCE_ROW)) or str(row)
        item = Item(text, "", tag_label(each.tags), name, row, group)
        contents.parts[language, split].append(item)
        contents.reading.sample = contents.reading.sample or {"words": text, "tags": item.label}
    return contents


def _open(file: File, request: Request) -> TaggedFile:
    chosen = list(map(column_name, request.columns))
    by_number = bool(chosen) and all(map(str.isdecimal, chosen))
    if not holds_records(file) or suffix_of(file) == ".tsv":
        lines = conll.conll_lines(file)
    else:

        def is_header(names: list[str]) -> bool:
            if chosen and not by_number:
                return set(chosen) <= set(names)
            return conll.is_header(names) or (
                "text" in names and bool(set(names) & set(spans.SPANS))
            )

        table = open_table(file, is_header, 2)
        if table.has_header:
            features = json.loads(table.metadata.get("huggingface", "{}"))
            records = [(table.place(number), record) for number, record in table]
            by_place = {str(at): name for at, name in enumerate(table.headings, 1)}
            names = [by_place.get(name, name) for name in chosen] if by_number else chosen
            return TaggedFile(records, names, features.get("info", {}).get("features", {}))
        if any(isinstance(record["2"], list | dict) for _, record in table):
            return TaggedFile([(table.place(n), _of_pair(record)) for n, record in table], [])
        rows = ((number, list(map(cell_text, record.values()))) for number, record in table)
        lines = [(number, cells if any(cells) else []) for number, cells in rows]
    records = [(f"{file}, line {n}", row) for n, row in conll.word_records(file, lines, chosen)]
    return TaggedFile(records, [] if by_number else chosen)


def _of_pair(row: Record) -> Record:
    """Names the parts of spaCy's `[text, {"entities": …}]`, or of `[words, tags]`."""
    return {"words" if isinstance(row["1"], list) else "text": row["1"], "labels": row["2"]}


def _sentences(file: TaggedFile, request: Request, skipped: Counter[str]) -> list[Sentence]:
    """A sentence that has a row for each word ends at a blank row, or where another id begins."""
    chosen = file.chosen
    roles = [chosen[:1], chosen[1:2]] if chosen else [conll.WORDS, conll.TAGS + conll.POS]
    id_keys = chosen[2:] or SENTENCE_IDS

    def keys_of(record: Record) -> list[str]:
        return [next((key for key in role if key in record), "") for role in roles]

    are_spaced = any(_is_spaced(*map(record.get, keys_of(record))) for _, record in file.records)
    sentences, open_id, word_rows = list[Sentence](), None, list[Record]()
    for place, record in file.records:
        word_key, tag_key = keys_of(record)
        words, tags = _listed(record.get(word_key)), _listed(record.get(tag_key))
        if isinstance(tags, str) and re.fullmatch(r"\[.*\]", tags, re.S) and tags.split()[1:]:
            raise UserError(f"{place}: {tags[:40]!r} is not a list as JSON or Python writes one")
        if are_spaced and isinstance(tags, str):
            words, tags = cell_text(record.get(word_key)).split(), tags.split()
        names = request.tag_names or _class_names(file.features.get(tag_key, {}))
        if not any(map(cell_text, record.values())):
            open_id = None
        elif not (word_key and tag_key) or _are_spans(tags) or (chosen and words and tags == []):
            sentences += _from_spans(place, record, chosen, request.locate, skipped)
        elif isinstance(tags, list):
            if not isinstance(words, list) or len(words) != len(tags):
                raise UserError(f"{place}: expected a list of words and a tag for each; correct it")
            tags = [_tag(place, *pair, names) for pair in zip(words, tags, strict=True)]
            sentences.append(
                Sentence(list(map(cell_text, words)), tags, [place] * len(tags), record)
            )
        else:
            own_id = next((cell_text(record[key]) for key in id_keys if key in record), "")
            if open_id is None or own_id not in ("", open_id):
                sentences.append(Sentence([], [], [], record))
                open_id = own_id
            sentences[-1].words.append(cell_text(record[word_key]))
            sentences[-1].tags.append(_tag(place, words, tags, names))
            sentences[-1].places.append(place)
            word_rows.append(record)
    if len(sentences) == 1 and word_rows:
        _ask_for_sentence_ids(word_rows, word_key, tag_key, sentences[0].places[0])
    return [sentence for sentence in sentences if sentence.words]


def _is_spaced(words: object, tags: object) -> bool:
    """Whether two cells hold a whole sentence, with spaces between its words and its tags."""
    if not isinstance(tags, str) or tags.startswith("["):
        return False
    return len(tags.split()) == len(str(words).split()) > 1


def _ask_for_sentence_ids(rows: list[Record], word_key: str, tag_key: str, place: str) -> None:
    """Stops a file from being one sentence, if another column has each value in one run of rows."""
    for key in (key for key in rows[0] if key not in (word_key, tag_key)):
        runs = [own for own, _ in groupby(filter(None, (cell_text(row.get(key)) for row in rows)))]
        if 1 < len(runs) == len(set(runs)) <= len(rows) / 2:
            is_named = key and not key.isdecimal()
            remedy = f"give --columns {word_key},{tag_key},{key}" if is_named else "name it so"
            raise UserError(
                f"{place}: nothing ends this sentence before the file ends. If column {key or 1} "
                f"is the sentence_id, {remedy}; otherwise put a blank row after each sentence"
            )


def _class_names(feature: Any) -> Sequence[str]:
    """Hugging Face describes classes as a ClassLabel, or as a sequence or a list of one."""
    feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    return tuple(feature.get("names", ()))


def _listed(value: Any) -> Any:
    """Parses a list that stands in a cell, as pandas and Label Studio write one in a CSV."""
    if isinstance(value, str) and _ARRAY.fullmatch(value):
        value = f"[{','.join(re.findall(_ITEM, value))}]"
    if isinstance(value, str) and re.fullmatch(r"""\[(['"{[(\d].*['"}\])\d]|\d)?\]""", value, re.S):
        try:
            return ast.literal_eval(value)
        except (ValueError, SyntaxError, RecursionError, MemoryError):
            return value
    return value


def _are_spans(tags: Any) -> bool:
    return isinstance(tags, list) and any(isinstance(tag, list | tuple | dict) for tag in tags)


def _tag(place: str, word: object, tag: object, names: Sequence[str]) -> str:
    text = cell_text(tag)
    if names and text.isdecimal():
        text = names[int(text)] if int(text) < len(names) else ""
    if text in ("", "_"):
        raise UserError(
            f"{place}: {word!r} has the tag {tag!r}, which has no name like B-PER or NOUN"
        )
    return text


def _from_spans(
    place: str, record: Record, chosen: Sequence[str], locate: Locate, skipped: Counter[str]
) -> list[Sentence]:
    """Returns the record's one sentence, or none if nobody has annotated and accepted it."""
    text = record.get(chosen[0]) if chosen else spans.text_of(record)
    lists = [_listed(record[key]) or [] for key in chosen[1:2] or spans.SPANS if key in record]
    may_have_none = "answer" in record or "annotation_id" in record  # Prodigy's and Label Studio's
    if not isinstance(text, str) or not (lists or may_have_none):
        raise UserError(
            f"{place}: expected the lists `tokens` and `tags`, or a `text` and its `entities`; "
            "name yours with --columns WORDS,TAGS"
        )
    try:
        marked = spans.annotated(text, next(filter(None, lists), []))
    except (ValueError, TypeError, KeyError, IndexError, AttributeError) as error:
        raise UserError(f"{place}: an entity needs a start, an end and a label: {error}") from None
    is_untouched = "data" in record and record.get("annotations") == []
    if marked is None or is_untouched or record.get("answer", "accept") != "accept":
        skipped["no accepted annotation"] += 1
        return []
    words, found = spans.on_words(text, marked, locate)
    skipped["an entity that overlaps a longer one"] += len(marked) - len(found)
    return [Sentence(words, as_iob2(found, len(words)), [place] * len(words), record)]


def _remove_language_prefixes(sentences: list[Sentence]) -> None:
    """WikiANN writes every word after its language, as in `en:Lena`."""
    if all(
        re.match(r"[a-z]{2,3}(-[a-z]+)*:.|simple:.", word) for s in sentences for word in s.words
    ):
        for sentence in sentences:
            sentence.words = [word.partition(":")[2] for word in sentence.words]


def _settle_scheme(sentences: list[Sentence], request: Request, warnings: list[str]) -> str:
    """Rewrites the tags of entities as IOB2, and returns the name of the scheme that they had."""
    counts = Counter(tag for sentence in sentences for tag in sentence.tags)
    if counts and all(map(str.isdecimal, counts)) and not request.plain_classes:
        raise UserError(
            f"{sentences[0].places[0]}: the tags are numbers. Name them from 0 up, as in "
            "--tag-names O,B-PER,I-PER; or, if each is a class of one word, give --plain-classes"
        )
    spelt = {tag: own for tag in counts if (own := tag_schemes.as_bioes(tag))}
    bare = counts.keys() - spelt.keys()
    has_no_prefixes = set(spelt.values()) == {"O"}  # as in PER PER O
    is_mostly_bare = 2 * sum(counts[tag] for tag in bare) >= counts.total()
    if has_no_prefixes and request.plain_classes and bare:
        return _CLASSES
    if has_no_prefixes and all(len(tag) > 1 for tag in bare):
        spelt |= {tag: f"I-{tag}" for tag in bare}
    elif is_mostly_bare or not ("O" in spelt.values() or marks_entities(spelt)):
        return _CLASSES
    for each in sentences:
        for tag, place in zip(each.tags, each.places, strict=True):
            if tag not in spelt:
                raise UserError(f"{place}: the tag {tag!r} is neither O nor like B-PER; correct it")
        each.tags = [spelt[tag] for tag in each.tags]
    scheme, repaired = tag_schemes.scheme_of([each.tags for each in sentences]), list[str]()
    for each in sentences:
        found = tag_schemes.entities(each.tags)
        repaired += (
            each.places[a] for _, a, b in found if tag_schemes.breaks(scheme, each.tags[a:b])
        )
        each.tags = as_iob2(found, len(each.tags))
    if repaired:
        warnings.append(
            f"{repaired[0]}: an entity's tags break {scheme}. Such entities ({len(repaired):,} in "
            "all) are repaired as seqeval reads them"
        )
    return f"entities in {scheme}"


def respell_tags(data: Labelled, say: Callable[[str], None]) -> tuple[str, ...]:
    """Returns the training tags, and checks the dev and test data against them."""
    tags = Counter(tag for label in data.training_labels() for tag in tags_in(label))
    if has_entities := marks_entities(tags):
        kinds = {tag[1:].casefold(): tag[1:] for tag, _ in reversed(tags.most_common())}

        def spelt(tag: str) -> str:
            return tag[0] + kinds.get(tag[1:].casefold(), tag[1:])

        data.respell(lambda label: tag_label(list(map(spelt, tags_in(label)))))
        tags = Counter(map(spelt, tags))
    for key, items in data.sets.items():
        own, file = {tag for item in items for tag in tags_in(item.label)}, data.files[key][0]
        if not (unknown := sorted(own - tags.keys())):
            continue
        if marks_entities(own) != has_entities:
            raise UserError(
                f"{file} has tags like {unknown[0]!r}, and the training data like {min(tags)!r}; "
                "choose the same column of both with --columns, or move the file away"
            )
        say(
            f"warning: {file} has tags that the training data lacks, so they can never be "
            f"predicted: {', '.join(unknown[:10])}"
        )
    return tuple(sorted(tags))
