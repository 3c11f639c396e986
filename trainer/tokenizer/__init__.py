"""Turns text into token ids and back, by our own SentencePiece model, a tokenizer.json or XLM's."""

from pathlib import Path

from unicoder.errors import UserError
from unicoder.trainer.tokenizer.base import Specials, Tokenizer
from unicoder.trainer.tokenizer.moses import Moses
from unicoder.trainer.tokenizer.pieces import SentencePiece
from unicoder.trainer.tokenizer.tokenizer_json import TokenizerJson

__all__ = ["Specials", "Tokenizer", "open_tokenizer", "parse_tokenizer"]
KINDS = {kind.file_name: kind for kind in (SentencePiece, TokenizerJson, Moses)}


def parse_tokenizer(file_name: str, content: bytes, where: object) -> Tokenizer:
    """Builds the kind of tokenizer that is stored as `file_name`. Errors name it as `where`."""
    try:
        return KINDS[file_name](content)
    except UserError:
        raise
    except ImportError as error:
        raise UserError(f"{where} needs {error.name}: pip install 'unicoder-trainer[hf]'") from None
    except Exception:  # the libraries raise their own kinds, and one of them plain Exception
        raise UserError(f"{where} is damaged, or was not made by `unicoder prepare`") from None


def open_tokenizer(folder: Path) -> Tokenizer:
    """Loads the tokenizer in a folder, whichever kind it is."""
    for name in KINDS:
        if (folder / name).is_file():
            return parse_tokenizer(name, (folder / name).read_bytes(), folder / name)
    raise UserError(f"{folder} has no tokenizer; restore it")
