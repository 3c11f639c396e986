"""XLM-R's tokenizer, stored as `transformers` runs it."""

import json
from collections.abc import Sequence
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.tokenizer.base import Specials, Tokenizer


class Unigram(Tokenizer):
    """A tokenizer.json that the `tokenizers` library runs: XLM-R's, or one that we exported."""

    file_name = "tokenizer.json"

    def __init__(self, content: bytes) -> None:
        import tokenizers

        super().__init__(content)
        self._backend = tokenizers.Tokenizer.from_buffer(content)
        self._backend.no_padding()
        self._backend.no_truncation()
        ids = self._backend.get_vocab()
        self.pieces = sorted(ids, key=ids.__getitem__)
        self.specials = Specials(ids["<s>"], ids["<pad>"], ids["</s>"], ids["<unk>"], ids["<mask>"])

    def _encode(self, sentences: list[str], lang: str | None) -> list[list[int]]:
        # One by one: the batch call starts threads, which forked workers must not inherit.
        return [self._backend.encode(text, add_special_tokens=False).ids for text in sentences]

    def locate(self, text: str, lang: str | None) -> tuple[list[int], list[tuple[int, int]]]:
        found, specials = self._backend.encode(text, add_special_tokens=False), self.specials
        return [specials.unknown if i in specials.ids else i for i in found.ids], found.offsets

    def cut(self, piece: str) -> list[int]:
        return [token.id for token in self._backend.model.tokenize(piece)]

    def _decode(self, ids: list[int]) -> str:
        return str(self._backend.decode(ids))

    def edited(self, kept: Sequence[int], added: Sequence[tuple[str, float]]) -> Tokenizer:
        stored = json.loads(self.content)
        if stored["model"]["type"] != "Unigram":
            raise UserError("an exported vocabulary cannot be extended or trimmed; give its run")
        scores = dict(stored["model"]["vocab"])
        old = [(self.pieces[token], scores.get(self.pieces[token], 0.0)) for token in kept]
        stored["model"]["vocab"] = [*old, *added]
        stored["added_tokens"] = [
            special | {"id": kept.index(special["id"])}
            for special in stored["added_tokens"]
            if special["id"] in kept
        ]
        return Unigram(json.dumps(stored, ensure_ascii=False).encode())

    def for_transformers(self) -> Any:
        return self.fast_for_transformers(self._backend)
