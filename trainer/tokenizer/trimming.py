"""Trims a vocabulary to the pieces that some text needs."""

from collections.abc import Iterable

from unicoder.trainer.tokenizer.base import Tokenizer
from unicoder.trainer.tokenizer.tokenizer_json import WITHIN_A_WORD

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def trimmed(tokenizer: Tokenizer, lines: Iterable[str]) -> Tokenizer:
    """Drops the pieces that `lines` do not use. Every character stays, so none becomes unknown."""
    used = {tokenizer.pieces[token] for line in lines for token in tokenizer.encode([line])[0]}
    if tokenizer.is_bpe:  # which reaches a piece through its parts
        used = {p[start:stop] for p in used for stop in range(len(p) + 1) for start in range(stop)}
        used.update(BYTES)
    kept = [
        token
        for token, piece in enumerate(tokenizer.pieces)
        if piece in used
        or len(piece.removeprefix(WITHIN_A_WORD)) == 1
        or token in tokenizer.specials.ids
    ]
    return tokenizer.restricted_to(kept)
