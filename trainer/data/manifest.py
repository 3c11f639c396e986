"""The records of DATA/manifest.json, which says what a prepared corpus holds."""

import hashlib
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from unicoder.trainer.base.files import dump_record, parse_record
from unicoder.trainer.formats.kinds import Kind
from unicoder.trainer.tokenizer.coverage import Tally

FILE_NAME, FORMAT = "manifest.json", 1


@dataclass(frozen=True)
class File:
    """A file of the prepared corpus, with the size and the checksum that it must have."""

    # A remote manifest's names reach paths and `pipe:` commands, so they are held to plain ones.
    name: Annotated[str, Field(pattern=r"^(\w[\w-]*/)*\w[\w.-]*$")]
    size: int
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


@dataclass(frozen=True)
class Shard:
    """A tar of blocks and its index, with counts of what they yield."""

    tar: File
    index: File
    examples: int  # streams, pairs or alternating sequences, by the group's kind
    negatives: int  # pairs that have a hard negative


@dataclass(frozen=True)
class DanScores:
    """The DAN's mean cosine between a sentence and each of three kinds of partner."""

    translation: float
    mined_negative: float
    random_negative: float


@dataclass(frozen=True)
class Group:
    """The text of one kind in one language, or one pair of languages."""

    kind: Kind
    languages: tuple[str, ...]
    sentences: int  # lines, or pairs of lines, to train on
    tokens: int
    unknown_tokens: int
    held_out_sentences: int
    dropped: dict[str, int]  # lines, by reason
    dan: DanScores | None
    train: tuple[Shard, ...]
    held_out: tuple[Shard, ...]
    sides: tuple[Tally, ...] = ()
    long_pairs: int = 0  # with a side that training cuts; release 0.2.0 did not count them

    @property
    def name(self) -> str:
        return "-".join(self.languages)

    @property
    def fingerprint(self) -> str:
        """A short hash of the group's languages and training shards."""
        digests = [*self.languages, *(shard.tar.sha256 for shard in self.train)]
        return hashlib.sha256(" ".join(digests).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Manifest:
    """The languages, tokenizer and groups of text in a prepared corpus."""

    languages: tuple[str, ...]
    vocab_size: int
    tokenizer: File
    token_counts: File
    groups: tuple[Group, ...]
    edited_from: str | None = None  # the vocabulary that this one extends or trims
    fingerprint: str = ""

    def pair_groups(self, split: str = "train") -> list[Group]:
        """Returns the groups that have sentence pairs in `split`, which is train or held_out."""
        parallel = (group for group in self.groups if group.kind == "parallel")
        return [group for group in parallel if any(s.examples for s in getattr(group, split))]

    def fingerprints(self) -> dict[str, str]:
        """Returns a hash of each part, so that a resumed run can name the one that changed."""
        parts = {f"{group.kind} {group.name}": group.fingerprint for group in self.groups}
        return {"tokenizer": self.tokenizer.sha256[:16], **parts}

    def dump(self) -> str:
        """Returns the text of manifest.json, with a fingerprint of the whole."""
        fingerprint = hashlib.sha256(" ".join(self.fingerprints().values()).encode()).hexdigest()
        return dump_record(replace(self, fingerprint=fingerprint), FORMAT)

    @classmethod
    def parse(cls, text: bytes, name: str) -> "Manifest":
        return parse_record(text, cls, FORMAT, name)
