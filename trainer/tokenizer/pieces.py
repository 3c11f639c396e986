"""Our own tokenizer: SentencePiece BPE, with byte fallback."""

from collections.abc import Sequence
from typing import Any

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from unicoder.trainer.tokenizer.base import Specials, Tokenizer


class Pieces(Tokenizer):
    file_name = "tokenizer.model"
    specials = Specials()

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=content)
        self.pieces = self._processor.id_to_piece(list(range(self._processor.get_piece_size())))
        if self.pieces[self.specials.mask] != "<mask>":
            raise ValueError("another project's model")

    def _encode(self, sentences: list[str], lang: str | None) -> list[list[int]]:
        ids: list[list[int]] = self._processor.encode(sentences, num_threads=1)
        return ids

    def _decode(self, ids: list[int]) -> str:
        return str(self._processor.decode(ids))

    def edited(self, kept: Sequence[int], added: Sequence[tuple[str, float]]) -> Tokenizer:
        old, new = (ModelProto.FromString(self.content) for _ in range(2))
        del new.pieces[:]
        new.pieces.extend(old.pieces[token] for token in kept)
        lowest = min(piece.score for piece in old.pieces)
        for rank, (piece, _) in enumerate(added, 1):  # merged after all the old ones
            new.pieces.add(piece=piece, score=lowest - rank)
        return Pieces(new.SerializeToString())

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
