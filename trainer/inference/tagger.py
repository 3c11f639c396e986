"""Tags from a fine-tuned model.

A word's tag is read at its first piece, or at its second if the first is only the mark of a space.
That mark opens most Chinese words, and in English mostly punctuation, so its tag does not transfer.

A sentence that is too long is read in windows. Each word is tagged in the one that has it nearest
to its middle.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray

from unicoder.trainer.data.example import Example, segment
from unicoder.trainer.formats.tag_schemes import entities, marks_entities
from unicoder.trainer.inference.batching import Inference, language_row
from unicoder.trainer.tokenizer import Tokenizer

SPACES = "▁", "Ġ"  # as SentencePiece and byte-level BPE write them
WORD = regex.compile(r"(?:\d[.,](?=\d)|(?![\s\p{P}\p{S}\p{Han}])\X)+|(?!\s)\X")
_UNSPACED = regex.compile(r"[\p{Line_Break=Complex_Context}\p{Hiragana}\p{Katakana}]")


def windows(
    tokenizer: Tokenizer,
    words: Sequence[str],
    lang: str | None,
    row: int,
    length: int,
    tags: Sequence[int] = (),
    every_piece: bool = False,
) -> list[Example]:
    """Each word is the target of exactly one of them, in order.

    Given `tags`, a space that opens a word is a target too, as `transformers`' pipeline reads it.
    With `every_piece`, all of a word's pieces are.
    """
    specials, room = tokenizer.specials, length - 2
    encoded = [ids or [specials.unknown] for ids in tokenizer.encode_words(words, lang)]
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
        text = segment(row, specials.start, pieces[left : left + room], specials.end)
        found.append(Example((text,), places[own] - left + 1, labels[own]))
    return found


def words_in(text: str, tokenizer: Tokenizer, lang: str | None) -> Iterator[tuple[int, int]]:
    """Yields where each word lies. Punctuation, and each Chinese character, stands alone.

    In the other scripts that have no spaces, such as Thai, each of the tokenizer's pieces is one.
    """
    for word in WORD.finditer(text):
        cuts = {0, len(word[0])}
        if _UNSPACED.search(word[0]):
            letters = {letter.start() for letter in regex.finditer(r"\X", word[0])}
            cuts |= letters & {start for start, _ in tokenizer.locate(word[0], lang)[1]}
        yield from pairwise(word.start() + cut for cut in sorted(cuts))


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


class Tagger(Inference):
    """Gives each word's tag, or the entities that the tags mark."""

    def tag_words(
        self, sentences: Sequence[Sequence[str]], lang: str | None
    ) -> list[list[tuple[str, float]]]:
        """Returns each word's tag in the likeliest well-formed sequence, and its probability."""
        config = self.model.config
        row, allowed = language_row(config, lang), allowed_after(config.labels)
        cut = [windows(self.tokenizer, words, lang, row, config.positions) for words in sentences]
        scores, found = iter(self.token_scores(list(chain(*cut)))), []
        for own in cut:
            parts = [next(scores)[each.target_places].log_softmax(1).numpy() for each in own]
            rows = [row for part in parts for row in part]
            chosen = zip(rows, likeliest_tags(rows, allowed), strict=True)
            found.append([(config.labels[tag], float(np.exp(row[tag]))) for row, tag in chosen])
        return found

    def find_tags(self, texts: Sequence[str], lang: str | None) -> list[dict[str, Any]]:
        """Tags raw text, and gives each entity, or each word, with its characters' offsets."""
        spans = [list(words_in(text, self.tokenizer, lang)) for text in texts]
        sentences = [[text[a:b] for a, b in own] for text, own in zip(texts, spans, strict=True)]
        has_entities, found = marks_entities(self.model.config.labels), []
        for text, own, tagged in zip(texts, spans, self.tag_words(sentences, lang), strict=True):
            tags = [tag for tag, _ in tagged]
            parts = (
                entities(tags) if has_entities else [(t, at, at + 1) for at, t in enumerate(tags)]
            )
            described = [
                {
                    "text": text[own[first][0] : own[end - 1][1]],
                    "label": label,
                    "start": own[first][0],
                    "end": own[end - 1][1],
                    "probability": round(min(chance for _, chance in tagged[first:end]), 4),
                }
                for label, first, end in parts
            ]
            found.append({"entities" if has_entities else "words": described})
        return found
