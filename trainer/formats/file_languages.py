"""Deciding the language of each labelled file: by the user's word, by its path, or by its text."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path, PurePath

from unicoder.errors import UserError
from unicoder.trainer.base.languages import (
    is_well_known,
    language_name,
    matching,
    named_language,
    standard,
)
from unicoder.trainer.formats.language_check import fits_script, reads_as, sample_of
from unicoder.trainer.formats.naming import SPLITS, Named, read_name
from unicoder.trainer.formats.text import File, plain_name

EVERY_FILE = ""  # the key of an override that names no file
_ORDINARY = {*SPLITS, "batch", "chunk", "copy", "data", "dataset", "extra", "json", "jsonl", "more",
             "parquet", "part", "shard", "split", "xlsx"}  # fmt: skip


class FileLanguages:
    """The languages of the files in a folder. `overrides` are the user's, by part of a path."""

    def __init__(
        self,
        folder: Path,
        files: Sequence[File],
        source: str,
        known: Collection[str],
        overrides: Mapping[str, str],
    ) -> None:
        self.folder, self.source, self.known = folder, standard(source), known
        self.names = {file: read_name(file, folder, known) for file in files}
        self._paths = {
            file: PurePath(str(file)).relative_to(folder).with_name(plain_name(file))
            for file in files
        }
        for part, tag in sorted(overrides.items(), key=lambda override: len(override[0])):
            if not (chosen := [file for file in files if self._is_meant(file, part)]):
                raise UserError(f"--lang {part}={tag}: no file or folder in {folder} is so named")
            self.names |= {file: Named(self.names[file].split, standard(tag)) for file in chosen}

    def spelt(self, tag: str) -> str:
        """A language's tag as the model or an earlier run spells it, if either knows it."""
        return matching(tag, self.known) or tag

    def remedy(self, file: File) -> str:
        """The end of a message, which gives the flag that settles a file's language."""
        path = self._paths[file]
        part = str(path) if path.parts[0] in self._mixed_folders else path.parts[0]
        return f"say which it is in with --lang {shlex.quote(f'{part}=LANGUAGE')}"

    def settle(self, file: File, texts: Sequence[str]) -> str:
        """A file's language. If its path gives none and raises no doubt, that is the source's."""
        named, sample = self.names[file], sample_of(texts)
        if named.language:
            # `bbc/` is Toba Batak beside other languages' folders, and otherwise may be the news.
            is_alone = {other.language for other in self.names.values()} <= {named.language, None}
            is_word = named.language in named.doubts and is_alone and reads_as(sample, self.source)
            return self.source if is_word else named.language
        fellow = self._named_otherwise(file)
        own = named_language(self.folder.resolve().name)
        doubts = [tag for tag in (*named.doubts, own) if tag and tag != self.source]
        possible = [tag for tag in dict.fromkeys(doubts) if fits_script(sample, tag)]
        for tag in possible:
            if reads_as(sample, tag) or (
                possible == [tag] and not fits_script(sample, self.source)
            ):
                return tag
        if fellow and self.names[fellow].language:
            if len(possible) == 1 and is_well_known(possible[0]):  # test_pcm beside test_fr
                return possible[0]
            cause = f"{fellow} has a language's name where this has a word that is not known as one"
        elif not (possible or fellow) or reads_as(sample, self.source):
            return self.source
        elif possible:
            cause = f"its path may mean {' or '.join(map(language_name, possible))}"
        else:
            cause = f"it may be another than that of {fellow}"
        raise UserError(f"the language of {file} is not clear: {cause}; {self.remedy(file)}")

    def _named_otherwise(self, file: File) -> File | None:
        """A file whose path differs from this one's as two languages' paths would."""
        path, pooled = self._paths[file], None
        for other, named in self.names.items():
            is_same_split = named.split == self.names[file].split
            if named.around and named.split:
                before, after = map(re.escape, named.around)
                word = re.fullmatch(rf"{before}[^/.]*[^\W\d_][^/.]*{after}", str(path), re.I)
                if word or (_own_words(path.parent) and _is_sibling_folder(path, named.around)):
                    return other
            elif not named.language and named.split:
                its = self._paths[other]
                mine, theirs = (path, its) if is_same_split else (path.parent, its.parent)
                pooled = other if _own_words(mine) - _own_words(theirs) else pooled
        return pooled

    @cached_property
    def _mixed_folders(self) -> set[str]:
        """The top folders in which some file's own name gives a language."""
        named = (
            path for path in self._paths.values() if read_name(Path(path.name), Path()).language
        )
        return {path.parts[0] for path in named}

    def _is_meant(self, file: File, part: str) -> bool:
        paths = self._paths[file], PurePath(str(file)).relative_to(self.folder)
        wanted = f"/{part.strip('/')}/".lower()
        return part == EVERY_FILE or any(wanted in f"/{path}/".lower() for path in paths)


@lru_cache(1 << 16)
def _own_words(path: PurePath) -> set[str]:
    """The words of a path that could name a language which is not known, as `elvish` does."""
    return set(re.findall(r"[^\W\d_]{4,}", str(path).lower())) - _ORDINARY


def _is_sibling_folder(path: PurePath, around: tuple[str, str]) -> bool:
    """Whether `path` has a folder where another path has one that is named for its language."""
    before, after = around
    is_folder = after.startswith("/") and before[-1:] in ("", "/")
    return is_folder and str(path).startswith(before) and "/" in str(path).removeprefix(before)
