"""DATA/sources/ records what DATA was made from, so that `prepare` can keep shards and add to them.

Training does not read it.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from unicoder.errors import UserError
from unicoder.trainer.base.console import say
from unicoder.trainer.base.files import parse_record, reading_patiently, sha256
from unicoder.trainer.base.outputs import has_fields
from unicoder.trainer.base.work_queue import digest
from unicoder.trainer.corpus.chunks import Languages
from unicoder.trainer.corpus.cleaning import CHECKS
from unicoder.trainer.corpus.options import Options
from unicoder.trainer.data.manifest import FILE_NAME, File, Group, Manifest
from unicoder.trainer.formats.readers import Source

FORMAT, RECORD = 1, "sources/sources.json"


@dataclass(frozen=True)
class Provenance:
    """A source's stamp is a digest of its name, a dot, and a digest of its files' contents."""

    tokenizer: str  # a digest of the options that decide it
    options: str  # a digest of all the options
    stamps: dict[str, list[str]]  # by the source's languages, joined by a dot
    corpus: str = field(default="", repr=False, compare=False)  # a digest of its path

    @classmethod
    def of(cls, options: Options, sources: Mapping[str, Source]) -> "Provenance":
        sizes, cleaning, given = options.sizes, options.cleaning, options.tokenizer
        tokenizer = digest(sizes.vocabulary, sizes.new_pieces, sizes.trim, given and given.content)
        rules = sorted(set(cleaning.keep).difference(CHECKS))
        excluded = np.sort(np.fromiter(cleaning.excluded, np.uint64)).tobytes()
        if options.new_languages:
            tokenizer = digest(tokenizer, options.new_languages)
        flags = digest(tokenizer, sizes, rules, float(cleaning.max_ratio), excluded)
        if cleaning.filter:
            flags = digest(flags, cleaning.filter.model.key(), cleaning.filter.min_score)
        stamps = defaultdict(list)
        for stamp, source in sources.items():
            stamps[".".join(source.languages)].append(stamp)
        return cls(tokenizer, flags, dict(sorted(stamps.items())), digest(options.corpus.resolve()))

    @classmethod
    def read(cls, data: Path) -> "Provenance | None":
        if not (path := data / RECORD).exists():
            return None
        if not has_fields(path, "format"):
            raise UserError(f"{path} is damaged; restore it, or prepare again with --fresh")
        return parse_record(path.read_bytes(), cls, FORMAT, path)

    @property
    def all_stamps(self) -> set[str]:
        return set(chain(*self.stamps.values()))

    @property
    def names(self) -> set[str]:
        return {stamp.partition(".")[0] for stamp in self.all_stamps}

    def is_same_corpus(self, now: "Provenance") -> bool:
        """Whether some file is unchanged, or else has kept both its name and its place."""
        is_in_place = self.corpus in ("", now.corpus)  # release 0.2.0 did not record that
        return bool(self.all_stamps & now.all_stamps or (self.names & now.names and is_in_place))


def side_files(languages: Languages) -> tuple[str, str]:
    """Names the files of the hashes, and of the token counts, of one language or pair."""
    stem = f"sources/{'.'.join(languages)}"
    return f"{stem}.seen.npz", f"{stem}.counts.npy"


def shard_files(group: Group) -> list[File]:
    return [file for shard in (*group.train, *group.held_out) for file in (shard.tar, shard.index)]


def read_manifest(data: Path) -> Manifest:
    return Manifest.parse((data / FILE_NAME).read_bytes(), str(data / FILE_NAME))


def prepared_names(data: Path) -> set[str]:
    """Lists the files that `prepare` wrote in `data`, as its manifest records them."""
    if not has_fields(path := data / FILE_NAME, "format", "token_counts", "groups"):
        if has_fields(data / RECORD, "format", "stamps"):
            raise UserError(f"{path} is damaged or missing; restore it, or delete {data} yourself")
        return set()
    manifest = read_manifest(data)
    names = {FILE_NAME, RECORD, manifest.tokenizer.name, manifest.token_counts.name}
    for group in manifest.groups:
        names.update(side_files(group.languages), (file.name for file in shard_files(group)))
    return names


def is_intact(data: Path, file: File) -> bool:
    path = data / file.name
    return path.is_file() and reading_patiently(lambda: sha256(path)) == file.sha256


def _is_whole(data: Path, group: Group, vocab_size: int) -> bool:
    """Says whether a group's shards are intact, with the records that adding to it needs."""
    seen, counts = side_files(group.languages)
    try:
        dict(np.load(data / seen))
        has_counts = len(np.load(data / counts)) == vocab_size
    except (FileNotFoundError, ValueError, EOFError, BadZipFile):
        return False
    return has_counts and all(is_intact(data, file) for file in shard_files(group))


def reusable_sources(
    data: Path,
    manifest: Manifest,
    before: Provenance,
    now: Provenance,
    sources: Mapping[str, Source],
) -> set[str]:
    """Returns the stamps of the sources whose shards can stay: all of a language's, or none."""
    if before.options != now.options:
        say("the flags or the excluded sets have changed, so every source is read again")
        return set()
    if any(sources[stamp].split != "train" for stamp in sources.keys() - before.all_stamps):
        say("there is new dev or test data, so every source is read again, to leave that out")
        return set()
    unchanged = {
        sources[s[0]].languages: s for s in before.stamps.values() if sources.keys() >= set(s)
    }
    groups = [group for group in manifest.groups if group.languages in unchanged]
    redone = {
        group.languages for group in groups if not _is_whole(data, group, manifest.vocab_size)
    }
    for languages in sorted(redone):
        say(f"the shards of {'-'.join(languages)} are damaged or missing, and are made again")
    # One DAN mines the negatives of all pairs, and is the same only if it learns from them all.
    if any(len(languages) == 2 for languages in redone):
        redone.update(languages for languages in unchanged if len(languages) == 2)
    return {stamp for languages in unchanged.keys() - redone for stamp in unchanged[languages]}
