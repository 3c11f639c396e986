"""Our own tokenizer: SentencePiece BPE, with byte fallback."""

import io
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from unicoder.trainer.tokenizer.base import Run, Specials, Tokenizer

CACHED_WORDS, LONGEST_CACHED = 150_000, 20


def train_bpe(words: Mapping[str, int], size: int, **options: Any) -> bytes:
    """Returns a SentencePiece model of up to `size` pieces, learnt from the counts of words."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{word}\t{count}" for word, count in words.items()),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        num_threads=4,  # fixed, as the model records it; BPE's merging uses only one
        minloglevel=2,
        **options,
    )
    return model.getvalue()


class SentencePiece(Tokenizer):
    """The SentencePiece BPE tokenizer that `unicoder prepare` trains."""

    file_name = "tokenizer.model"
    specials = Specials()

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=content)
        self.pieces = self._processor.id_to_piece(list(range(self._processor.get_piece_size())))
        self._words: dict[str, tuple[int, ...]] = {}
        if self.pieces[self.specials.mask] != "<mask>":
            raise ValueError("another project's model")

    def _encode(self, sentences: list[str], lang: str | None) -> list[list[int]]:
        """Encodes word by word through a cache, as most words recur and no piece spans a space."""
        split = [sentence.split(" ") for sentence in sentences]
        known = self._words = self._words if len(self._words) < CACHED_WORDS else {}
        new = list(set(chain.from_iterable(split)).difference(known))
        known.update(zip(new, map(tuple, self._processor.encode(new, num_threads=1)), strict=True))
        ids = [list(chain.from_iterable(map(known.__getitem__, words))) for words in split]
        for word in new:
            if len(word) > LONGEST_CACHED:  # a whole sentence, in a script without spaces
                del known[word]
        return ids

    def locate(self, text: str, lang: str | None) -> tuple[list[int], list[tuple[int, int]]]:
        found = self._processor.encode(re.sub(r"\s", " ", text), out_type="offset_mapping")
        return found["ids"], found["offsets"]

    def encode_piece(self, piece: str) -> list[int]:
        return list(self._unprefixed.encode(piece.replace("▁", " ")))

    @cached_property
    def _unprefixed(self) -> sentencepiece.SentencePieceProcessor:
        """The same model, but one that neither adds a space before the text nor strips any."""
        model = ModelProto.FromString(self.content)
        model.normalizer_spec.add_dummy_prefix = False
        model.normalizer_spec.remove_extra_whitespaces = False
        return sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())

    def _decode(self, ids: list[int]) -> str:
        return str(self._processor.decode(ids))

    def with_characters(self, characters: Sequence[str]) -> Tokenizer:
        return self._edited(range(len(self)), characters)

    def with_merges(self, runs: Sequence[Run]) -> Tokenizer:
        return self._edited(range(len(self)), list(map(self.merged_piece, runs)))

    def restricted_to(self, kept: Sequence[int]) -> Tokenizer:
        return self._edited(kept, [])

    def _edited(self, kept: Sequence[int], added: Sequence[str]) -> Tokenizer:
        old, new = (ModelProto.FromString(self.content) for _ in range(2))
        del new.pieces[:]
        new.pieces.extend(old.pieces[token] for token in kept)
        lowest = min(piece.score for piece in old.pieces)
        present = set(self.pieces)
        added = [piece for piece in dict.fromkeys(added) if piece not in present]
        for rank, piece in enumerate(added, 1):  # merged after all the old ones
            new.pieces.add(piece=piece, score=lowest - rank)
        return SentencePiece(new.SerializeToString())

    def for_transformers(self) -> Any:
        from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers, processors
        from tokenizers import Tokenizer as Backend

        ids = {piece: token for token, piece in enumerate(self.pieces)}
        # SentencePiece joins any two neighbours that make a piece, the lowest id first.
        merges = [
            (piece[:cut], piece[cut:])
            for token, piece in enumerate(self.pieces)
            if token not in self.specials.ids
            for cut in range(1, len(piece))
            if piece[:cut] in ids and piece[cut:] in ids
        ]
        backend = Backend(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
        spaces = normalizers.Replace(Regex(r"\s+"), " ")
        backend.normalizer = normalizers.Sequence([normalizers.NFKC(), spaces, normalizers.Strip()])
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
        backend.decoder = decoders.Sequence(
            [
                decoders.Replace("▁", " "),
                decoders.ByteFallback(),
                decoders.Fuse(),
                decoders.Strip(" ", 1),
            ]
        )
        backend.post_processor = processors.TemplateProcessing(
            "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", ids["<s>"]), ("</s>", ids["</s>"])]
        )
        return self.fast_for_transformers(backend)
