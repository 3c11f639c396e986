"""The language of each labelled file, as the user or its path gives it."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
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
        self._paths = {file: PurePath(str(file)).relative_to(folder) for file in files}
        for part, tag in sorted(overrides.items(), key=lambda override: len(override[0])):
            if not (chosen := [file for file in files if self._is_meant(file, part)]):
                raise UserError(f"--lang {part}={tag}: no file or folder in {folder} is so named")
            self.names |= {file: Named(self.names[file].split, standard(tag)) for file in chosen}

    def spelt(self, tag: str) -> str:
        """Returns a language's tag as the model or an earlier run spells it, if either knows it."""
        return matching(tag, self.known) or tag

    def remedy(self, file: File) -> str:
        """Returns the end of a message, which gives the flag that settles a file's language."""
        path = self._paths[file]
        beside = (other for other, its in self._paths.items() if its.parts[0] == path.parts[0])
        is_mixed = len({self.names[other].language for other in beside}) > 1
        part = path if is_mixed else path.parts[0]
        return f"say which it is in with --lang {shlex.quote(f'{part}=LANGUAGE')}"

    def settle(self, file: File, texts: Sequence[str]) -> str:
        """Returns a file's language. If its path gives none, that is the source's.

        If the path leaves a doubt, it asks, unless the text confirms the source or the folder.
        """
        named, sample = self.names[file], sample_of(texts)
        if named.language:
            # `bbc/` is Toba Batak beside other languages' folders, and otherwise may be the news.
            is_alone = {other.language for other in self.names.values()} <= {named.language, None}
            is_word = named.language in named.doubts and is_alone and reads_as(sample, self.source)
            return self.source if is_word else named.language
        folders = named_language(self.folder.resolve().name)
        words = dict.fromkeys([*named.doubts, folders])
        possible = [tag for tag in words if tag and tag != self.source and fits_script(sample, tag)]
        if other := self._named_in_its_place(file):
            if len(possible) == 1 and is_well_known(possible[0]):  # test_pcm beside test_fr
                return possible[0]
            cause = f"{other} has a language's name where this has a word that is not known as one"
        elif not (possible or (other := self._would_be_pooled_with(file))):
            return self.source
        elif confirmed := [tag for tag in (self.source, folders) if tag and reads_as(sample, tag)]:
            return confirmed[0]
        elif folders and possible == [folders] and not fits_script(sample, self.source):
            return folders
        elif possible:
            cause = f"its path may mean {' or '.join(map(language_name, possible))}"
        else:
            cause = f"it may be another than that of {other}"
        raise UserError(f"the language of {file} is not clear: {cause}; {self.remedy(file)}")

    def _named_in_its_place(self, file: File) -> File | None:
        """Returns a file whose path names a language where this one's has another word."""
        path = self._paths[file].with_name(plain_name(file))
        for other, named in self.names.items():
            if named.around and named.split:
                before, after = map(re.escape, named.around)
                rest = "/.*" if after.startswith("/") and _own_words(path.parent) else after
                if re.fullmatch(rf"{before}[^/.]*[^\W\d_][^/.]*{rest}", str(path), re.IGNORECASE):
                    return other
        return None

    def _would_be_pooled_with(self, file: File) -> File | None:
        """Returns another file with no language, whose path lacks a word that this one's has."""
        for other, named in self.names.items():
            mine, theirs = self._paths[file], self._paths[other]
            if named.split != self.names[file].split:
                mine, theirs = mine.parent, theirs.parent
            if named.split and not named.language and _own_words(mine) - _own_words(theirs):
                return other
        return None

    def _is_meant(self, file: File, part: str) -> bool:
        """Whether an override is for this file. One that names no part is for all."""
        paths = self._paths[file], self._paths[file].with_name(plain_name(file))
        return not part or any(f"/{part.strip('/')}/".lower() in f"/{p}/".lower() for p in paths)


@lru_cache(1 << 16)
def _own_words(path: PurePath) -> set[str]:
    """The words of a path that could name a language which is not known, as `elvish` does."""
    return set(re.findall(r"[^\W\d_]{4,}", str(path).lower())) - _ORDINARY
