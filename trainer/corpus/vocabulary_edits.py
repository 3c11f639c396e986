"""Fits a trained model's vocabulary to a corpus."""

import io
from collections.abc import Sequence

import sentencepiece

from unicoder.trainer.tokenizer import Tokenizer
from unicoder.trainer.tokenizer.pieces import Pieces
from unicoder.trainer.tokenizer.tokenizer_json import WITHIN_A_WORD

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
SPECIAL = 3  # the pieces with which SentencePiece opens a vocabulary


def extended(tokenizer: Tokenizer, lines: Sequence[str], most: int) -> Tokenizer:
    """Adds up to `most` pieces learnt from `lines`, and every new character. Old ids stay."""
    lines = list(map(tokenizer.normalised, lines))
    model, alphabet = io.BytesIO(), len(set("".join(lines)))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        model_type="bpe" if isinstance(tokenizer, Pieces) else "unigram",
        vocab_size=2 * alphabet + 4 * most + 100,  # many will be old ones
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    learnt, old = (
        sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()),
        set(tokenizer.pieces),
    )
    scored = [(learnt.id_to_piece(token), learnt.get_score(token)) for token in range(len(learnt))]
    spelt = {own: score for piece, score in scored[SPECIAL:] for own in tokenizer.spellings(piece)}
    new = [(piece, score) for piece, score in spelt.items() if piece not in old]
    added = [entry for entry in new if not _is_character(entry[0])][:most]
    return tokenizer.edited(
        range(len(tokenizer)), added + [entry for entry in new if _is_character(entry[0])]
    )


def _is_character(piece: str) -> bool:
    return len(piece.removeprefix(WITHIN_A_WORD)) == 1


def trimmed(tokenizer: Tokenizer, lines: Sequence[str]) -> Tokenizer:
    """Drops the pieces that `lines` do not use.

    Every single character stays, so that nothing new becomes unknown.
    """
    used = {tokenizer.pieces[token] for line in lines for token in tokenizer.encode([line])[0]}
    if isinstance(tokenizer, Pieces):  # BPE reaches a piece through its parts
        used = {p[start:stop] for p in used for stop in range(len(p) + 1) for start in range(stop)}
        used.update(BYTES)
    kept = [
        token
        for token, piece in enumerate(tokenizer.pieces)
        if piece in used or _is_character(piece) or token in tokenizer.specials.ids
    ]
    return tokenizer.edited(kept, [])
