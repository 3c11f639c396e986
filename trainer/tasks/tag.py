"""A tag for each word: named entities, or classes such as parts of speech.

A word's tag is read at its first piece, or at its second if the first is only the mark of a space.
That mark opens most Chinese words, and in English mostly punctuation, so its tag does not transfer.

A sentence that is too long is read in windows. Each word is tagged in the one that has it nearest
to its middle.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from io import TextIOBase
from itertools import accumulate, chain
from pathlib import Path

import numpy as np
import regex
from numpy.typing import NDArray

from unicoder.model.config import ModelConfig
from unicoder.trainer.base.scripts import UNSPACED
from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.evaluation.projection import Aligner
from unicoder.trainer.evaluation.task_measures import Measured, f1_of_sets
from unicoder.trainer.formats.items import Item
from unicoder.trainer.formats.labelled_sets import FileRules, Labelled
from unicoder.trainer.formats.marked_files import sentences_to_tag, write_tagged
from unicoder.trainer.formats.output import DELIMITED, JSON
from unicoder.trainer.formats.tag_schemes import (
    as_iob2,
    entities,
    marks_entities,
    tag_label,
    tags_in,
)
from unicoder.trainer.formats.tagged import SUFFIXES, read_tagged, respell_tags
from unicoder.trainer.formats.text import File, opening, suffix_of
from unicoder.trainer.formats.words import WORD, Segmented, word_spans
from unicoder.trainer.inference.batching import Inference
from unicoder.trainer.settings.finetune import FinetuneSettings
from unicoder.trainer.tasks.task import (
    Encoding,
    MarkingTask,
    Prediction,
    Say,
    Task,
    Texts,
    Translated,
)
from unicoder.trainer.tokenizer import Tokenizer

SPACES = "▁", "Ġ"  # as SentencePiece and byte-level BPE write them
LEAST_ALIGNED = 0.2  # the mean weight of each word's best link, for word tags to be carried over
_BETWEEN_UNSPACED = regex.compile(f"(?<={UNSPACED.pattern})\t(?={UNSPACED.pattern})")
FILES = FileRules(read_tagged, "train.en.conll", SUFFIXES)
BASE_WIDTH, HIGHEST_RATE = 768, 3e-4
# A pipeline finds words and entities by other rules than those that the model was tested with.
USAGE = """\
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


