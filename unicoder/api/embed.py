"""`unicoder embed`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Unpack

from unicoder.api.command import Result, command
from unicoder.api.options import (
    AnyModel,
    Columns,
    Lang,
    Layer,
    Overwrite,
    Precision,
    Prompt,
    Reading,
    StrPath,
    names_in,
)
from unicoder.errors import UserError
from unicoder.trainer.base.console import progress, say
from unicoder.trainer.base.launch import has_peers, is_leader


@command
def embed(
    file: Annotated[StrPath, "a text on each line, or a table"],
    *,
    model: AnyModel,
    out: Annotated[StrPath, "a .npy file, with a float32 row for each text"],
    lang: Lang = None,
    layer: Layer = None,
    prompt: Prompt = None,
    columns: Columns = (),
    precision: Precision = "fp32",
    overwrite: Overwrite = False,
    **reading: Unpack[Reading],
) -> Result:
    """Writes a vector for each line or record of a file.

    A long text is read in windows, except that a `sentence-transformers` model truncates it, as its
    library does. Several ranks can share the work.
    """
    import numpy as np

    from unicoder.api.encoder import Encoder
    from unicoder.trainer.base.outputs import OutputFile
    from unicoder.trainer.base.work_queue import digest
    from unicoder.trainer.formats.output import check_form
    from unicoder.trainer.formats.text import Hints, content_of
    from unicoder.trainer.formats.texts import open_texts
    from unicoder.trainer.inference.embedder import OWN
    from unicoder.trainer.inference.shared_work import Output, SharedWork
    from unicoder.trainer.inference.vectors import chunks_of, embed_chunks, write_vectors

    file, hints = Path(file), Hints(**reading)
    target = OutputFile(Path(out), "embed", overwrite, [file])
    check_form(target.path, [".npy"])
    texts = open_texts(file, lang, names_in(columns), hints)
    if (first := next(iter(texts), None)) and len(names := first.columns.texts) > 1:
        raise UserError(f"{file} has the texts {', '.join(names)}; choose one with --columns")
    count = texts.survey(say if is_leader() else lambda _: None).total()
    encoder = Encoder(model, layer, precision, has_peers(), prompt)
    unreadable, embedder = encoder.count_unreadable(texts.strings(), file), encoder.embedder()
    own = embedder.vector_layer(layer)
    shape = count, embedder.width(own)
    vectors = partial(embed_chunks, embedder=embedder, layer=layer, prompt=prompt)
    if has_peers():
        terms = encoder.terms, content_of(hints.on(file)), lang, names_in(columns)
        output = Output(target, digest(terms))

        def share(work: SharedWork) -> Result:
            parts = work.spool(terms, chunks_of(texts))
            made = work.map("embedding", terms, lambda rows: next(vectors([rows])), parts)
            summary = {"long_texts": sum(int(np.load(part)[:, -1].sum()) for part in made)}
            fill = partial(write_vectors, shape=shape, parts=map(np.load, made))
            return output.publish(fill, summary)

        long = output.make(share)["long_texts"]
    else:
        with target.writing() as draft:
            parts = vectors(chunks_of(progress(texts, count, "embedding")))
            long = write_vectors(draft, shape, parts)
    if is_leader():
        how = "cut, as its library cuts them" if own == OWN else "read in windows"
        cut = f"; {long:,} text(s) of over {embedder.room(own)} tokens were {how}" * bool(long)
        say(f"wrote {count:,} vectors of {shape[1]} to {out}{cut}")
    counts = {"vectors": count, "width": shape[1], "long_texts": long, "unreadable": unreadable}
    return {"out": str(Path(out)), **counts}
