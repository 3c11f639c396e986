"""What `prepare` is asked to do."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from unicoder.trainer.corpus.cleaning import Cleaning
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.tokenizer import Tokenizer


@dataclass(frozen=True)
class Sizes:
    """Prepared data holds a digest of this class's `repr`, so its names must not change."""

    vocabulary: int = 95_000
    held_out: int = 200  # rows of each group
    block_tokens: int = 1 << 16  # 256 kB: a read large enough for Lustre
    shard_bytes: int = 32 << 20  # of text, which gives about as many bytes of tokens
    new_pieces: int = 0  # the most to add to a given tokenizer
    trim: bool = False  # whether to drop its pieces that the corpus does not use


@dataclass(frozen=True)
class Options:
    corpus: Path
    out: Path
    sizes: Sizes = Sizes()
    _: KW_ONLY
    languages: Sequence[str] = ()  # if any are given, the others are left out
    pivot: str | None = None
    hints: Hints = field(default_factory=Hints)
    cleaning: Cleaning = field(default_factory=Cleaning)
    exclude: Sequence[Path] = ()  # evaluation sets, whose texts are kept out of training
    tokenizer: Tokenizer | None = None  # without one, a new one is trained
    new_languages: tuple[str, ...] = ()  # those that new pieces are for, if they are known
    negatives: bool = True  # whether to mine hard negatives, which `pc` needs
    fresh: bool = False
    overwrite: bool = False
    workers: int = 1
