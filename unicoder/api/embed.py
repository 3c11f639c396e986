"""`unicoder embed`."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from unicoder.api.command import Names, Result, StrPath, command, names_in
from unicoder.api.encoder import Encoder, Precision
from unicoder.errors import UserError
from unicoder.trainer.base.console import progress, say
from unicoder.trainer.base.files import atomic_output, check_output
from unicoder.trainer.base.launch import has_peers, is_leader
from unicoder.trainer.base.outputs import claiming_file
from unicoder.trainer.base.work_queue import digest
from unicoder.trainer.formats.output import check_form
from unicoder.trainer.formats.text import Hints
from unicoder.trainer.formats.texts import open_texts
from unicoder.trainer.inference.shared_work import Output, SharedWork, state_of
from unicoder.trainer.inference.vectors import chunks_of, embed_chunks, write_vectors


@command
def embed(
    file: StrPath,
    *,
    model: StrPath,
    out: StrPath,
    lang: str | None = None,
    layer: int | None = None,
    prompt: str | None = None,
    columns: Names = (),
    encoding: str | None = None,
    sheet: str | None = None,
    precision: Precision = "fp32",
    overwrite: bool = False,
) -> Result:
    """Writes a float32 row for each line or record to the .npy `out`, and returns their shape.

    Several ranks share the work.
    """
    file, out, hints = Path(file), Path(out), Hints(encoding, sheet)
    check_output(out, file)
    check_form(out, [".npy"])
    with nullcontext() if has_peers() else claiming_file(out, overwrite):
        texts = open_texts(file, lang, names_in(columns), hints)
        if (first := next(iter(texts), None)) and len(names := first.columns.texts) > 1:
            raise UserError(f"{file} has the texts {', '.join(names)}; choose one with --columns")
        count = texts.survey(say if is_leader() else lambda _: None).total()
        encoder = Encoder(model, layer, precision, shared=has_peers())
        embedder = encoder.embedder()
        shape = count, embedder.width(embedder.vector_layer(layer))
        vectors = partial(embed_chunks, embedder=embedder, layer=layer, prompt=prompt)
        result = {"out": str(out), "vectors": count, "width": shape[1]}
        if has_peers():
            terms = encoder.terms, prompt, state_of([hints.on(file)]), lang, names_in(columns)
            output = Output(out, overwrite, digest(terms))

            def share(work: SharedWork) -> Result:
                parts = work.spool(terms, chunks_of(texts))
                made = work.map("embedding", terms, lambda rows: next(vectors([rows])), parts)
                fill = partial(write_vectors, shape=shape, parts=map(np.load, made))
                return output.publish(fill, result)

            output.make(share)
        else:
            with atomic_output(out) as draft:
                write_vectors(draft, shape, vectors(chunks_of(progress(texts, count, "embedding"))))
    if is_leader():
        say(f"wrote {count:,} vectors of {shape[1]} to {out}")
    return result
