"""Any tokenizer that the `tokenizers` library runs: unigram, WordPiece or BPE."""

import json
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

from unicoder.errors import UserError
from unicoder.trainer.tokenizer.base import Run, Specials, Tokenizer

# A tokenizer.json does not say which token has which role, but models agree on the names.
NAMES = {
    "start": ("<s>", "[CLS]", "<bos>"),
    "pad": ("<pad>", "[PAD]"),
    "end": ("</s>", "[SEP]", "<eos>"),
    "unknown": ("<unk>", "[UNK]", "<pad>", "[PAD]"),  # byte-level BPE needs none
    "mask": ("<mask>", "[MASK]"),
}
WITHIN_A_WORD = "##"  # WordPiece's mark, where SentencePiece marks the start of a word
PREFIX = "continuing_subword_prefix"  # where a tokenizer.json gives that mark
MERGE_BONUS = 1e-3  # what a Unigram piece gains in log-probability over its parts, for each merge
LONGEST_WORD = 100  # in tokens


class TokenizerJson(Tokenizer):
    """A tokenizer.json: another model's, or one that we exported."""

    file_name = "tokenizer.json"

    def __init__(self, content: bytes) -> None:
        import tokenizers

        super().__init__(content)
        self._backend = tokenizers.Tokenizer.from_buffer(content)
        self._backend.no_padding()
        self._backend.no_truncation()
        self._kind = type(self._backend.model).__name__
        self.is_bpe = self._kind == "BPE"
        ids = self._backend.get_vocab()
        self.pieces = sorted(ids, key=ids.__getitem__)
        if gaps := set(range(len(ids))).difference(ids.values()):
            raise UserError(
                f"the tokenizer has no piece with the id {min(gaps)}; "
                "add one to its vocabulary, so that the ids have no gap"
            )
        self.specials = self._find_specials(ids)

    def _find_specials(self, ids: dict[str, int]) -> Specials:
        added = self._backend.get_added_tokens_decoder()
        marked = {token for token, entry in added.items() if entry.special}
        roles = {}
        for role, names in NAMES.items():
            if not (found := [ids[name] for name in names if name in ids]):
                raise UserError(f"the tokenizer has no {role} token, such as {' or '.join(names)}")
            roles[role] = min(found, key=lambda token: token not in marked)
        if len(around := self._backend.encode("").tokens) == 2:
            roles["start"], roles["end"] = (ids[name] for name in around)
        return Specials(**roles, reserved=tuple(sorted(marked - set(roles.values()))))

    @cached_property
    def pair_layout(self) -> tuple[int, bool]:
        empty = self._backend.encode("", "")
        return (len(empty.ids) - 2, any(empty.type_ids)) if len(empty.ids) > 2 else (2, False)

    def _encode(self, sentences: list[str], lang: str | None) -> list[list[int]]:
        # One by one: the batch call starts threads, which forked workers must not inherit.
        return [self._backend.encode(text, add_special_tokens=False).ids for text in sentences]

    def locate(self, text: str, lang: str | None) -> tuple[list[int], list[tuple[int, int]]]:
        found, specials = self._backend.encode(text, add_special_tokens=False), self.specials
        return [specials.unknown if i in specials.ids else i for i in found.ids], found.offsets

    def encode_piece(self, piece: str) -> list[int]:
        text = piece.removeprefix(WITHIN_A_WORD) if self._kind == "WordPiece" else piece
        ids = [token.id for token in self._backend.model.tokenize(text)]
        if ids and text != piece:  # its first part is within a word too, if there is such a piece
            ids[0] = self._backend.token_to_id(WITHIN_A_WORD + self.pieces[ids[0]]) or ids[0]
        return ids

    def normalised(self, text: str) -> str:
        normalizer = self._backend.normalizer
        return str(normalizer.normalize_str(text)) if normalizer else text

    def word_runs(self, word: str) -> list[Run]:
        found = self._backend.encode(f" {word}", add_special_tokens=False)
        parts = groupby(zip(found.word_ids, found.ids, strict=True), itemgetter(0))
        return [tuple(token for _, token in part) for _, part in parts]

    def merged_piece(self, run: Run) -> str:
        first, *rest = (self.pieces[token] for token in run)
        prefix = getattr(self._backend.model, PREFIX, None) or ""
        return first + "".join(piece.removeprefix(prefix) for piece in rest)

    def _decode(self, ids: list[int]) -> str:
        return str(self._backend.decode(ids))

    def with_characters(self, characters: Sequence[str]) -> Tokenizer:
        stored, present = json.loads(self.content), set(self.pieces)
        if "ByteLevel" in json.dumps(stored["pre_tokenizer"]):  # its bytes spell any character
            return self
        model = stored["model"]
        before, after = (model.get(k) or "" for k in (PREFIX, "end_of_word_suffix"))
        forms = (a + c + b for c in characters for a in ("", before) for b in ("", after))
        lowest = min(score for _, score in model["vocab"]) if self._kind == "Unigram" else 0
        added = {piece: lowest for piece in forms if piece not in present}
        return self._edited(stored, self.pieces, added) if added else self

    def with_merges(self, runs: Sequence[Run]) -> Tokenizer:
        stored = json.loads(self._backend.to_str())  # which has each merge as a list
        model, present, added = stored["model"], set(self.pieces), dict[str, float]()
        scores, piece_of = dict(model["vocab"]), self.merged_piece
        for rank, run in enumerate(runs):
            if (piece := piece_of(run)) in present:
                continue
            if self._kind == "BPE":
                halves = ([piece_of(run[:cut]), piece_of(run[cut:])] for cut in range(1, len(run)))
                if not (merges := list(filter(present.issuperset, halves))):
                    continue
                model["merges"] += merges
            # Unigram then prefers it to its parts, and to nothing that beat those.
            bonus = MERGE_BONUS * (len(run) - 1 - rank / len(runs) / LONGEST_WORD)
            added[piece] = sum(scores.get(self.pieces[token], 0) for token in run) + bonus
            present.add(piece)
        return self._edited(stored, self.pieces, added)

    def restricted_to(self, kept: Sequence[int]) -> Tokenizer:
        stored = json.loads(self._backend.to_str())  # which has each merge as a list
        pieces = [self.pieces[token] for token in kept]
        if self.is_bpe:
            model, present = stored["model"], set(pieces)
            if model.get(PREFIX) or model.get("end_of_word_suffix"):
                raise UserError("a BPE tokenizer.json that marks parts of words cannot be trimmed")
            model["merges"] = [m for m in model["merges"] if present >= {*m, "".join(m)}]
        return self._edited(stored, pieces, {})

    def _edited(self, stored: Any, kept: Sequence[str], added: dict[str, float]) -> Tokenizer:
        """Gives the `stored` JSON those pieces. Only Unigram reads the scores of the `added`."""
        ids = {piece: token for token, piece in enumerate([*kept, *added])}
        if self._kind == "Unigram":
            scores = dict(stored["model"]["vocab"]) | added
            stored["model"]["vocab"] = [(piece, scores.get(piece, 0.0)) for piece in ids]
        elif self._kind in ("WordPiece", "BPE"):
            stored["model"]["vocab"] = ids
        else:
            raise UserError(f"a {self._kind} tokenizer.json cannot be extended or trimmed")
        stored["added_tokens"] = [
            special | {"id": ids[special["content"]]}
            for special in stored["added_tokens"]
            if special["content"] in ids
        ]
        _renumber(stored["post_processor"] or {}, ids)
        return TokenizerJson(json.dumps(stored, ensure_ascii=False).encode())

    def for_transformers(self) -> Any:
        from tokenizers import Tokenizer as Backend
        from tokenizers.processors import TemplateProcessing

        backend = Backend.from_str(self._backend.to_str())
        if not backend.encode("").ids:  # it leaves out the tokens that we put around a text
            start, end = self.pieces[self.specials.start], self.pieces[self.specials.end]
            around = [(start, self.specials.start), (end, self.specials.end)]
            pair = f"{start} $A {end} {end} $B {end}"
            backend.post_processor = TemplateProcessing(f"{start} $A {end}", pair, around)
        return self.fast_for_transformers(backend)


def _renumber(processor: dict[str, Any], ids: dict[str, int]) -> None:
    """Gives the new ids to the special tokens that a post-processor puts around a text."""
    for special in processor.get("special_tokens", {}).values():
        special["ids"] = [ids[piece] for piece in special["tokens"]]
    for role in processor.keys() & {"cls", "sep"}:
        processor[role][1] = ids[processor[role][0]]
    for inner in processor.get("processors", ()):
        _renumber(inner, ids)
