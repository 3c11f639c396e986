"""`unicoder embed`: embeds the lines or records of a file, a chunk at a time, into a .npy file."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike

from unicoder.errors import UserError
from unicoder.trainer.base.console import progress, say
from unicoder.trainer.base.launch import has_peers, is_leader
from unicoder.trainer.base.outputs import OutputFile
from unicoder.trainer.base.workers import in_a_thread, in_bounded_chunks
from unicoder.trainer.formats.text import content_of
from unicoder.trainer.formats.texts import Texts, by_language
from unicoder.trainer.inference.embedder import POOLED
from unicoder.trainer.inference.lazy_model import LazyModel
from unicoder.trainer.inference.shared_work import Arrays, Chunk, SharedWork, Summary

LINES_AT_ONCE = 4096


def embed_file(texts: Texts, model: LazyModel, out: OutputFile) -> Summary:
    """Writes a row for each record. An empty record has the vector of the empty text."""
    file = texts.table.file
    first = next((text for text in texts if any(text.texts)), next(iter(texts), None))
    names = first.columns.texts if first else ()
    if len(names) > 1:
        raise UserError(f"{file} has the texts {', '.join(names)}; choose one with --columns")
    tell = say if is_leader() else lambda message: None
    count, unreadable = texts.survey(tell).total(), model.check_texts(texts)
    key = (model.key(), content_of(file), texts.lang, names) if has_peers() else None
    layer = model.embedder.vector_layer(model.layer)
    width = model.embedder.width(layer)

    def write(results: Iterable[Arrays], path: Path) -> Summary:
        long_texts = 0
        write_header(path, (count, width), np.float32)
        with path.open("ab") as vectors:
            for result in results:
                vectors.write(result["vectors"].tobytes())
                long_texts += int(result["long_texts"])
        return {"vectors": count, "width": width, "long_texts": long_texts}

    # An empty record may have no language, so it borrows that of the first text.
    rows = (
        (first.language if first and not any(text.texts) else text.language, text.texts[0])
        for text in progress(texts, count, "embedding")
    )
    chunks = in_bounded_chunks(rows, LINES_AT_ONCE, lambda row: len(row[1]))
    summary = SharedWork(out).stream("embedding", key, chunks, partial(_embed, model), write)
    if long_texts := summary["long_texts"]:
        how = "cut, as its library cuts them" if layer == POOLED else "read in windows"
        limit = model.embedder.max_tokens(layer)
        tell(f"{long_texts:,} text(s) of over {limit} tokens were {how}")
    tell(f"wrote {count:,} vectors of {width} to {out.path}")
    return summary | {"unreadable": unreadable}


def write_header(path: Path, shape: tuple[int, int], dtype: DTypeLike) -> None:
    """Begins a .npy file. Its rows are appended, as a memory map would crash on a full disk."""
    with path.open("wb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(file, header)


def _embed(model: LazyModel, chunks: Iterable[Chunk]) -> Iterator[Arrays]:
    """Embeds chunks of languages and texts, while a thread reads and tokenises the next one."""
    embedder = model.embedder
    layer = embedder.vector_layer(model.layer)

    def tokenised(chunk: Chunk) -> list[tuple[str | None, list[int], list[list[int]]]]:
        return [
            (lang, rows, embedder.encode([chunk[n][1] for n in rows], lang, layer, model.prompt))
            for lang, rows in by_language(lang for lang, _ in chunk).items()
        ]

    for groups in in_a_thread(map(tokenised, chunks)):
        count, long_texts = sum(len(rows) for _, rows, _ in groups), 0
        vectors = np.empty((count, embedder.width(layer)), np.float32)
        for language, rows, ids in groups:
            vectors[rows] = embedder.embed_ids(ids, language, [layer])[0]
            long_texts += sum(len(text) > embedder.max_tokens(layer) for text in ids)
        yield {"vectors": vectors, "long_texts": long_texts}
