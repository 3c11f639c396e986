"""Embeds the lines or records of a file, a chunk at a time, into a .npy file."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from unicoder.trainer.base.workers import in_a_thread, in_bounded_chunks
from unicoder.trainer.formats.text import collapse_spaces
from unicoder.trainer.formats.texts import Text, by_language
from unicoder.trainer.inference.embedder import Embedder

LINES_AT_ONCE = 4096
Chunk = Sequence[Sequence[Any]]  # the language and the text of each line
Tokenised = dict[str | None, tuple[list[int], list[list[int]]]]  # by language: places, and ids


def chunks_of(texts: Iterable[Text]) -> Iterator[list[Any]]:
    rows = ((text.language, text.texts[0]) for text in texts)
    return in_bounded_chunks(rows, LINES_AT_ONCE, lambda row: len(row[1]))


def embed_chunks(
    chunks: Iterable[Chunk], embedder: Embedder, layer: int | None, prompt: str | None
) -> Iterator[NDArray[np.float32]]:
    """Yields each chunk's vectors, while the next chunk is being read and tokenised.

    A further column has 1 for each text that is too long to be read at once.
    """
    own = embedder.vector_layer(layer)

    def tokenised(chunk: Chunk) -> Tokenised:
        places = by_language(language for language, _ in chunk)
        texts = [collapse_spaces(text) for _, text in chunk]
        return {
            language: (at, embedder.encode([texts[n] for n in at], language, own, prompt))
            for language, at in places.items()
        }

    for chunk in in_a_thread(map(tokenised, chunks)):
        count = sum(len(at) for at, _ in chunk.values())
        rows = np.empty((count, embedder.width(own) + 1), np.float32)
        for language, (at, ids) in chunk.items():
            rows[at, :-1] = embedder.embed_ids(ids, language, [own])[0]
            rows[at, -1] = [len(each) > embedder.room(own) for each in ids]
        yield rows


def write_vectors(path: Path, shape: tuple[int, int], parts: Iterable[NDArray[np.float32]]) -> int:
    """Writes what `embed_chunks` yields, and returns the number of long texts."""
    long_texts = 0
    with path.open("wb") as file:
        npy.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for part in parts:
            file.write(part[:, :-1].tobytes())
            long_texts += int(part[:, -1].sum())
    return long_texts