def windows(
    words: Sequence[str], encoding: Encoding, tags: Sequence[int] = (), every_piece: bool = False
) -> list[Example]:
    """Tokenises a sentence. Each word is the target of exactly one window, in order.

    Given `tags`, a space that opens a word is a target too, as `transformers`' pipeline reads it.
    With `every_piece`, all of a word's pieces are.
    """
    tokenizer, room = encoding.tokenizer, encoding.length - 2
    specials = tokenizer.specials
    encoded = tokenizer.encode_words(words, encoding.language)
    encoded = [ids or [specials.unknown] for ids in encoded]
    pieces = np.fromiter(chain(*encoded), np.int32)
    firsts = np.array([0, *accumulate(map(len, encoded))][:-1], np.int32)
    spaced = [len(ids) > 1 and tokenizer.pieces[ids[0]] in SPACES for ids in encoded]
    places = firsts + np.array(spaced, np.int32)
    if tags:
        places = np.arange(len(pieces), dtype="i4") if every_piece else np.union1d(firsts, places)
    labels = np.array(tags or [0] * len(words), np.int32)[firsts.searchsorted(places, "right") - 1]
    core = room if len(pieces) <= room else room // 2
    found = []
    for start in range(0, len(pieces), core):
        own = slice(*places.searchsorted([start, start + core]))
        left = max(0, min(start - (room - core) // 2, len(pieces) - room))
        text = segment(encoding.row, specials.start, pieces[left : left + room], specials.end)
        found.append(Example((text,), places[own] - left + 1, labels[own]))
    return found


def allowed_after(labels: Sequence[str]) -> NDArray[np.bool]:
    """Tells which tag may follow which, [before, after]; the last row is a sentence's start.

    In IOB2, I- only continues an entity of its type. A model that has no B- for a type is free.
    """

    def may_follow(before: str, tag: str) -> bool:
        return tag[:2] != "I-" or before[1:] == tag[1:] or f"B{tag[1:]}" not in labels

    return np.array([[may_follow(before, tag) for tag in labels] for before in (*labels, "O")])


def likeliest_tags(rows: Sequence[NDArray[np.float32]], allowed: NDArray[np.bool]) -> list[int]:
    """Finds the allowed sequence whose log-probabilities have the highest sum, by Viterbi."""
    if allowed.all() or not len(rows):
        return [int(row.argmax()) for row in rows]
    penalty = np.where(allowed, 0, -np.inf)
    best, previous = penalty[-1] + rows[0], []
    for row in rows[1:]:
        candidates = best[:, None] + penalty[:-1]
        previous.append(candidates.argmax(0))
        best = candidates.max(0) + row
    tags = [int(best.argmax())]
    for choices in reversed(previous):
        tags.append(int(choices[tags[-1]]))
    return tags[::-1]


@dataclass(frozen=True, kw_only=True)
class Tag(MarkingTask):
    """An item's text has a tab between words, and its label has a tag for each."""

    files: FileRules = FILES

    head = "tagger"
    pipeline_tag = "token-classification"
    written = ".txt", *DELIMITED, *JSON, *SUFFIXES

    @cached_property
    def has_entities(self) -> bool:
        return marks_entities(self.labels)

    @property
    def fields(self) -> Sequence[str]:
        return ["entities" if self.has_entities else "words"]

    @property
    def measure_name(self) -> str:
        return "entity F1" if self.has_entities else "accuracy"

    def settle(self, data: Labelled, settings: FinetuneSettings, say: Say) -> Task:
        return replace(self, labels=respell_tags(data, say))

    def usual_rate(self, config: ModelConfig) -> float:
        """A narrow tagger needs a higher rate. At that rate, a classifier may stay at chance."""
        rate = super().usual_rate(config) * (BASE_WIDTH / config.hidden) ** 2
        return min(float(f"{rate:.2g}"), HIGHEST_RATE)

    def encode(self, item: Item, encoding: Encoding) -> list[Example]:
        # Dev data may have a tag that training lacks. In the dev loss, the first tag stands for it.
        tags = [self.labels.index(t) if t in self.labels else 0 for t in tags_in(item.label)]
        # Teaching every piece helps parts of speech to transfer, but harms entities.
        return windows(item.first.split("\t"), encoding, tags, every_piece=not self.has_entities)

    def tag_words(
        self, model: Inference, sentences: Sequence[Sequence[str]], lang: str | None
    ) -> list[tuple[list[str], list[float]]]:
        """Returns each sentence's likeliest well-formed tags, and their probabilities."""
        encoding, allowed = Encoding.of(model, lang), allowed_after(self.labels)
        cut = [windows(words, encoding) for words in sentences]
        scores, found = iter(model.token_scores(list(chain(*cut)))), []
        for own in cut:
            parts = [next(scores)[each.target_places].log_softmax(1).numpy() for each in own]
            rows = [row for part in parts for row in part]
            tags = likeliest_tags(rows, allowed)
            chances = [float(np.exp(row[tag])) for row, tag in zip(rows, tags, strict=True)]
            found.append(([self.labels[tag] for tag in tags], chances))
        return found

    def predict(
        self, model: Inference, texts: Sequence[Texts], lang: str | None
    ) -> list[Prediction]:
        raw, found = [each[0] for each in texts], []
        spans = [word_spans(text, lambda s: model.tokenizer.locate(s, lang)[1]) for text in raw]
        sentences = [[text[a:b] for a, b in own] for text, own in zip(raw, spans, strict=True)]
        tagged = self.tag_words(model, sentences, lang)
        for text, own, (tags, chances) in zip(raw, spans, tagged, strict=True):
            marked = [
                {
                    "text": text[own[first][0] : own[end - 1][1]],
                    "label": label,
                    "start": own[first][0],
                    "end": own[end - 1][1],
                    "probability": round(min(chances[first:end]), 4),
                }
                for label, first, end in self._marked(tags)
            ]
            found.append({self.fields[0]: marked})
        return found

    def predict_labels(
        self, model: Inference, items: Sequence[Item], lang: str
    ) -> list[tuple[str, float]]:
        tagged = self.tag_words(model, [item.first.split("\t") for item in items], lang)
        return [(tag_label(tags), min(chances)) for tags, chances in tagged]

    def _marked(self, tags: Sequence[str]) -> list[tuple[str, int, int]]:
        """Lists the entities, or else the words, each with its class, first word and end."""
        if self.has_entities:
            return entities(tags)
        return [(tag, at, at + 1) for at, tag in enumerate(tags)]

    def measure(self, gold: Sequence[str], predicted: Sequence[str], lang: str) -> Measured:
        return f1_of_sets(gold, predicted, lambda label: set(self._marked(tags_in(label))))

    def unlabelled(self, text: Segmented) -> str:
        return "\t".join(text.words)

    def project(
        self, aligner: Aligner, items: Sequence[Item], translations: Sequence[Translated]
    ) -> Iterator[Item | None]:
        """An entity needs words of its own. Otherwise each word takes its closest word's tag."""
        pairs = [(i.first.split("\t"), t.text) for i, t in zip(items, translations, strict=True)]
        for item, alignment in zip(items, aligner.align(pairs), strict=True):
            tags, weights, carried = tags_in(item.label), alignment.weights, None
            if self.has_entities:
                found = entities(tags)
                places = alignment.carry([(first, end) for _, first, end in found], are_names=True)
                if places is not None:
                    moved = (
                        (e[0], own.start, own.stop) for e, own in zip(found, places, strict=True)
                    )
                    carried = as_iob2(moved, weights.shape[1])
            elif weights.size and weights.max(0).mean() >= LEAST_ALIGNED:
                carried = [tags[word] for word in weights.argmax(0)]
            text = self.unlabelled(alignment.target)
            yield item._replace(first=text, label=tag_label(carried)) if carried else None

    def recognises(self, file: File, out: Path) -> bool:
        is_named = {suffix_of(file), suffix_of(out)} & set(SUFFIXES)
        lists = set(re.findall(r'"(\w+)": *\[', opening(file)))  # of words, and of their tags
        return bool(is_named or (lists & {"tokens", "words"} and len(lists) > 1))

    def to_translate(self, item: Item) -> tuple[str, str]:
        return _BETWEEN_UNSPACED.sub("", item.first).replace("\t", " "), ""

    def read_translations(
        self, file: File, items: Sequence[Item], aligner: Aligner, tokenised: bool | None
    ) -> list[Translated]:
        found = sentences_to_tag(file, aligner.languages[1], len(items), tokenised)
        return [
            Translated(aligner.segmented(each, 1) if isinstance(each, str) else Segmented.of(each))
            for each in found
        ]

    def marked(self, item: Item) -> str:
        words = item.first.split("\t")
        found = self._marked(tags_in(item.label))
        return ", ".join(f"{' '.join(words[first:end])} ({kind})" for kind, first, end in found)

    def write(self, file: TextIOBase, out: Path, rows: Sequence[tuple[Item, Translated]]) -> None:
        write_tagged(file, out, [(item, translation.text) for item, translation in rows])

    def count_classes(self, labels: Sequence[str]) -> Counter[str]:
        return Counter(tag for label in labels for tag in tags_in(label))

    def usage(self, config: ModelConfig, tokenizer: Tokenizer) -> str:
        code = USAGE.replace("<WORD>", WORD.pattern)
        return code.replace("<SPACE>", f'"{tokenizer.word_opening}"')
