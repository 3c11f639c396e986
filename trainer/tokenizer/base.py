"""What every tokenizer offers."""

import hashlib
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from typing import Any, ClassVar

Run = tuple[int, ...]  # of consecutive tokens within a word


@dataclass(frozen=True)
class Specials:
    """The ids of the special tokens, which stand for no text."""

    start: int = 0  # <s>, the paper's [CLS]
    pad: int = 1
    end: int = 2  # </s>, the paper's [/S]
    unknown: int = 3
    mask: int = 4
    reserved: tuple[int, ...] = ()

    @cached_property
    def ids(self) -> frozenset[int]:
        return frozenset({self.start, self.pad, self.end, self.unknown, self.mask, *self.reserved})


class Tokenizer(ABC):
    """A vocabulary and its rules for splitting text, built from the bytes of one stored file."""

    file_name: ClassVar[str]
    pieces: list[str]  # by id
    specials: Specials
    edited_from: str | None = None  # the `vocabulary` that it extends or trims, where that is known
    export_caveat = ""
    is_bpe = True

    def __init__(self, content: bytes) -> None:
        self.content = content

    def __len__(self) -> int:
        return len(self.pieces)

    @cached_property
    def vocabulary(self) -> str:
        """A fingerprint of what each id means."""
        return hashlib.sha256("\n".join(self.pieces).encode()).hexdigest()[:16]

    @cached_property
    def characters(self) -> frozenset[str]:
        return frozenset("".join(self.pieces))

    def encode(self, sentences: Sequence[str], lang: str | None = None) -> list[list[int]]:
        """Returns each sentence's ids, with no special tokens: a literal `<mask>` stays text."""
        forbidden = self.specials.ids - {self.specials.unknown}
        return [
            ids if forbidden.isdisjoint(ids) else self._encode([self._escaped(text)], lang)[0]
            for text, ids in zip(sentences, self._encode(list(sentences), lang), strict=True)
        ]

    def _escaped(self, text: str) -> str:
        """Puts a space after each < or [, so that no text reads as a special token.

        The text is normalised first, as the tokenizers would make a full-width ＜ into <.
        """
        openings = {ord(self.pieces[token][0]) for token in self.specials.ids}
        spaced = {opening: f"{chr(opening)} " for opening in openings}
        return unicodedata.normalize("NFKC", text).translate(spaced)

    def encode_words(self, words: Sequence[str], lang: str | None) -> list[list[int]]:
        """Returns the ids of each word of a sentence, as it has them within that sentence."""
        return self.encode([*words[:1], *(self.word_opening + word for word in words[1:])], lang)

    @cached_property
    def word_opening(self) -> str:
        """A space if the tokenizer counts that as part of the next word, as byte-level BPE does."""
        both, alone = self._encode(["a a", "a"], None)
        return "" if both == alone + alone else " "

    @cached_property
    def pair_layout(self) -> tuple[int, bool]:
        """How many end tokens separate two texts, and whether the second has its own token type."""
        return 1 if self.specials.start == self.specials.end else 2, False

    def normalised(self, text: str) -> str:
        """Returns `text` with the characters in which this vocabulary would spell it."""
        return unicodedata.normalize("NFKC", text)

    def word_runs(self, word: str) -> list[Run]:
        """Returns a word's tokens after a space, split wherever no piece could span them."""
        return [tuple(self.encode([word])[0])]

    def merged_piece(self, run: Run) -> str:
        """Returns the piece that would stand for a run of tokens."""
        return "".join(self.pieces[token] for token in run)

    def locate(self, text: str, lang: str | None) -> tuple[list[int], list[tuple[int, int]]]:
        """Encodes a text, and gives each token's characters; by default, those of its word."""
        words = list(re.finditer(r"\S+", text))
        encoded = self.encode([word[0] for word in words], lang)
        spans = [word.span() for word, ids in zip(words, encoded, strict=True) for _ in ids]
        return list(chain(*encoded)), spans

    def decode(self, ids: Iterable[int]) -> str:
        """Returns the text of `ids`, with the special tokens spelled out."""
        parts = (
            " ".join(self.pieces[token] for token in run) if special else self._decode(list(run))
            for special, run in groupby(map(int, ids), self.specials.ids.__contains__)
        )
        return " ".join(filter(None, parts))

    @abstractmethod
    def _encode(self, sentences: list[str], lang: str | None) -> list[list[int]]: ...

    @abstractmethod
    def _decode(self, ids: list[int]) -> str: ...

    @abstractmethod
    def encode_piece(self, piece: str) -> list[int]:
        """Returns the ids that spell a new piece, which starts a word only if it has a ▁."""

    @abstractmethod
    def for_transformers(self) -> Any:
        """Returns a stock `transformers` tokenizer that gives the same ids."""

    @abstractmethod
    def with_characters(self, characters: Sequence[str]) -> "Tokenizer":
        """Returns a copy with a piece for each of the characters that it lacks."""

    @abstractmethod
    def with_merges(self, runs: Sequence[Run]) -> "Tokenizer":
        """Returns a copy with a piece for each run of tokens. A run's parts come before it."""

    @abstractmethod
    def restricted_to(self, kept: Sequence[int]) -> "Tokenizer":
        """Returns a copy that has the ids `kept`, in order."""

    def fast_for_transformers(self, backend: Any) -> Any:
        """Wraps a `tokenizers` back end for `transformers`, and names its special tokens."""
        from transformers import PreTrainedTokenizerFast

        specials = self.specials
        roles = {"bos": specials.start, "cls": specials.start, "eos": specials.end,
                 "sep": specials.end, "pad": specials.pad, "unk": specials.unknown,
                 "mask": specials.mask}  # fmt: skip
        names = {f"{role}_token": self.pieces[token] for role, token in roles.items()}
        types = ["token_type_ids"] if self.pair_layout[1] else []
        inputs = ["input_ids", *types, "attention_mask"]
        return PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=inputs, **names)
