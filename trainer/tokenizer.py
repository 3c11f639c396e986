"""Text to token ids and back."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import sentencepiece

from unicoder.errors import UserError

FILE_NAME = "tokenizer.model"


@dataclass(frozen=True)
class Specials:
    """The ids that are not text."""

    start: int = 0  # <s>, the paper's [CLS]
    pad: int = 1
    end: int = 2  # </s>, the paper's [/S]
    unknown: int = 3
    mask: int = 4


class Tokenizer:
    specials = Specials()

    def __init__(self, model: bytes, name: object = FILE_NAME) -> None:
        self.model = model
        try:
            self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
            ours = self._processor.piece_to_id("<mask>") == self.specials.mask
        except (RuntimeError, ValueError):
            ours = False
        if not ours:
            raise UserError(f"{name} is damaged, or was not made by `unicoder prepare`")

    @classmethod
    def open(cls, folder: Path) -> "Tokenizer":
        return cls((folder / FILE_NAME).read_bytes(), folder / FILE_NAME)

    def __len__(self) -> int:
        return int(self._processor.get_piece_size())

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        """With no special tokens, whatever the text says: a literal `<mask>` stays text."""
        ids: list[list[int]] = self._processor.encode(list(sentences), num_threads=1)
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        """Special tokens are spelled out."""
        words: list[str] = []
        run: list[int] = []
        for token in map(int, ids):
            if self._processor.is_control(token):
                words += [self._processor.decode(run), self._processor.id_to_piece(token)]
                run = []
            else:
                run.append(token)
        return " ".join(filter(None, [*words, self._processor.decode(run)]))
